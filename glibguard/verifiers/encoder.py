"""The cross-encoder: a DeBERTa-v3 checkpoint with our adapter, in one forward pass for training and for use.

transformers' own pass projects the table of relative positions again in every layer of every call, and keeps a kernel
for every length that it meets. This one projects the table once, and pads to a few lengths.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional
lazy from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

MAX_TOKENS = 640
_MAX_PIECE_TOKENS = 256
_LENGTH_STEP = 16


@dataclass(frozen=True)
class Tokens:
    """A piece and its premise, as token ids."""

    ids: tuple[int, ...]
    #: The characters of the piece that each of its tokens covers. These tokens come last, before the closing one.
    offsets: tuple[tuple[int, int], ...]


def tokenize(tokenizer: Tokenizer, premise: str, piece: str) -> Tokens:
    """A premise that is too long loses its start, since the question stands at its end."""
    first, second = (tokenizer.encode(text, add_special_tokens=False) for text in (premise, piece))
    opening, separator = (tokenizer.token_to_id(name) or 0 for name in ("[CLS]", "[SEP]"))
    own = second.ids[-_MAX_PIECE_TOKENS:]
    ids = (opening, *first.ids[len(own) + 3 - MAX_TOKENS :], separator, *own, separator)
    return Tokens(ids, tuple(second.offsets[-_MAX_PIECE_TOKENS:]))


class Layer(nn.Module):
    """One layer of disentangled attention (He et al. 2021). It shares the weights of transformers' `layer`."""

    by_query: Tensor
    by_key: Tensor

    def __init__(self, layer: Any, positions: Tensor) -> None:
        super().__init__()
        attention = layer.attention.self
        self.heads = attention.num_attention_heads
        self.query, self.key, self.value = attention.query_proj, attention.key_proj, attention.value_proj
        self.mix, self.mix_norm = layer.attention.output.dense, layer.attention.output.LayerNorm
        self.up, self.down, self.norm = layer.intermediate.dense, layer.output.dense, layer.output.LayerNorm
        self.scale = (3 * attention.attention_head_size) ** -0.5
        # The adapter leaves these as the base checkpoint has them.
        self.register_buffer("by_query", self._split(self.key(positions.flip(0))[None])[0] * self.scale)
        self.register_buffer("by_key", self._split(self.query(positions)[None])[0] * self.scale)

    def forward(self, states: Tensor, padding: Tensor) -> Tensor:
        query, key, value = (self._split(project(states)) for project in (self.query, self.key, self.value))
        # A sum with a transposed tensor is several times slower than one with its copy.
        scores = (_relative(key, self.by_key) + padding).mT.contiguous()
        scores += _relative(query, self.by_query)
        scores += (query * self.scale) @ key.mT
        weights = scores.softmax(-1)
        states = self.mix_norm(states + self.mix((weights @ value).transpose(1, 2).flatten(2)))
        output: Tensor = self.norm(states + self.down(functional.gelu(self.up(states))))
        return output

    def _split(self, states: Tensor) -> Tensor:
        return states.view(*states.shape[:-1], self.heads, -1).transpose(1, 2).contiguous()


def _relative(states: Tensor, table: Tensor) -> Tensor:
    """Entry [i, j] is the product of state i with the table's row for the distance j - i."""
    length = states.shape[-2]
    products = states @ table[:, MAX_TOKENS - length : MAX_TOKENS + length].mT
    # Reading the rows one entry short shifts each against the one before it, with no copy.
    strides = (*products.stride()[:2], 2 * length - 1, 1)
    return products.as_strided((*states.shape[:-1], length), strides, length)


class CrossEncoder(nn.Module):
    """Built from transformers' `DebertaV2ForSequenceClassification`. Until trained, "wrong" is "not entailed"."""

    def __init__(self, base: Any) -> None:
        super().__init__()
        encoder, width = base.deberta.encoder, base.config.hidden_size
        span = encoder.position_buckets
        distances = torch.arange(-MAX_TOKENS, MAX_TOKENS + 1)
        buckets = make_log_bucket_position(distances, span, encoder.max_relative_positions).long()
        self.words, self.words_norm = base.deberta.embeddings.word_embeddings, base.deberta.embeddings.LayerNorm
        self.pool, self.head, self.word_head = nn.Linear(width, width), nn.Linear(width, 4), nn.Linear(width, 1)
        with torch.no_grad():
            positions = encoder.get_rel_embedding()[(buckets + span).clamp(0, 2 * span - 1)]
            self.layers = nn.ModuleList(Layer(layer, positions) for layer in encoder.layer)
            self.pool.load_state_dict(base.pooler.dense.state_dict())
            entailed = base.config.label2id["entailment"]
            for name in ("weight", "bias"):
                labels, ours = getattr(base.classifier, name).float(), getattr(self.head, name)
                ours.zero_()[0] = (labels.sum(0) - labels[entailed]) / (len(labels) - 1) - labels[entailed]

    def forward(self, batch: Sequence[Tokens]) -> tuple[Tensor, list[Tensor]]:
        """Five log-odds for each row's piece, and the log-odds that each of its tokens is wrong.

        The five are: it is wrong; if wrong, it is contradicted; it asserts nothing; it only declines to answer; and,
        from the head that reads single tokens, some word of it is wrong.
        """
        device, longest = self.words.weight.device, max(len(row.ids) for row in batch)
        length = longest + -longest % _LENGTH_STEP
        ids = torch.tensor([[*row.ids, *[0] * (length - len(row.ids))] for row in batch], device=device)
        padded = torch.arange(length, device=device) >= torch.tensor([[len(row.ids)] for row in batch], device=device)
        states = self.words_norm(self.words(ids))
        padding = (padded * -1e4).to(states.dtype)[:, None, :, None]
        for layer in self.layers:
            states = layer(states, padding)
        whole = self.head(functional.gelu(self.pool(states[:, 0].float())))
        # The closing token is read too, so that a piece with no token of its own still has a score.
        pieces = (states[n, len(row.ids) - 1 - len(row.offsets) : len(row.ids)] for n, row in enumerate(batch))
        words = [(piece.float() * self.word_head.weight[0]).sum(-1) + self.word_head.bias for piece in pieces]
        return torch.cat([whole, torch.stack([each.max() for each in words])[:, None]], 1), words

    @torch.no_grad()
    def merge(self, adapter: Mapping[str, Tensor]) -> None:
        """Take an adapter's heads, and add each of its low-rank pairs `left @ right` to the weight that it names."""
        for name, tensor in adapter.items():
            owner, _, part = name.rpartition(".")
            if part == "left":
                weight = self.get_submodule(owner).get_parameter("weight")
                weight.copy_(weight.float() + tensor.float() @ adapter[f"{owner}.right"].float())
            elif part != "right":
                self.get_parameter(name).copy_(tensor)
