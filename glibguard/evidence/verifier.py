"""`Verifier`: checking each claim of a reply against passages, with a pair classifier and no generator."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from glibguard.conversation import Context, Intent, Turn
from glibguard.engine.driver import batches
from glibguard.engine.request import Request
from glibguard.errors import InputError, JudgeError, RequestCancelledError
from glibguard.evidence.dossier import Dossier
from glibguard.evidence.hypotheses import hypotheses
from glibguard.generation import Generation
from glibguard.judges.excerpts import asking_part
from glibguard.judges.lexical import LexicalJudge
from glibguard.judges.nli import MULTILINGUAL_NLI
from glibguard.locators.heuristic import HeuristicLocator
from glibguard.messages import Prompt
from glibguard.method.case import Finding
from glibguard.method.checker import Checker
from glibguard.models.cache import Pair
from glibguard.models.classifier import PairClassifier
from glibguard.policy import GhostGuard
from glibguard.text.questions import read_question
from glibguard.text.statements import Statement
from glibguard.verdict import Verdict

DEFAULT_VERIFIER = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
#: The default has two labels, so this one tells what is contradicted from what is not said.
CONTRADICTION_CHECKPOINT = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"

# A cancelled request is noticed between batches of this many claims.
_CLAIMS_AT_ONCE = 32
_TURNS_KEPT = 32
_TRUST = 0.7
_SAMPLE_CHARACTERS = 600
# How much likelier than English another language must be. Names and keys alone look like any language.
_CLEARLY = 100

_shared_classifier = cache(PairClassifier)


class Classifier(Protocol):
    """Your own model for a `Verifier`. It may have a `name`, which calibrations record in place of its class's."""

    def probabilities(self, pairs: Sequence[Pair]) -> ArrayLike:
        """For each passage and claim: (supported, unsupported), or (supported, unsupported, contradicted)."""


class Verifier:
    """Says of each claim whether the passages support it, contradict it or do neither, and where.

    `checkpoint` is the name of a two- or three-label pair classifier, or a `Classifier`. By default it is a pair of
    English ones, or a multilingual one for a turn in another language. Each loads on first use. `policy` is for `check`
    alone. With `ask_generator`, a guard's own model is asked about claims left in doubt.
    """

    def __init__(
        self,
        checkpoint: str | Classifier | None = None,
        *,
        device: str | None = None,
        policy: GhostGuard | None = None,
        ask_generator: bool = False,
    ) -> None:
        if not (checkpoint is None or isinstance(checkpoint, str) or hasattr(checkpoint, "probabilities")):
            raise InputError("checkpoint must be a model's name, or an object with a probabilities(pairs) method.")
        self._checkpoint, self._device, self.ask_generator = checkpoint, device, ask_generator
        named = checkpoint or DEFAULT_VERIFIER
        self.name = named if isinstance(named, str) else str(getattr(named, "name", type(named).__name__))
        self.name += "+generator" * ask_generator
        self._dossier = lru_cache(_TURNS_KEPT)(Dossier)
        self.checker = Checker(
            policy=replace(policy or GhostGuard(), min_samples=0, max_samples=0),
            judge=LexicalJudge(),
            locator=HeuristicLocator(),
            triage=_Always(),
            verifier=self,
        )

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

    def verify(self, request: Request, statements: Sequence[Statement]) -> list[Finding | None]:
        """What the turn's passages say of each statement. It is `None` if the conversation has left them behind."""
        turn, dossier = request.turn, self._dossier(request.turn)
        asked = dossier.index.keys(read_question(turn.question).text)
        moved_on = turn.inherited and 2 * sum(map(dossier.index.holds, asked)) < len(asked)
        entail, contradict = (partial(_probabilities, one) for one in self._classifiers(turn, statements[:1]))
        findings: list[Finding] = []
        for batch in batches(hypotheses(turn, statements), _CLAIMS_AT_ONCE):
            if request.cancelled.is_set():
                raise RequestCancelledError("The request was cancelled before it had a verdict.")
            findings += dossier.findings(batch, entail, contradict)
        if self._checkpoint is not None:
            # The weights allow for the default's false alarms. Another classifier is taken more at its word.
            findings = [replace(f, least_risk=max(f.least_risk, _TRUST * (1 - f.entailed))) for f in findings]
        return [None if moved_on and max(f.entailed, f.contradicted) < 0.5 else f for f in findings]

    def relevance(self, turn: Turn, statements: Sequence[Statement], answer: str) -> tuple[float, float]:
        """Whether the passages give `answer` as the answer to this question: by its words' place, and by entailment."""
        index, question = self._dossier(turn).index, asking_part(turn.question)
        premise = index.premise(question, f"{turn.in_context[-_SAMPLE_CHARACTERS:]} {answer}", _SAMPLE_CHARACTERS).text
        if not premise:
            return 0.0, 0.0
        pair = (premise, f'The answer to "{question}" is: {answer[:_SAMPLE_CHARACTERS]}.')
        entailed = _probabilities(self._classifiers(turn, statements[:1])[0], [pair])[0, 0]
        return index.relevance(question, answer), float(entailed)

    def _classifiers(self, turn: Turn, opening: Sequence[Statement]) -> list[Classifier]:
        """The one that is asked about entailment, and the one that is asked about contradiction."""
        chosen = [self._checkpoint or MULTILINGUAL_NLI] * 2
        if self._checkpoint is None:
            said = " ".join([turn.question[-_SAMPLE_CHARACTERS:], *(statement.text for statement in opening)])
            read = " ".join(excerpt.text for excerpt in self._dossier(turn).index.excerpts[:20])[:_SAMPLE_CHARACTERS]
            if not (turn.intent is Intent.TRANSLATE or is_foreign(said) or is_foreign(read)):
                chosen = [DEFAULT_VERIFIER, CONTRADICTION_CHECKPOINT]
        return [_shared_classifier(one, device=self._device) if isinstance(one, str) else one for one in chosen]


class _Always:
    """The triage of a verifier that runs alone."""

    def needs_check(self, turn: Turn) -> bool:
        return True


def is_foreign(text: str) -> bool:
    """Whether a text is clearly not English."""
    ranked = _identifier().rank(text)
    return bool(ranked[0][1] > _CLEARLY * dict(ranked)["en"])


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _probabilities(classifier: Classifier, pairs: Sequence[Pair]) -> NDArray[np.float32]:
    scores = np.asarray(classifier.probabilities(pairs), dtype=np.float32)
    if scores.shape not in ((len(pairs), 2), (len(pairs), 3)) or not ((scores >= 0) & (scores <= 1)).all():
        raise JudgeError("The verifier did not give each pair two or three probabilities, so nothing could be checked.")
    return np.pad(scores, ((0, 0), (0, 3 - scores.shape[1])))
