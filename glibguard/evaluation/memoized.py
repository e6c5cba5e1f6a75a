"""A checker that does each piece of model work once, although every question is replayed under a dozen policies."""

from dataclasses import replace
from functools import lru_cache

from glibguard.judges import AnswerJudge, NLIJudge
from glibguard.judges.cached import CachedJudge
from glibguard.pipeline import Checker


class _CachedLocator:
    """Keeps the last result."""

    def __init__(self, checker: Checker) -> None:
        self.locate = lru_cache(maxsize=1)(checker.locator.locate)


def remembering(checker: Checker, stored: NLIJudge) -> Checker:
    """The same checker, free to change its policy. A judge with the same checkpoint as `stored` reads from it."""
    judge = checker.judge
    if type(judge) is AnswerJudge and judge.nli.model_name == stored.model_name:
        judge = AnswerJudge(stored)
    if not isinstance(judge, NLIJudge):
        judge = CachedJudge(judge)
    calibration = checker.calibration and checker.calibration.without_promise()
    return replace(checker, judge=judge, locator=_CachedLocator(checker), calibration=calibration)
