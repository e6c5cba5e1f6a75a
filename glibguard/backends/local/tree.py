"""Decoding many continuations as one tree of tokens, for models with plain full attention.

Every token has one slot in a single cache, and a mask lets it see just its own ancestors. So sequences share one copy
of the prompt, and those that begin alike share that computation. The logits are those of separate runs. A step with few
sequences also reads guesses at their next tokens, and a sequence that takes one needs no pass for it.
"""

import functools
from collections.abc import Sequence
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer, StaticLayer

from glibguard.backends.local.attention import group_attention
from glibguard.backends.local.calling import forward, input_device, learns_prompt
from glibguard.backends.local.guesses import Guesser, likeliest
from glibguard.backends.local.longrope import short_limit
from glibguard.backends.local.rows import Batch
from glibguard.backends.local.sampler import TokenSequence
from glibguard.backends.local.slots import Path, Slots, ancestry_mask, sweep
from glibguard.models.onednn import ROW_BLOCK, inference_view

#: A token in the tree: its parent's slot, and its own id.
_Edge = tuple[int, int]

#: Families that take positions from `position_ids` alone and honour a 4-D mask. The tests run each one.
TREE_FAMILIES = ("gemma", "gpt2", "granite", "llama", "mistral", "olmo2", "qwen2", "qwen3", "smollm3")


def suits_tree(model: Any) -> bool:
    """Whether this model can be decoded as a tree."""
    config = model.config
    kinds = getattr(config, "layer_types", None)
    full = set(kinds) == {"full_attention"} if kinds else getattr(config, "sliding_window", None) is None
    masked = config._attn_implementation in ("sdpa", "eager")
    return (
        config.model_type in TREE_FAMILIES and full and masked and not learns_prompt(model) and not short_limit(model)
    )


def can_adopt(model: Any, cache: Any) -> bool:
    """Whether `TreeDecoder.adopt` can read this cache."""
    layers = {type(layer) for layer in getattr(cache, "layers", ())}
    return bool(layers) and layers <= {DynamicLayer, StaticLayer} and suits_tree(model)


def free_rows(device: torch.device) -> int:
    """Matrix products take rows in blocks of this many, and a part of a block costs nearly as much as all of it."""
    return ROW_BLOCK if device.type == "cpu" else 64


