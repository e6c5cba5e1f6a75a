"""`Verifier`: checking each claim of a reply against passages, with no generator."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Self

from glibguard.errors import InputError
from glibguard.judges.lexical import LexicalJudge
from glibguard.locators.heuristic import HeuristicLocator
from glibguard.models.classifier import PairClassifier
from glibguard.pipeline import Checker
from glibguard.policy import GhostGuard
from glibguard.risk.calibration import NO_MODEL, Calibration
from glibguard.turn.conversation import Context, Turn
from glibguard.turn.generation import Generation
from glibguard.turn.messages import Prompt
from glibguard.turn.request import Request
from glibguard.verdict import Verdict
from glibguard.verifiers.checking import EvidenceCheck
from glibguard.verifiers.local import Classifier, ClassifierReader, LocalReader
lazy from glibguard.backends.remote import RemoteBackend
lazy from glibguard.calibration.fitting import calibrate
lazy from glibguard.calibration.gathering import read_logged
lazy from glibguard.grading.examples import Example
lazy from glibguard.verifiers.llm import LLMReader


class Verifier:
    """Says of each claim whether the passages support it, contradict it or do neither, and where.

    By default it reads with our own cross-encoder, in English or in many languages, which loads on first use.
    `checkpoint` puts a two- or three-label pair classifier in its place, by name or as a `Classifier`. `policy` and
    `calibration` are for `check` alone. `allow_mismatch` accepts another verifier's calibration, without its promise.
    """

    def __init__(
        self,
        checkpoint: str | Classifier | EvidenceCheck | None = None,
        *,
        device: str | None = None,
        policy: GhostGuard | None = None,
        calibration: Calibration | None = None,
        allow_mismatch: bool = False,
    ) -> None:
        self.checker = Checker(
            policy=replace(policy_for(policy, calibration), min_samples=0, max_samples=0),
            judge=LexicalJudge(),
            locator=HeuristicLocator(),
            triage=_Always(),
            verifier=_evidence_check(checkpoint, device),
        )
        if calibration is not None:
            self.checker = replace(self.checker, calibration=calibration.for_use(self.identity, allow_mismatch))

    @classmethod
    def from_server(
        cls,
        url: str,
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float = 120.0,
        device: str | None = None,
        **settings: Any,
    ) -> Self:
        """Verify with a strong model behind an OpenAI-compatible server, which is sent the passages and the replies.

        `timeout` is in seconds, for one request. `settings` are `policy`, `calibration` and `allow_mismatch`.
        """
        backend = RemoteBackend(url, model=model, api_key=api_key, timeout=timeout)
        return cls(EvidenceCheck(LLMReader(backend), device), **settings)

    @property
    def name(self) -> str:
        """What verdicts and calibrations record."""
        return self.checker.verifier.reader.name

    @property
    def identity(self) -> dict[str, str]:
        """What a calibration of this verifier depends on."""
        return {**NO_MODEL, **self.checker.identity}

    def check(self, question: Prompt, answer: str, context: Context = None, **options: Any) -> Verdict:
        """Judge an answer by `context`, or by the passages and tool results in `question`'s messages."""
        return self.check_request(Request.for_answer(question, answer, context=context, **options))

    async def acheck(self, question: Prompt, answer: str, context: Context = None, **options: Any) -> Verdict:
        """`check` without blocking the event loop. Cancelling it stops its work."""
        request = Request.for_answer(question, answer, context=context, **options)
        # A thread of its own, since calls that wait for a server would use up the event loop's small pool.
        thread = ThreadPoolExecutor(1)
        try:
            return await asyncio.wrap_future(thread.submit(self.check_request, request))
        finally:
            request.cancelled.set()
            thread.shutdown(wait=False)

    def check_request(self, request: Request) -> Verdict:
        """`check`, for a request that holds an answer."""
        started, request = time.perf_counter(), _with_evidence(request)
        verdict = self.checker.replay(request, Generation(request.answer or ""), ())
        return replace(verdict, usage=replace(verdict.usage, seconds=time.perf_counter() - started))

    def calibrate(
        self,
        rows: Iterable[Mapping[str, Any] | Example],
        *,
        max_error: float | None = None,
        on_progress: Callable[[int], object] | None = None,
    ) -> Calibration:
        """Fit the risk to labelled answers, for `Verifier(calibration=)`. This verifier stays as it is.

        A row has a `question`, an `answer`, a `context`, and `correct` or `wrong_spans`. `max_error` is as for a guard.
        """
        observed = read_logged(self.checker, rows, _with_evidence, max_error, on_progress)
        return calibrate(self.checker, self.identity, observed, max_error=max_error)


def policy_for(policy: GhostGuard | None, calibration: Calibration | None) -> GhostGuard:
    """The policy that was given, or else that of the calibration's promise, or else the default."""
    if not isinstance(policy, GhostGuard | None):
        raise InputError(f"policy cannot be {policy!r}. Pass GhostGuard(...).")
    if not isinstance(calibration, Calibration | None):
        raise InputError(f"calibration cannot be {calibration!r}. Pass Calibration.load(path).")
    return policy or (calibration.promise.policy if calibration and calibration.promise else GhostGuard())


def _with_evidence(request: Request) -> Request:
    if request.turn.context is None or request.answer is None:
        raise InputError("The Verifier needs an answer and evidence. Pass context=, or use GuardedGenerator.check.")
    return replace(request, turn=replace(request.turn, inherited=False))


def _evidence_check(checkpoint: str | Classifier | EvidenceCheck | None, device: str | None) -> EvidenceCheck:
    if isinstance(checkpoint, EvidenceCheck):
        return checkpoint
    if isinstance(checkpoint, str):
        checkpoint = PairClassifier(checkpoint, device=device)
    if checkpoint is not None and not hasattr(checkpoint, "probabilities"):
        raise InputError("checkpoint must be a model's name, or an object with a probabilities(pairs) method.")
    return EvidenceCheck(LocalReader(device) if checkpoint is None else ClassifierReader(checkpoint, device), device)


class _Always:
    """The triage of a verifier that runs alone."""

    def needs_check(self, turn: Turn) -> bool:
        return True
