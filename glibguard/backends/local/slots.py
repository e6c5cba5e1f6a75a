"""One cache with a slot for each token, whatever sequence it belongs to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers.cache_utils import DynamicLayer

#: The slots that a sequence occupies, in order.
Path = NDArray[np.int64]

_SPARE_SLOTS = 192


class Slots(DynamicLayer):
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


def sweep(layers: Sequence[Slots], fixed: int, paths: Sequence[Path]) -> Sequence[Path]:
    """Free the slots after the first `fixed` that no path holds, once there are enough. Gives the paths' new slots."""
    held = np.arange(layers[0].used) < fixed
    for path in paths:
        held[path] = True
    kept = int(held.sum())
    if len(held) - kept < max(_SPARE_SLOTS // 3, kept // 10):
        return paths
    start = int(held.argmin())
    moved = torch.from_numpy(start + np.flatnonzero(held[start:])).to(layers[0].stores[0].device)
    for layer in layers:
        layer.used = kept
        for store in layer.stores:
            store[:, :, start:kept] = store.index_select(2, moved.to(store.device))
    places = held.cumsum() - 1
    return [places[path] for path in paths]


def ancestry_mask(paths: Sequence[Path], used: int, total: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The attention mask under which each slot from `used` to `total` sees just its own path, up to itself."""
    seen = np.zeros((total - used, total), bool)
    for path in paths:
        new = path[path >= used]
        seen[np.ix_(new - used, path)] = path <= new[:, None]
    mask = torch.full(seen.shape, torch.finfo(dtype).min, dtype=dtype, device=device)
    return mask.masked_fill_(torch.from_numpy(seen).to(device), 0)[None, None]
