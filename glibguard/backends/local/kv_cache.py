"""A block of cache with a slot for each token, whatever sequence it belongs to."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

#: The slots that a sequence occupies, in order.
Path = NDArray[np.int64]

_SPARE_SLOTS = 128
_LEAST_SWEPT = 64


class Block:
    """Keys and values that are appended in place, where the stock cache copies itself at every step."""

    def __init__(self) -> None:
        self.used = 0
        #: By layer, on that layer's device: [keys and values, heads, slots, head size].
        self.stores: dict[int, Tensor] = {}

    def claim(self, count: int) -> Path:
        """New slots, which every layer must then `write`."""
        self.used += count
        return np.arange(self.used - count, self.used)

    def write(self, layer: int, states: Tensor) -> Tensor:
        """Fill the latest slots of one layer. Gives all its slots that are in use."""
        store, count = self.stores.get(layer), states.shape[2]
        start = self.used - count
        if store is None or self.used > store.shape[2]:
            grown = states.new_empty(2, states.shape[1], self.used + max(_SPARE_SLOTS, self.used // 8), states.shape[3])
            if store is not None:
                grown[:, :, :start] = store[:, :, :start]
            store = self.stores[layer] = grown
        store.narrow(2, start, count).copy_(states)
        return store.narrow(2, 0, self.used)

    def borrow(self, other: "Block", path: Path) -> Path:
        """Slots here for the tokens of a path in `other`."""
        if other is self:
            return path
        slots = self.claim(len(path))
        for layer, states in enumerate(other._select(path)):
            self.write(layer, states)
        return slots

    def sweep(self, paths: Sequence[Path]) -> Path | None:
        """Free the slots that no path holds, once there are enough. Gives each slot's new place, if any have moved."""
        held = np.zeros(self.used, bool)
        held[np.concatenate(paths)] = True
        kept = int(np.count_nonzero(held))
        if self.used - kept < max(_LEAST_SWEPT, kept // 10):
            return None
        start, self.used = int(held.argmin()), kept
        for layer, states in enumerate(self._select(start + np.flatnonzero(held[start:]))):
            self.write(layer, states)
        return np.cumsum(held, dtype=np.int64) - 1

    def _select(self, slots: Path) -> Iterator[Tensor]:
        """A copy of these slots, layer by layer."""
        index = torch.from_numpy(slots)
        for layer in range(len(self.stores)):
            index = index.to(self.stores[layer].device)
            yield self.stores[layer].index_select(2, index)
