"""Decoding many continuations as one tree of tokens, for models with plain full attention.

Every token has one slot in a single cache, and a mask lets it see just its own ancestors. So rows share one copy of the
prompt, and rows or prompts that begin alike share that computation. The logits are those of separate runs.
A step with few rows also reads guesses at their next tokens, and a row that takes one needs no pass for it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer, StaticLayer

from glibguard.backends.local.attention import group_attention
from glibguard.backends.local.calling import forward
from glibguard.backends.local.guesses import Guesser, likeliest
from glibguard.backends.local.rows import Batch
from glibguard.backends.local.slots import Path, Slots, ancestry_mask, sweep
from glibguard.view import inference_view

#: A token in the tree: its parent's slot, and its own id.
_Edge = tuple[int, int]

#: Families that take positions from `position_ids` alone and honour a 4-D mask. The tests run each one.
TREE_FAMILIES = ("gemma", "gpt2", "granite", "llama", "mistral", "olmo2", "qwen2", "qwen3", "smollm3")


def suits_tree(model: Any) -> bool:
    """Whether this model can be decoded as a tree."""
    config = model.config
    kinds = getattr(config, "layer_types", None)
    full = set(kinds) == {"full_attention"} if kinds else getattr(config, "sliding_window", None) is None
    prompt_tuned = getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False)
    masked = config._attn_implementation in ("sdpa", "eager")
    return config.model_type in TREE_FAMILIES and full and masked and not prompt_tuned


def can_adopt(model: Any, cache: Any) -> bool:
    """Whether `TreeDecoder.adopt` can read this cache."""
    layers = {type(layer) for layer in getattr(cache, "layers", ())}
    return bool(layers) and layers <= {DynamicLayer, StaticLayer} and suits_tree(model)


def free_rows(device: torch.device) -> int:
    """Matrix products take rows in blocks of this many, and a part of a block costs nearly as much as all of it."""
    return 16 if device.type == "cpu" else 64


@dataclass
class _Branch:
    """A row, as far as it has been read."""

    owner: int
    path: Path
    written: list[int]

    def edge(self, token: int) -> _Edge:
        return int(self.path[-1]), token


class TreeDecoder:
    """A `Decoder` over one shared cache."""

    def __init__(self, model: Any, prompts: Sequence[Sequence[int]]) -> None:
        self._model = inference_view(model)
        group_attention(self._model)
        self._layers = [Slots() for _ in range(model.config.num_hidden_layers)]
        self._cache = Cache(layers=self._layers)
        self._guessers = list(map(Guesser, prompts))
        self._prompts: list[Path] = []
        self._first = torch.empty(0)
        self._prompt_slots = 0
        self._rows: dict[int, _Branch] = {}
        #: The slot of each token in the latest step's pass, and the logits that follow it.
        self._ahead: dict[_Edge, tuple[int, Tensor]] = {}

    @classmethod
    def prefill(cls, model: Any, prompts: Sequence[Sequence[int]]) -> Self:
        """Read the prompts."""
        self = cls(model, prompts)
        self._prompts, _, logits = self._grow([np.empty(0, np.int64)] * len(prompts), prompts, last=1)
        self._first, self._prompt_slots = (
            torch.stack([logits[path[-1]] for path in self._prompts]),
            self._layers[0].used,
        )
        return self

    @classmethod
    def adopt(cls, model: Any, cache: Any, rows: Sequence[int], prompts: Batch, logits: Tensor) -> Self:
        """Take the prompts of these rows from the cache of a `model.generate` call, without their padding."""
        self = cls(model, prompts.ids[list(rows)].tolist())
        for row in rows:
            kept, start = prompts.mask[row].nonzero()[:, 0], self._layers[0].used
            for ours, theirs in zip(self._layers, cache.layers, strict=True):
                index = kept.to(theirs.keys.device)
                ours.update(theirs.keys[row : row + 1, :, index], theirs.values[row : row + 1, :, index])
            self._prompts.append(np.arange(start, start + len(kept)))
        self._first, self._prompt_slots = logits[list(rows)], self._layers[0].used
        return self

    def start(self, owners: Sequence[int]) -> Tensor:
        for layer in self._layers:
            layer.used = self._prompt_slots
        self._rows, self._ahead = {i: _Branch(owner, self._prompts[owner], []) for i, owner in enumerate(owners)}, {}
        return self._first[list(owners)]

    def resume(self, owners: Sequence[int], written: Sequence[list[int]]) -> None:
        """Like `start`, for rows that have `written` these tokens. What the latest rows read of them is kept."""
        paths, unread = [], []
        for owner, tokens in zip(owners, written, strict=True):
            begun = [row for row in self._rows.values() if (row.owner, row.written) == (owner, tokens)]
            paths.append(begun[0].path if begun else self._prompts[owner])
            unread.append([] if begun else tokens)
        if any(unread):
            paths = self._grow(paths, unread, last=1)[0]
        self._rows = dict(enumerate(map(_Branch, owners, paths, map(list, written))))

    def step(self, unread: Mapping[int, int]) -> tuple[Sequence[int], Tensor]:
        self._rows = {i: self._rows[i] for i in unread}
        if not any(self._rows[i].edge(token) in self._ahead for i, token in unread.items()):
            self._look_ahead(unread)
        ready: dict[int, Tensor] = {}
        for i, token in unread.items():
            row = self._rows[i]
            if found := self._ahead.get(row.edge(token)):
                self._guessers[row.owner].learn(row.written, token)
                row.path, ready[i] = np.append(row.path, found[0]), found[1]
                row.written.append(token)
        return list(ready), torch.stack(list(ready.values()))

    def force(self, owners: Sequence[int], continuations: Sequence[Sequence[int]]) -> list[Tensor]:
        first = self.start(owners)
        paths, _, logits = self._grow([self._prompts[owner] for owner in owners], continuations)
        return [
            torch.stack([first[i], *(logits[slot] for slot in path[len(self._prompts[owner]) :])])
            for i, (owner, path) in enumerate(zip(owners, paths, strict=True))
        ]

    def _look_ahead(self, unread: Mapping[int, int]) -> None:
        """Read every row's token, and as many guesses at the tokens after it as the pass has room for."""
        rows = list(self._rows.values())
        for row, path in zip(rows, sweep(self._layers, self._prompt_slots, [row.path for row in rows]), strict=True):
            row.path = path
        distinct = {self._rows[i].edge(token): self._rows[i] for i, token in unread.items()}
        window = self._model.config.max_position_embeddings
        leads = {
            edge: islice(self._guessers[row.owner].ahead([*row.written, edge[1]]), max(0, window - len(row.path) - 1))
            for edge, row in distinct.items()
        }
        guesses = likeliest(leads, -len(leads) % free_rows(self._model.device), self._layers[0].used)
        additions = [[edge[1], *guesses[edge]] for edge in distinct]
        _, slots, logits = self._grow([row.path for row in distinct.values()], additions)
        self._ahead = {edge: (slot, logits[slot]) for edge, slot in slots.items()}

    def _grow(
        self, paths: Sequence[Path], additions: Sequence[Sequence[int]], last: int = 0
    ) -> tuple[list[Path], dict[_Edge, int], dict[int, Tensor]]:
        """Add tokens to each path in one pass. Gives the longer paths, the new slots, and the logits after each of
        those, or after just the `last` few of each path."""
        used = self._layers[0].used
        slots: dict[_Edge, int] = {}
        grown: list[Path] = []
        wanted: dict[int, None] = {}
        for path, tokens in zip(paths, additions, strict=True):
            node, added = int(path[-1]) if len(path) else -1, []
            for token in tokens:
                node = slots.setdefault((node, token), used + len(slots))
                added.append(node)
            grown.append(np.append(path, np.array(added, np.int64)))
            wanted |= dict.fromkeys(added[-last:])

        total = used + len(slots)
        positions = np.empty(total, np.int64)
        for path in grown:
            positions[path] = np.arange(len(path))
        dtype, device = self._model.dtype, self._model.device
        output = forward(
            self._model,
            self._cache,
            input_ids=torch.tensor([[token for _, token in slots]], device=device),
            position_ids=torch.from_numpy(positions[None, used:]).to(device),
            # One unbranched sequence needs no mask, which lets attention take its fastest kernel.
            attention_mask=None if len(grown[0]) == total else ancestry_mask(grown, used, total, dtype, device),
            logits_to_keep=torch.tensor([slot - used for slot in wanted], device=device),
            use_cache=True,
        )
        return grown, slots, dict(zip(wanted, output.logits[0], strict=True))
