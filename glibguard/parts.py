"""The default parts of a guard. Their models load on first use, once for all the guards of a process."""

from dataclasses import replace
from functools import cache

from glibguard.engine.backend import Backend
from glibguard.errors import CalibrationError, InputError
from glibguard.judges import AnswerJudge, Judge, NLIJudge
from glibguard.locators import HeuristicLocator, Locator
from glibguard.pipeline import Checker
from glibguard.policy import GhostGuard
from glibguard.risk.calibration import Calibration
from glibguard.triage import EmbeddingTriage, Triage
from glibguard.verifier import Verifier

default_nli = cache(NLIJudge)
_default_triage = cache(EmbeddingTriage)


def build_checker(
    *,
    policy: GhostGuard | None = None,
    judge: Judge | None = None,
    locator: Locator | None = None,
    triage: Triage | None = None,
    verifier: Verifier | None = None,
    calibration: Calibration | None = None,
    model: Backend | None = None,
    allow_mismatch: bool = False,
) -> Checker:
    """A checker with the default for each part that is not given. A calibration's promise brings its own policy.

    The calibration must suit the parts and the `model`, unless `allow_mismatch`, which drops its promise instead.
    """
    _require(policy, "policy", "first_samples", "GhostGuard(...)")
    _require(judge, "judge", "support", "one of glibguard.judges")
    _require(locator, "locator", "locate", "one of glibguard.locators")
    _require(
        verifier, "verifier", "check_request", "Verifier(...), which takes a checkpoint's name or your own classifier"
    )
    _require(calibration, "calibration", "require_match", "Calibration.load(path)")
    policy = policy or (calibration.promise.policy if calibration and calibration.promise else GhostGuard())
    checker = Checker(
        policy=policy,
        judge=judge or (default_nli() if policy.compares_whole_replies else AnswerJudge(default_nli())),
        locator=locator or HeuristicLocator(),
        triage=triage or _default_triage(),
        verifier=(verifier or Verifier()).checker.verifier,
    )
    if calibration is not None and model is not None:
        try:
            calibration.require_match({**model.identity, **checker.identity})
        except CalibrationError:
            if not allow_mismatch:
                raise
            calibration = calibration.without_promise()
    return replace(checker, calibration=calibration)


def _require(part: object, name: str, method: str, example: str) -> None:
    if part is not None and (isinstance(part, type) or not hasattr(part, method)):
        raise InputError(f"{name} cannot be {part!r}. Pass {example}.")