class TreeDecoder:
    """A `Decoder` over one shared cache."""

    def __init__(self, model: Any, prompts: Sequence[Sequence[int]]) -> None:
        self._model = inference_view(model)
        group_attention(self._model)
        self._layers = [Slots() for _ in range(model.config.num_hidden_layers)]
        self._cache = Cache(layers=self._layers)
        # A prompt that is only scored needs no index.
        self._guesser = functools.cache(lambda prompt_index: Guesser(prompts[prompt_index]))
        self._prompts: list[Path] = []
        #: The logits that follow each prompt.
        self._first: list[Tensor] = []
        self._prompt_slots = 0
        #: Each sequence's slots, as far as it has been read.
        self._paths: dict[TokenSequence, Path] = {}
        #: The slots of each prompt with its draft or given answer, which forks go on from.
        self._drafts: dict[int, Path] = {}
        #: The slot of each token in the latest step's pass, and the logits that follow it.
        self._ahead: dict[_Edge, tuple[int, Tensor]] = {}

    @classmethod
    def prefill(cls, model: Any, prompts: Sequence[Sequence[int]]) -> Self:
        """Read the prompts."""
        self = cls(model, prompts)
        self._prompts, _, logits = self._grow([np.empty(0, np.int64)] * len(prompts), prompts, ends_only=True)
        self._first = [logits[path[-1]] for path in self._prompts]
        self._prompt_slots = self._layers[0].used
        return self

    @classmethod
    def adopt(
        cls,
        model: Any,
        cache: Any,
        rows: Sequence[int],
        prompts: Batch,
        logits: Tensor,
        draft_lengths: Sequence[int] = (),
    ) -> Self:
        """Take these rows' prompts, without their padding, and their drafts from the cache of a `generate` call."""
        self = cls(model, prompts.ids[list(rows)].tolist())
        self._prompts = [self._copy(cache, row, prompts.mask[row].nonzero()[:, 0]) for row in rows]
        self._first, self._prompt_slots = list(logits[list(rows)]), self._layers[0].used
        for prompt_index, length in enumerate(draft_lengths):
            # The model has not read a draft's last token.
            columns = prompts.mask.shape[1] + torch.arange(max(0, length - 1))
            self._drafts[prompt_index] = np.append(
                self._prompts[prompt_index], self._copy(cache, rows[prompt_index], columns)
            )
        return self

    def step(self, seqs: Sequence[TokenSequence]) -> tuple[Sequence[TokenSequence], Tensor]:
        self._paths = {seq: self._paths[seq] if seq in self._paths else self._fork(seq) for seq in seqs}
        if not (ready := self._climb()):
            self._look_ahead()
            ready = self._climb()
        self._drafts |= {seq.prompt_index: self._paths[seq] for seq in ready if seq.is_draft}
        return list(ready), torch.stack(list(ready.values()))

    def force(self, prompt_indices: Sequence[int], continuations: Sequence[Sequence[int]]) -> list[Tensor]:
        self._sweep()
        paths, _, logits = self._grow([self._prompts[prompt_index] for prompt_index in prompt_indices], continuations)
        self._drafts |= zip(prompt_indices, paths, strict=True)
        return [
            torch.stack(
                [self._first[prompt_index], *(logits[slot] for slot in path[len(self._prompts[prompt_index]) :])]
            )
            for prompt_index, path in zip(prompt_indices, paths, strict=True)
        ]

    def last_logits(self, prompt_index: int, continuations: Sequence[Sequence[int]]) -> Tensor:
        used = self._layers[0].used
        paths, _, logits = self._grow([self._prompts[prompt_index]] * len(continuations), continuations, ends_only=True)
        for layer in self._layers:
            layer.used = used
        return torch.stack([logits[path[-1]] for path in paths])

    def release(self, prompt_index: int) -> None:
        self._drafts.pop(prompt_index, None)

    def _copy(self, cache: Any, row: int, columns: Tensor) -> Path:
        """Give slots to these tokens of another cache."""
        start = self._layers[0].used
        for ours, theirs in zip(self._layers, cache.layers, strict=True):
            index = columns.to(theirs.keys.device)
            ours.update(theirs.keys[row : row + 1, :, index], theirs.values[row : row + 1, :, index])
        return np.arange(start, start + len(columns))

    def _fork(self, seq: TokenSequence) -> Path:
        """A new sequence's path, short of its latest token: its draft's, or that of one which wrote the same."""
        prompt, written = self._prompts[seq.prompt_index], seq.ids
        if not written:
            return prompt
        if seq.prefix:
            return self._drafts[seq.prompt_index][: len(prompt) + len(seq.prefix) - 1]
        for other, path in self._paths.items():
            if (other.prompt_index, other.ids) == (seq.prompt_index, written):
                return path[: len(prompt) + len(written) - 1]
        return prompt

    def _unread(self, seq: TokenSequence) -> list[int]:
        return seq.ids[len(self._paths[seq]) - len(self._prompts[seq.prompt_index]) :]

    def _sweep(self) -> None:
        """Free the slots that no sequence or draft holds. Slots may move, so what was read ahead is forgotten."""
        swept = iter(sweep(self._layers, self._prompt_slots, [*self._paths.values(), *self._drafts.values()]))
        self._paths = {seq: next(swept) for seq in self._paths}
        self._drafts = {prompt_index: next(swept) for prompt_index in self._drafts}
        self._ahead = {}

    def _climb(self) -> dict[TokenSequence, Tensor]:
        """Move sequences along what has been read. Gives the logits of those that have no unread token left."""
        ready = {}
        for seq in self._paths:
            logits, written = self._first[seq.prompt_index], seq.ids
            for at in range(len(written) - len(self._unread(seq)), len(written)):
                if (found := self._ahead.get((int(self._paths[seq][-1]), written[at]))) is None:
                    break
                self._guesser(seq.prompt_index).learn(written, at)
                self._paths[seq], logits = np.append(self._paths[seq], found[0]), found[1]
            else:
                ready[seq] = logits
        return ready

    def _look_ahead(self) -> None:
        """Read every sequence's unread tokens, and as many guesses at the next ones as the pass has room for."""
        self._sweep()
        distinct = {(int(path[-1]), *self._unread(seq)): seq for seq, path in self._paths.items()}.values()
        leads = {}
        for seq in distinct:
            room = self._model.config.max_position_embeddings - len(self._prompts[seq.prompt_index]) - len(seq.ids)
            leads[seq] = islice(self._guesser(seq.prompt_index).ahead(seq.ids), max(0, room))
        guesses = likeliest(leads, -len(leads) % free_rows(input_device(self._model)), self._layers[0].used)
        additions = [self._unread(seq) + guesses[seq] for seq in distinct]
        _, slots, logits = self._grow([self._paths[seq] for seq in distinct], additions)
        self._ahead = {edge: (slot, logits[slot]) for edge, slot in slots.items()}

    def _grow(
        self, paths: Sequence[Path], additions: Sequence[Sequence[int]], ends_only: bool = False
    ) -> tuple[list[Path], dict[_Edge, int], dict[int, Tensor]]:
        """Add tokens to each path in one pass. Gives the longer paths, the new slots, and the logits after each of
        those, or after just each path's end."""
        used = self._layers[0].used
        slots: dict[_Edge, int] = {}
        grown: list[Path] = []
        wanted: dict[int, None] = {}
        for path, tokens in zip(paths, additions, strict=True):
            node, added = int(path[-1]) if len(path) else -1, []
            for token in tokens:
                node = slots.setdefault((node, token), used + len(slots))
                added.append(node)
            grown.append(np.append(path, added))
            wanted |= dict.fromkeys(added[-1:] if ends_only else added)

        total = used + len(slots)
        positions = np.empty(total, np.int64)
        for path in grown:
            positions[path] = np.arange(len(path))
        dtype, device = self._model.dtype, input_device(self._model)
        output = forward(
            self._model,
            self._cache,
            input_ids=torch.tensor([[token for _, token in slots]], device=device),
            position_ids=torch.from_numpy(positions[None, used:]).to(device),
            # One unbranched sequence needs no mask, which lets attention take its fastest kernel.
            attention_mask=None if len(grown[0]) == total else ancestry_mask(grown, used, total, dtype, device),
            # A tensor would be sent to the model's first device, and then index the states on its last.
            logits_to_keep=[slot - used for slot in wanted],
            use_cache=True,
        )
        return grown, slots, dict(zip(wanted, output.logits[0], strict=True))
