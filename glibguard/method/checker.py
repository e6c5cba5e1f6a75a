"""The method, written once: from a draft to a verdict. It asks for samples, and never calls the generator itself."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial

from glibguard.calibration.file import Calibration
from glibguard.conversation import Turn
from glibguard.engine.driver import Program, replay
from glibguard.engine.request import Request
from glibguard.errors import BackendError, CalibrationError, GlibGuardError, JudgeError
from glibguard.evidence.passages import Passages
from glibguard.generation import FinishReason, Generation
from glibguard.judges import AnswerJudge, Judge, NLIJudge, Pair
from glibguard.judges.answer import nli_of
from glibguard.locators import HeuristicLocator, Location, Locator
from glibguard.method.decision import decide, verdict_of
from glibguard.method.reading import read
from glibguard.method.risk import SCORING_VERSION, RiskModel
from glibguard.method.signals import signals_of
from glibguard.method.weighing import Case, Claim, weigh, weigh_as_published
from glibguard.policy import GhostGuard, PaperPolicy
from glibguard.text.refusals import only_refuses
from glibguard.triage import EmbeddingTriage, Triage
from glibguard.verdict import Action, Calibrated, Cause, Verdict

# The default models are loaded once for all the guards of a process.
default_nli = cache(NLIJudge)
_default_triage = cache(EmbeddingTriage)


@dataclass(frozen=True, kw_only=True)
class Checker:
    """A policy with the parts that it decides by."""

    policy: GhostGuard = field(default_factory=GhostGuard)
    judge: Judge = field(default_factory=lambda: AnswerJudge(default_nli()))
    locator: Locator = field(default_factory=HeuristicLocator)
    triage: Triage = field(default_factory=_default_triage)
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        if self.calibration is not None:
            self.calibration.require_policy(self.policy)

    def check(self, request: Request, draft: Generation, needed: bool | None = None) -> Program[Verdict]:
        """Locate, sample while in doubt, decide. `needed` is the result of `needs_check`, if that is known."""
        policy, (model, calibrated) = self.policy, self._risk_model(draft)
        with _failing("locator"):
            case = Case(request, draft, read(request.turn, draft, self.locator))
        conclude = partial(verdict_of, case, policy, calibrated)

        if draft.finish_reason is FinishReason.CONTENT_FILTER:
            return conclude(Action.ABSTAIN, Cause.FILTERED)
        if not case.reading.answers:
            if case.reading.cut:
                return conclude(Action.ABSTAIN if policy.can_withhold else Action.FLAG, Cause.CUT)
            return conclude(Action.ABSTAIN, Cause.EMPTY)
        if not (self.needs_check(request.turn) if needed is None else needed):
            return conclude(Action.ANSWER, Cause.NOTHING_TO_CHECK)
        if only_refuses(case.reading.reply):
            return conclude(Action.ABSTAIN, Cause.DOES_NOT_KNOW)

        self.score(case, model)
        if isinstance(policy, PaperPolicy):
            yield from weigh_as_published(case, policy, model, partial(self.support, case))
        elif decide(case, policy) != (Action.ABSTAIN, Cause.UNSUPPORTED) or not policy.require_support:
            yield from weigh(case, policy, model, partial(self.support, case))
            if draft.trace.logprob is None and not case.samples:
                raise BackendError(
                    "With no log-probabilities and no samples nothing can be checked. Raise max_samples."
                )
        return conclude(*decide(case, policy))

    def replay(self, request: Request, draft: Generation, samples: Sequence[Generation]) -> Verdict:
        """The verdict that these recorded samples lead to, each stopped where it would have stopped live."""
        return replay(self.check(request, draft), samples)

    @property
    def may_sample(self) -> bool:
        """Whether a draft might need samples."""
        return self.policy.max_samples > 0

    def needs_check(self, turn: Turn) -> bool:
        """Whether the turn asks for facts."""
        with _failing("triage"):
            return self.policy.check_every_turn or not turn.question or bool(self.triage.needs_check(turn))

    def score(self, case: Case, model: RiskModel) -> None:
        """Give each of the case's claims its risk from the one pass."""
        turn, reading = case.request.turn, case.reading
        passages = None if turn.context is None else Passages(turn.question, turn.context, nli_of(self.judge))

        def claim(place: Location) -> Claim:
            support, text = None, reading.text[place.start : place.end]
            if passages is not None:
                with _failing("judge"):
                    support = passages.mentions(text) if place.aside else passages.support(text, reading.claim(place))
            signals = signals_of(case.draft.trace, place, support)
            return Claim(place, signals, model.risk(signals))

        case.answers, case.asides = list(map(claim, reading.answers)), list(map(claim, reading.asides))

    @property
    def identity(self) -> dict[str, str]:
        """What a calibration depends on, besides the model."""
        parts = {"judge": self.judge, "locator": self.locator}
        names = {role: str(getattr(part, "name", type(part).__name__)) for role, part in parts.items()}
        return {**names, "scoring": str(SCORING_VERSION)}

    def _risk_model(self, draft: Generation) -> tuple[RiskModel, Calibrated]:
        calibration = self.calibration
        if calibration is None:
            return RiskModel(), Calibrated.NONE
        if draft.trace.logprob is None and "logprob" in calibration.identity["signals"] and draft.text.strip():
            if calibration.promise:
                raise CalibrationError(
                    "The calibration's promise rests on log-probabilities, and the back end gave none for this text. "
                    "Use a guard without that calibration for it."
                )
            return RiskModel(), Calibrated.NONE
        return calibration.model, Calibrated.LABELLED if calibration.labelled else Calibrated.UNLABELLED

    def support(self, case: Case, pairs: Sequence[Pair]) -> Sequence[float]:
        """The judge's scores for these pairs of the case's texts."""
        distinct, turn = list(dict.fromkeys(pairs)), case.request.turn
        if not distinct:
            return []
        case.judge_calls += len(distinct)
        with _failing("judge"):
            scores = dict(zip(distinct, map(float, self.judge.support(turn.in_context, distinct)), strict=True))
        if not all(0 <= score <= 1 for score in scores.values()):
            raise JudgeError("The judge gave a score that is not from 0 to 1, so the draft could not be checked.")
        return [scores[pair] for pair in pairs]


@contextmanager
def _failing(part: str) -> Iterator[None]:
    """Turn a part's failure into our error. Its own message is dropped, since it may quote the draft."""
    try:
        yield
    except GlibGuardError:
        raise
    except Exception as error:
        raise JudgeError(
            f"The {part} failed with {type(error).__name__}, so the draft could not be checked. "
            "Call it directly to see why."
        ) from None
