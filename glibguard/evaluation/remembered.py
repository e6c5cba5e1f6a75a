"""A checker that does each piece of model work once, although every question is replayed under a dozen policies."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial

from glibguard.judges import AnswerJudge, Judge, NLIJudge, Pair
from glibguard.method.checker import Checker
from glibguard.models.cache import PairCache


class _RememberingJudge:
    """Keeps the results for the question in hand."""

    def __init__(self, judge: Judge) -> None:
        self._cache_for = lru_cache(maxsize=1)(lambda question: PairCache(partial(judge.support, question)))

    def support(self, question: str, pairs: Sequence[Pair]) -> Sequence[float]:
        return self._cache_for(question)(pairs)


class _RememberingLocator:
    """Keeps the last result."""

    def __init__(self, checker: Checker) -> None:
        self.locate = lru_cache(maxsize=1)(checker.locator.locate)


def remembering(checker: Checker, stored: NLIJudge) -> Checker:
    """The same checker, free to change its policy. A judge with the same checkpoint as `stored` reads from it."""
    judge = checker.judge
    if type(judge) is AnswerJudge and judge.nli.model_name == stored.model_name:
        judge = AnswerJudge(stored)
    if not isinstance(judge, NLIJudge):
        judge = _RememberingJudge(judge)
    calibration = checker.calibration and checker.calibration.without_promise()
    return replace(checker, judge=judge, locator=_RememberingLocator(checker), calibration=calibration)
