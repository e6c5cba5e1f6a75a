"""Decoding continuations as rows of a batch, for any model: sliding windows, hybrids and encoder-decoders."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_outputs import BaseModelOutput

from glibguard.backends.local.energies import Rows
from glibguard.backends.local.longrope import crosses, separate_rows, short_limit
from glibguard.backends.local.model_call import cache_in, forward, input_device
from glibguard.backends.local.sampler import TokenSequence
from glibguard.backends.local.vision import PictureInputs
from glibguard.errors import InputError
from glibguard.models.onednn import inference_view

_ATTENTION_LAYERS = {DynamicLayer, DynamicSlidingWindowLayer}


def for_rows(model: Any) -> Any:
    """What a `Batch` should be read by: an `inference_view`, or off the CPU the model itself where that is safe.

    It is not where our passes would be compiled or use dropout, or would leave state in the model.
    """
    stateful = short_limit(model) or "image" in getattr(model, "input_modalities", ())
    special = any(
        module.training
        or "forward" in vars(module)
        or module._compiled_call_impl is not None
        or "dynamic" in str(vars(module).get("rope_type"))
        for module in model.modules()
    )
    return inference_view(model) if input_device(model).type == "cpu" or stateful or special else model


@dataclass(frozen=True)
class Batch:
    """What a model has read so far, row by row."""

    #: The decoder's tokens and which of them are not padding, both [rows, length].
    ids: Tensor
    mask: Tensor
    cache: Any = None
    #: An encoder's output and its mask.
    encoded: tuple[Tensor, Tensor] | None = None
    #: What `generate` was given in place of a prompt's ids. It precedes `ids`, and `mask` covers both.
    embeds: Tensor | None = None
    #: Pictures that have not been read. Their tensors cannot be split by row, so `read` has to come first.
    pictures: PictureInputs | None = None
    #: Once they have, how far each row's positions are from its count of tokens, [..., rows, 1].
    shift: Tensor | None = None

    def read(self, model: Any) -> tuple[Self, Tensor]:
        """Read prompts that have no cache yet. Gives the logits that follow each."""
        if self.pictures is None:
            batch, logits = self.extend(model, self.ids[:, :0])
            return batch, logits[:, -1]
        separate_rows(model)
        copies = self.pictures.copies
        ids, mask = self.ids[::copies], self.mask[::copies]
        inputs = self.pictures.for_pass(model, ids, mask)
        output = forward(model, None, logits_to_keep=1, use_cache=True, **inputs)
        shift = _shift(inputs["position_ids"], mask)
        batch = replace(self, ids=ids, mask=mask, cache=cache_in(output), pictures=None, shift=shift)
        rows = [row // copies for row in range(len(self.ids))]
        return batch.select(rows) if copies > 1 else batch, output.logits[rows, -1]

    def read_by(self, positions: Tensor | None) -> Self:
        """These prompts once another call has read their pictures, and given their last tokens these positions."""
        shift = torch.zeros_like(self.ids[:, :1]) if positions is None else _shift(positions, self.mask)
        return replace(self, pictures=None, shift=shift)

    def select(self, rows: Sequence[int]) -> Self:
        """These rows, in this order. The cache is reordered in place."""
        if self.cache is not None:
            self.cache.reorder_cache(torch.tensor(rows, device=self.ids.device))
        # A list indexes a tensor on any device, and a spread model leaves these on several.
        rows = list(rows)
        encoded = None if self.encoded is None else (self.encoded[0][rows], self.encoded[1][rows])
        embeds = None if self.embeds is None else self.embeds[rows]
        shift = None if self.shift is None else self.shift[..., rows, :]
        return replace(self, ids=self.ids[rows], mask=self.mask[rows], encoded=encoded, embeds=embeds, shift=shift)

    def extend(self, model: Any, tokens: Tensor, keep: int = 1) -> tuple[Self, Tensor]:
        """Read `tokens` [rows, count], and all before them if there is no cache. Gives the last `keep` logits."""
        ids = torch.cat([self.ids, tokens], dim=1)
        mask = torch.cat([self.mask, torch.ones_like(tokens, dtype=self.mask.dtype)], dim=1)
        separate_rows(model)
        cache = None if crosses(model, mask, tokens.shape[1]) else self.cache
        if cache is None and (self.pictures is not None or self.shift is not None):
            raise InputError(
                "This model would have to read the picture again, as it keeps no cache or the reply crosses LongRoPE's "
                "limit. Use another model, or a shorter prompt."
            )
        unread = ids if cache is None else tokens
        inputs: dict[str, Any]
        if self.encoded is not None:
            inputs = {
                "encoder_outputs": BaseModelOutput(last_hidden_state=self.encoded[0]),
                "attention_mask": self.encoded[1],
                "decoder_input_ids": unread,
                "decoder_attention_mask": mask,
            }
        else:
            inputs = {"input_ids": unread}
            if cache is None and self.embeds is not None:
                unread = torch.cat([self.embeds, model.get_input_embeddings()(ids).to(self.embeds.device)], dim=1)
                inputs = {"inputs_embeds": unread}
            positions = (mask.long().cumsum(-1) - 1).clamp(min=0)[:, -unread.shape[1] :]
            if self.shift is not None:
                positions = positions + self.shift.to(positions.device)
            inputs |= {"attention_mask": mask, "position_ids": positions}
        output = forward(model, cache, logits_to_keep=keep, use_cache=True, **inputs)
        return replace(self, ids=ids, mask=mask, cache=cache_in(output)), output.logits[:, -keep:]

    def force(self, model: Any, row: int, tokens: Sequence[int]) -> Tensor:
        """One row's logits before each of `tokens` and after the last, from a fresh pass."""
        given = torch.tensor([list(tokens)], device=self.ids.device, dtype=torch.long)
        alone = replace(self, cache=None).select([row])
        logits = alone.extend(model, given, keep=len(tokens) + 1)[1][0]
        # Under LongRoPE, the tokens before the limit were chosen with the short frequencies.
        if (limit := short_limit(model)) and 0 <= (short := limit - int(alone.mask.sum())) < len(tokens):
            return torch.cat([self.force(model, row, tokens[:short]), logits[short + 1 :]])
        return logits


