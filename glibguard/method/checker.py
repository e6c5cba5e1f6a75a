"""The method, written once: from a draft to a verdict. It asks for samples, and never calls the generator itself."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from glibguard.conversation import Intent, Turn
from glibguard.engine.driver import Program, replay
from glibguard.engine.request import Request
from glibguard.errors import BackendError, GlibGuardError, JudgeError
from glibguard.generation import FinishReason, Generation
from glibguard.judges.base import Judge
from glibguard.locators.base import Locator
from glibguard.method.case import Case
from glibguard.method.claims import WrittenReply, open_claims
from glibguard.method.decision import Decision, decide
from glibguard.method.grounding import ask_generator, ground
from glibguard.method.history import follow_up, follows_withheld, without_abstentions
from glibguard.method.protocols import Fitted, IntentTriage, Policy, Triage, Verifies
from glibguard.method.replies import read
from glibguard.method.reporting import verdict_of
from glibguard.method.risk import SCORING_VERSION, RiskModel
from glibguard.models.cache import Pair, PairCache
from glibguard.text.structure import answer_start, has_broken_call, json_values, opens_json
from glibguard.verdict import Action, Calibrated, Cause, Verdict

_UNCHECKED = Decision(Action.ANSWER, Cause.NOTHING_TO_CHECK)


@dataclass(frozen=True, kw_only=True)
class Checker:
    """A policy with the parts that it decides by."""

    policy: Policy
    judge: Judge
    locator: Locator
    triage: Triage
    verifier: Verifies
    calibration: Fitted | None = None

    def __post_init__(self) -> None:
        if self.calibration is not None:
            self.calibration.require_policy(self.policy)

    def check(self, request: Request, draft: Generation, needed: bool | None = None) -> Program[Verdict]:
        """Split, verify, sample while in doubt, decide. `needed` is the result of `needs_check`, if that is known."""
        model, calibrated = self.calibration.model_for(draft) if self.calibration else (RiskModel(), Calibrated.NONE)
        case = self.open(request, draft, model)
        decision = self._without_claims(case, needed)
        if decision is None:
            yield from self.examine(case)
            decision = decide(case, self.policy) if case.claims else _UNCHECKED
        return verdict_of(case, self.policy, calibrated, decision)

    def prepare(self, request: Request) -> Request:
        """The request as the model should see it."""
        return replace(request, messages=without_abstentions(request.messages, self.policy.abstention_message))

    def open(self, request: Request, draft: Generation, model: RiskModel) -> Case:
        """A case whose draft has been read, and not yet judged. Its turn is the one that `classify` gives."""
        turn = self.classify(request.turn)
        reply = draft.text[answer_start(draft.text, draft.starts_thinking) :]
        if turn.intent is Intent.INVENT and (opens_json(reply) or json_values(reply)):
            # Triage takes "Convert this to JSON" for code, but its values are read from the picture.
            turn = replace(turn, intent=Intent.ASK)
        with _failing("locator"):
            parsed = read(turn, draft, self.locator)
        if parsed.answers and turn.intent not in (Intent.ASK, Intent.CHAT):
            parsed = WrittenReply(turn, parsed.text, parsed.start, parsed.answers, answers_last=parsed.answers_last)
        support = PairCache(lambda pairs: self._support(turn, pairs))
        return Case(replace(request, turn=turn), draft, parsed, model, support)

    def score(self, case: Case) -> None:
        """Give the case its claims, each with its risk from the one pass and the evidence. Writing may have none."""
        turn = case.request.turn
        if turn.intent is Intent.INVENT:
            return
        # With nothing else to go by, whole samples must be compared with something.
        blind = case.draft.trace.logprob is None and (turn.context is None or turn.inherited or turn.sees_picture)
        case.claims = open_claims(case, self._is_small_talk, needs_answer=blind or self.policy.min_samples > 0)
        if case.claims and turn.context is not None and self.policy.reads_evidence:
            with _failing("verifier"):
                ground(case, self.verifier, self.policy)

    def examine(self, case: Case) -> Program[None]:
        """Settle the risk of each of the case's claims."""
        self.score(case)
        if not case.claims:
            return
        if self.verifier.ask_generator:
            yield from ask_generator(case, self.policy)
        yield from self.policy.weigh(case)
        if case.draft.trace.logprob is None and not case.samples and any(c.finding is None for c in case.claims):
            if case.request.turn.sees_picture:
                raise BackendError("Only a model that sees a picture can check it. Use one, with max_samples above 0.")
            raise BackendError("With no log-probabilities and no samples nothing can be checked. Raise max_samples.")

    def _without_claims(self, case: Case, needed: bool | None) -> Decision | None:
        """The decision on a draft that has nothing to examine."""
        if case.draft.finish_reason is FinishReason.CONTENT_FILTER:
            return Decision(Action.ABSTAIN, Cause.FILTERED)
        unusable = Action.ABSTAIN if self.policy.can_withhold else Action.FLAG
        if has_broken_call(case.parsed.reply, case.request.decoding.tools):
            limited = case.draft.finish_reason is FinishReason.LENGTH
            return Decision(unusable, Cause.CUT if limited else Cause.MALFORMED_CALL)
        if not case.parsed.answers:
            if case.parsed.cut:
                return Decision(unusable, Cause.CUT)
            return Decision(Action.ABSTAIN, Cause.EMPTY)
        if not (self.needs_check(case.request.turn) if needed is None else needed):
            return _UNCHECKED
        if case.parsed.refuses:
            keeps_back = case.parsed.refusal != case.parsed.reply.strip()
            flags = keeps_back and not self.policy.can_withhold
            return Decision(Action.FLAG if flags else Action.ABSTAIN, Cause.DOES_NOT_KNOW)
        return None

    def replay(self, request: Request, draft: Generation, samples: Sequence[Generation]) -> Verdict:
        """The verdict that these recorded samples lead to, each stopped where it would have stopped live."""
        return replay(self.check(request, draft), samples)

    @property
    def may_sample(self) -> bool:
        """Whether a draft might need the model again."""
        return self.policy.max_samples > 0 or self.verifier.ask_generator

    def needs_check(self, turn: Turn) -> bool:
        """Whether the turn's reply might be withheld."""
        if self.policy.check_every_turn or not turn.question or follows_withheld(turn, self.policy.abstention_message):
            return True
        with _failing("triage"):
            # Only the reply shows whether "Look at this" led to a pleasantry, or to claims about the picture.
            return (turn.brings_picture and isinstance(self.triage, IntentTriage)) or bool(
                self.triage.needs_check(turn)
            )

    def classify(self, turn: Turn) -> Turn:
        """The turn as its reply is checked, if it is. Only one whose intent is `ASK` or `CHAT` has an answer."""
        if self.policy.check_every_turn or not turn.question:
            return turn
        withheld = follows_withheld(turn, self.policy.abstention_message)
        with _failing("triage"):
            if isinstance(self.triage, IntentTriage):
                turn = _about_picture(turn, self.triage.classify(turn))
            elif withheld and not self.triage.needs_check(turn):
                turn = replace(turn, intent=Intent.CHAT)
        if withheld:
            return follow_up(turn)
        if turn.brings_picture:
            return turn
        # Whoever insists on checking small talk or fiction means all of it.
        return replace(turn, intent=Intent.ASK) if turn.intent in (Intent.CHAT, Intent.INVENT) else turn

    def _is_small_talk(self, sentence: str) -> bool:
        with _failing("triage"):
            return isinstance(self.triage, IntentTriage) and self.triage.is_small_talk(sentence)

    @property
    def identity(self) -> dict[str, str]:
        """What a calibration depends on, besides the model."""
        parts = {"judge": self.judge, "locator": self.locator, "triage": self.triage, "verifier": self.verifier}
        names = {role: str(getattr(part, "name", type(part).__name__)) for role, part in parts.items()}
        return {**names, "scoring": str(SCORING_VERSION)}

    def _support(self, turn: Turn, pairs: Sequence[Pair]) -> list[float]:
        with _failing("judge"):
            scores = [float(score) for score in self.judge.support(turn.in_context, pairs)]
        if len(scores) != len(pairs) or not all(0 <= score <= 1 for score in scores):
            raise JudgeError("The judge did not give each pair a score from 0 to 1, so the draft could not be checked.")
        return scores


def _about_picture(turn: Turn, classified: Turn) -> Turn:
    """Triage reads only the words. What is written or translated from a picture says what is in it, like an answer."""
    return turn if turn.brings_picture and classified.intent not in (Intent.CHAT, Intent.INVENT) else classified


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
