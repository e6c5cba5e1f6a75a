"""The default parts of a guard. Their models load on first use, once for all the guards of a process."""

from dataclasses import replace
from functools import cache

from glibguard.backends.base import Backend
from glibguard.errors import InputError
from glibguard.judges import AnswerJudge, Judge, NLIJudge
from glibguard.locators import HeuristicLocator, Locator
from glibguard.pipeline import Checker
from glibguard.policy import GhostGuard
from glibguard.risk.calibration import Calibration
from glibguard.triage import EmbeddingTriage, Triage
from glibguard.verifier import Verifier, policy_for
from glibguard.verifiers.checking import EvidenceCheck
from glibguard.verifiers.exam import Exam
from glibguard.verifiers.local import LocalReader
lazy from glibguard.backends.remote import RemoteBackend
lazy from glibguard.verifiers.llm import LLMReader

_nli = cache(NLIJudge)
_default_triage = cache(EmbeddingTriage)


def default_nli(device: str | None = None) -> NLIJudge:
    """The default judge's model."""
    return _nli(device=device)


def server_verifier(backend: RemoteBackend, calibration: Calibration | None, device: str | None = None) -> Verifier:
    """The default for a guarded server: its own model if that passes the exam, and otherwise the local verifier.

    A calibration's weights hold only for the verifier that they were fitted with, so it settles the matter.
    """
    own, local = LLMReader(backend, renamed={}), LocalReader(device)
    if not isinstance(calibration, Calibration):
        return Verifier(EvidenceCheck(local, device, Exam(own)))
    fitted_with_own = calibration.identity.get("verifier") == calibration.identity["model"]
    return Verifier(EvidenceCheck(own if fitted_with_own else local, device))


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
    policy, device = policy_for(policy, calibration), getattr(model, "device", None)
    _require(judge, "judge", "support", "one of glibguard.judges")
    _require(locator, "locator", "locate", "one of glibguard.locators")
    _require(
        verifier, "verifier", "check_request", "Verifier(...), which takes a checkpoint's name or your own classifier"
    )
    if verifier is not None and verifier.checker.calibration is not None:
        raise InputError("A guard cannot use its verifier's calibration. Leave that out, and run guard.calibrate.")
    checker = Checker(
        policy=policy,
        judge=judge or (default_nli(device) if policy.compares_whole_replies else AnswerJudge(default_nli(device))),
        locator=locator or HeuristicLocator(),
        triage=triage or _default_triage(),
        verifier=(verifier or Verifier(device=device)).checker.verifier,
    )
    if calibration is None:
        return checker
    identity = None if model is None else {**model.identity, **checker.identity}
    return replace(checker, calibration=calibration.for_use(identity, allow_mismatch))


def _require(part: object, name: str, method: str, example: str) -> None:
    if part is not None and (isinstance(part, type) or not hasattr(part, method)):
        raise InputError(f"{name} cannot be {part!r}. Pass {example}.")