def _shift(positions: Tensor, mask: Tensor) -> Tensor:
    return positions[..., -1:].to(mask.device) - (mask.long().sum(-1, keepdim=True) - 1)


def _pad(sequences: Sequence[Sequence[int]], device: torch.device, side: str) -> tuple[Tensor, Tensor]:
    rows = [torch.tensor(list(ids), device=device) for ids in sequences]
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1, padding_side=side)
    return padded.clamp(min=0), (padded >= 0).long()


class RowDecoder:
    """A `Decoder` that gives each sequence a row with a copy of its prompt's cache. New ones wait for the rest to end.

    Its `model` comes from `for_rows`.
    """

    def __init__(self, model: Any, prompts: Batch, logits: Tensor) -> None:
        self._model = model
        self._prompts = self._batch = prompts
        self._first = logits
        #: The place in the batch of each sequence that is still going.
        self._places: dict[TokenSequence, int] = {}
        #: How many tokens after their prompts the batch has read.
        self._read = 0

    @classmethod
    def prefill(
        cls,
        model: Any,
        prompts: Sequence[Sequence[int]],
        starts: Sequence[Sequence[int]],
        pictures: Sequence[Mapping[str, Tensor]] = (),
    ) -> Self:
        """Read the prompts. An encoder-decoder model encodes them, and its decoder reads `starts`."""
        device = input_device(model)
        if model.config.is_encoder_decoder:
            ids, mask = _pad(prompts, device, "right")
            encoded = model.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
            batch = Batch(*_pad(starts, device, "left"), encoded=(encoded, mask))
        else:
            ids, mask = _pad(prompts, device, "left")
            batch = Batch(ids, mask, pictures=PictureInputs.of_prompts(pictures, ids.shape[1]))
        return cls.read(model, batch)

    @classmethod
    def read(cls, model: Any, batch: Batch) -> Self:
        """Read a batch that has no cache yet."""
        return cls(model, *batch.read(model))

    def only(self, prompt_indices: Sequence[int]) -> Self:
        """A decoder for these prompts."""
        return type(self)(self._model, self._copies(prompt_indices), self._first[list(prompt_indices)])

    def step(self, seqs: Sequence[TokenSequence]) -> tuple[Sequence[TokenSequence], Tensor]:
        if begun := [seq for seq in seqs if seq in self._places]:
            logits = self._read_token(begun)
        else:
            begun, prompt_indices = list(seqs), list(dict.fromkeys(seq.prompt_index for seq in seqs))
            self._batch, self._read, logits = self._copies(prompt_indices), 0, self._first[prompt_indices]
            self._places = {seq: prompt_indices.index(seq.prompt_index) for seq in seqs}
        while not (ready := [seq for seq in begun if len(seq.ids) == self._read]):
            logits = self._read_token(begun)
        return ready, logits[[self._places[seq] for seq in ready]]

    def force(self, prompt_indices: Sequence[int], continuations: Sequence[Sequence[int]]) -> Iterator[Rows]:
        # One at a time, so that only one answer's logits are held.
        pairs = zip(prompt_indices, continuations, strict=True)
        if self._prompts.shift is None:
            return (self._prompts.force(self._model, *pair) for pair in pairs)
        # A fresh pass would encode the pictures again.
        return ([self._first[i], *self._go_on(i, [ids], 0)[0]] for i, ids in pairs)

    def last_logits(self, prompt_index: int, continuations: Sequence[Sequence[int]]) -> Tensor:
        lengths = [len(ids) for ids in continuations]
        logits = self._go_on(prompt_index, continuations, min(lengths) - 1)
        return logits[range(len(lengths)), [length - max(lengths) - 1 for length in lengths]]

    def _go_on(self, prompt_index: int, continuations: Sequence[Sequence[int]], unwanted: int) -> Tensor:
        """The logits after each token of a prompt's continuations. Those of the first `unwanted` may be left out."""
        batch = self._copies([prompt_index] * len(continuations))
        # No token sees the padding to its right.
        tokens, _ = _pad(continuations, batch.ids.device, "right")
        # Not every recurrent layer can go on from its state by more than one token.
        attends = {type(layer) for layer in getattr(batch.cache, "layers", [None])} <= _ATTENTION_LAYERS
        # Nor may a row's padding take it past LongRoPE's limit.
        crossing = crosses(self._model, torch.cat([batch.mask, torch.ones_like(tokens)], dim=1), tokens.shape[1])
        kept = []
        for part in tokens.split(tokens.shape[1] if (attends or batch.cache is None) and not crossing else 1, dim=1):
            batch, logits = batch.extend(self._model, part, keep=max(1, part.shape[1] - unwanted))
            kept.append(logits)
        return torch.cat(kept, dim=1) if len(kept) > 1 else kept[0]

    def release(self, prompt_index: int) -> None:
        """No draft is kept: a recurrent or sliding cache cannot be wound back to one of its tokens."""

    def _copies(self, prompt_indices: Sequence[int]) -> Batch:
        # Copying and reordering is the one way of forking that every kind of cache supports.
        return replace(self._prompts, cache=copy.deepcopy(self._prompts.cache)).select(prompt_indices)

    def _read_token(self, seqs: Sequence[TokenSequence]) -> Tensor:
        """Read each sequence's next token. Sequences share a row for as long as their tokens are the same."""
        places: dict[tuple[int, int], int] = {}
        self._places = {seq: places.setdefault((self._places[seq], seq.ids[self._read]), len(places)) for seq in seqs}
        if (parents := [parent for parent, _ in places]) != list(range(len(self._batch.ids))):
            self._batch = self._batch.select(parents)
        tokens = torch.tensor([[token] for _, token in places], device=self._batch.ids.device)
        self._batch, logits = self._batch.extend(self._model, tokens)
        self._read += 1
        return logits[:, -1]
