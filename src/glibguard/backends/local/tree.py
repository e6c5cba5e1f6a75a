"""Decoding many continuations as one tree of tokens, for models with plain full attention.

Every token has one slot in a single cache, and a mask lets it see just its own ancestors. So rows share one copy of the
prompt, and rows or prompts that begin alike share that computation. The logits are those of separate runs.
"""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer, StaticLayer

from glibguard.backends.local.attention import group_attention
from glibguard.backends.local.calling import forward
from glibguard.view import inference_view

#: The cache slots that a sequence occupies, in order.
Path = NDArray[np.int64]

#: Families that take positions from `position_ids` alone and honour a 4-D mask. The tests run each one.
TREE_FAMILIES = ("gemma", "gpt2", "granite", "llama", "mistral", "olmo2", "qwen2", "qwen3", "smollm3")
_SPARE_SLOTS = 192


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


class _Slots(DynamicLayer):
    """A cache layer that appends in place, where the stock one copies itself at every step."""

    def __init__(self) -> None:
        super().__init__()
        self.used = 0
        self.stores: list[Tensor] = []

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        start, self.used = self.used, self.used + key_states.shape[2]
        if not self.stores or self.used > self.stores[0].shape[2]:
            size = self.used + max(_SPARE_SLOTS, self.used // 8)
            grown = [new.new_empty(1, new.shape[1], size, new.shape[3]) for new in (key_states, value_states)]
            for old, store in zip(self.stores, grown, strict=False):
                store[:, :, :start] = old[:, :, :start]
            self.stores, self.is_initialized = grown, True
        keys, values = self.stores
        keys[:, :, start : self.used] = key_states
        values[:, :, start : self.used] = value_states
        return keys[:, :, : self.used], values[:, :, : self.used]

    def get_seq_length(self) -> int:
        return self.used


class TreeDecoder:
    """A `Decoder` over one shared cache."""

    def __init__(self, model: Any) -> None:
        self._model = inference_view(model)
        group_attention(self._model)
        self._layers = [_Slots() for _ in range(model.config.num_hidden_layers)]
        self._cache = Cache(layers=self._layers)
        self._prompts: list[Path] = []
        self._first = torch.empty(0)
        self._prompt_slots = 0
        self._rows: list[Path] = []
        #: The slot of each token since the last `start`, by its parent's slot and its own id.
        self._children: dict[tuple[int, int], int] = {}

    @classmethod
    def prefill(cls, model: Any, prompts: Sequence[Sequence[int]]) -> Self:
        """Read the prompts."""
        self = cls(model)
        self._prompts, self._first = self._grow([np.empty(0, np.int64)] * len(prompts), prompts)
        self._prompt_slots = self._layers[0].used
        return self

    @classmethod
    def adopt(cls, model: Any, cache: Any, rows: Sequence[int], mask: Tensor, logits: Tensor) -> Self:
        """Take the prompts of these rows from the cache of a `model.generate` call, without their padding."""
        self = cls(model)
        for row in rows:
            kept, start = mask[row].nonzero()[:, 0], self._layers[0].used
            for ours, theirs in zip(self._layers, cache.layers, strict=True):
                index = kept.to(theirs.keys.device)
                ours.update(theirs.keys[row : row + 1, :, index], theirs.values[row : row + 1, :, index])
            self._prompts.append(np.arange(start, start + len(kept)))
        self._first, self._prompt_slots = logits[list(rows)], self._layers[0].used
        return self

    def start(self, owners: Sequence[int]) -> Tensor:
        for layer in self._layers:
            layer.used = self._prompt_slots
        self._children.clear()
        self._rows = [self._prompts[owner] for owner in owners]
        return self._first[list(owners)]

    def resume(self, owners: Sequence[int], written: Sequence[Sequence[int]]) -> Tensor:
        """Take up rows that were left since the last `start`, each with its latest token unread. Gives their logits."""
        self._rows = []
        for owner, tokens in zip(owners, written, strict=True):
            path = self._prompts[owner].tolist()
            for token in tokens[:-1]:
                path.append(self._children[path[-1], token])
            self._rows.append(np.array(path))
        return self.step(range(len(written)), [tokens[-1] for tokens in written])

    def step(self, keep: Sequence[int], tokens: Sequence[int]) -> Tensor:
        self._rows, logits = self._grow([self._rows[row] for row in keep], [[token] for token in tokens])
        return logits

    def force(self, owners: Sequence[int], continuations: Sequence[Sequence[int]]) -> list[Tensor]:
        first = self.start(owners)
        _, logits = self._grow(self._rows, continuations, every=True)
        after = logits.split([len(tokens) for tokens in continuations])
        return [torch.cat([first[row : row + 1], rest]) for row, rest in enumerate(after)]

    def _grow(
        self, paths: Sequence[Path], additions: Sequence[Sequence[int]], every: bool = False
    ) -> tuple[list[Path], Tensor]:
        """Add tokens to each path in one pass. Gives the logits after each path's last token, or after `every` one."""
        used = self._layers[0].used
        slots: dict[tuple[int, int], int] = {}
        grown: list[Path] = []
        wanted: list[int] = []
        for path, tokens in zip(paths, additions, strict=True):
            node, added = int(path[-1]) if len(path) else -1, []
            for token in tokens:
                node = slots.setdefault((node, token), used + len(slots))
                added.append(node)
            grown.append(np.append(path, added))
            wanted += added if every else added[-1:]

        self._children |= slots
        total = used + len(slots)
        positions = np.empty(total, np.int64)
        for path in grown:
            positions[path] = np.arange(len(path))
        distinct, order = np.unique(np.array(wanted) - used, return_inverse=True)
        device = self._model.device
        output = forward(
            self._model,
            self._cache,
            input_ids=torch.tensor([[token for _, token in slots]], device=device),
            position_ids=torch.from_numpy(positions[None, used:]).to(device),
            # One unbranched sequence needs no mask, which lets attention take its fastest kernel.
            attention_mask=None if len(grown[0]) == total else self._mask(grown, used, total),
            logits_to_keep=torch.from_numpy(distinct).to(device),
            use_cache=True,
        )
        return grown, output.logits[0, order.tolist()]

    def _mask(self, paths: Sequence[Path], used: int, total: int) -> Tensor:
        seen = np.zeros((total - used, total), bool)
        for path in paths:
            new = path[path >= used]
            seen[np.ix_(new - used, path)] = path <= new[:, None]
        dtype, device = self._model.dtype, self._model.device
        mask = torch.full(seen.shape, torch.finfo(dtype).min, dtype=dtype, device=device)
        return mask.masked_fill_(torch.from_numpy(seen).to(device), 0)[None, None]
