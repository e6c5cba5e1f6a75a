"""The KV cache of one request. Each token of its prompt, draft and samples has one slot in it."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

#: The slots of a sequence's tokens, in order.
Path = NDArray[np.int64]

_MIN_GROWTH = 128
_MIN_FREED = 64


class KVCache:
    """Keys and values that are appended in place, where transformers' cache copies itself at every step."""

    def __init__(self) -> None:
        self.used = 0
        #: By layer, on that layer's device: [keys and values, heads, slots, head size].
        self._layers: dict[int, Tensor] = {}

    def allocate(self, count: int) -> Path:
        """New slots, which every layer must then `write`."""
        self.used += count
        return np.arange(self.used - count, self.used)

    def write(self, layer: int, states: Tensor) -> Tensor:
        """Fill the latest slots of one layer. Returns all its slots that are in use."""
        store, count = self._layers.get(layer), states.shape[2]
        start = self.used - count
        if store is None or self.used > store.shape[2]:
            grown = states.new_empty(2, states.shape[1], self.used + max(_MIN_GROWTH, self.used // 8), states.shape[3])
            if store is not None:
                grown[:, :, :start] = store[:, :, :start]
            store = self._layers[layer] = grown
        store.narrow(2, start, count).copy_(states)
        return store.narrow(2, 0, self.used)

    def copy_from(self, other: KVCache, path: Path) -> Path:
        """Append the tokens of a path in another cache. Returns their slots here."""
        slots = self.allocate(len(path))
        for layer, states in enumerate(other._select(path)):
            self.write(layer, states)
        return slots

    def compact(self, paths: Sequence[Path]) -> Path | None:
        """Free the slots outside these paths, once there are enough. Returns each slot's new index, if any moved."""
        live = np.zeros(self.used, bool)
        live[np.concatenate(paths)] = True
        kept = int(np.count_nonzero(live))
        if self.used - kept < max(_MIN_FREED, kept // 10):
            return None
        start, self.used = int(live.argmin()), kept
        for layer, states in enumerate(self._select(start + np.flatnonzero(live[start:]))):
            self.write(layer, states)
        return np.cumsum(live, dtype=np.int64) - 1

    def _select(self, slots: Path) -> Iterator[Tensor]:
        """A copy of these slots, layer by layer."""
        index = torch.from_numpy(slots)
        for layer in range(len(self._layers)):
            yield self._layers[layer].index_select(2, index.to(self._layers[layer].device))
