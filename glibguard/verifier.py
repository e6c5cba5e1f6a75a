"""`Verifier`: checking each claim of a reply against passages, with no generator."""

import time
from dataclasses import replace
from typing import Any

from glibguard.conversation import Context, Turn
from glibguard.engine.request import Request
from glibguard.errors import InputError
from glibguard.generation import Generation
from glibguard.judges.lexical import LexicalJudge
from glibguard.locators.heuristic import HeuristicLocator
from glibguard.messages import Prompt
from glibguard.models.classifier import PairClassifier
from glibguard.pipeline import Checker
from glibguard.policy import GhostGuard
from glibguard.verdict import Verdict
from glibguard.verifiers.checking import EvidenceCheck
from glibguard.verifiers.local import Classifier, ClassifierReader, LocalReader
from glibguard.verifiers.verification import Reader


class Verifier:
    """Says of each claim whether the passages support it, contradict it or do neither, and where.

    By default it reads with our own cross-encoder, in English or in many languages, which loads on first use.
    `checkpoint` puts a two- or three-label pair classifier in its place, by name or as a `Classifier`. `policy` is for
    `check` alone.
    """

    def __init__(
        self,
        checkpoint: str | Classifier | None = None,
        *,
        device: str | None = None,
        policy: GhostGuard | None = None,
    ) -> None:
        self.checker = Checker(
            policy=replace(policy or GhostGuard(), min_samples=0, max_samples=0),
            judge=LexicalJudge(),
            locator=HeuristicLocator(),
            triage=_Always(),
            verifier=EvidenceCheck(_reader(checkpoint, device), device),
        )

    @property
    def name(self) -> str:
        """What verdicts and calibrations record."""
        return self.checker.verifier.reader.name

    def check(self, question: Prompt, answer: str, context: Context = None, **options: Any) -> Verdict:
        """Judge an answer by `context`, or by the passages and tool results in `question`'s messages."""
        return self.check_request(Request.for_answer(question, answer, context=context, **options))

    def check_request(self, request: Request) -> Verdict:
        """`check`, for a request that holds an answer."""
        if request.turn.context is None or request.answer is None:
            raise InputError("The Verifier needs an answer and evidence. Pass context=, or use GuardedGenerator.check.")
        started, request = time.perf_counter(), replace(request, turn=replace(request.turn, inherited=False))
        verdict = self.checker.replay(request, Generation(request.answer or ""), ())
        return replace(verdict, usage=replace(verdict.usage, seconds=time.perf_counter() - started))


def _reader(checkpoint: str | Classifier | None, device: str | None) -> Reader:
    if checkpoint is None:
        return LocalReader(device)
    if isinstance(checkpoint, str):
        return ClassifierReader(PairClassifier(checkpoint, device=device), device)
    if not hasattr(checkpoint, "probabilities"):
        raise InputError("checkpoint must be a model's name, or an object with a probabilities(pairs) method.")
    return ClassifierReader(checkpoint, device)


class _Always:
    """The triage of a verifier that runs alone."""

    def needs_check(self, turn: Turn) -> bool:
        return True
