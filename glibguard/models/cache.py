"""Remembering what a model made of pairs of texts."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence

Pair = tuple[str, str]


class PairCache[T]:
    """Calls `compute` once for each distinct pair, and keeps the latest `size` results. Safe between threads."""

    def __init__(self, compute: Callable[[Sequence[Pair]], Iterable[T]], size: int | None = None) -> None:
        self._compute, self._size = compute, size
        self._known: OrderedDict[Pair, T] = OrderedDict()
        self._lock = threading.Lock()

    def __call__(self, pairs: Sequence[Pair]) -> list[T]:
        with self._lock:
            if new := [pair for pair in dict.fromkeys(pairs) if pair not in self._known]:
                self._known.update(zip(new, self._compute(new), strict=True))
            results = [self._known[pair] for pair in pairs]
            while self._size is not None and len(self._known) > self._size:
                self._known.popitem(last=False)
        return results

    def __len__(self) -> int:
        return len(self._known)

    def clear(self) -> None:
        """Forget every result."""
        with self._lock:
            self._known.clear()
