"""Asking any judge about each pair once."""

from collections.abc import Sequence
from functools import lru_cache, partial

from glibguard.judges.base import Judge, Pair
from glibguard.models.cache import PairCache


class CachedJudge:
    """Keeps a judge's results for the question in hand."""

    def __init__(self, judge: Judge) -> None:
        self._cache_for = lru_cache(maxsize=1)(lambda question: PairCache(partial(judge.support, question)))

    def support(self, question: str, pairs: Sequence[Pair]) -> Sequence[float]:
        return self._cache_for(question)(pairs)
