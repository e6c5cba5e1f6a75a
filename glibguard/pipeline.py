"""The method, written once: from a draft to a verdict. It asks for samples, and never calls the generator itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from glibguard.claims.pieces import Piece, split_pieces
from glibguard.decision.actions import UNCHECKED, decide, unusable
from glibguard.decision.reporting import verdict_of
from glibguard.errors import BackendError, failing
from glibguard.features.answers import weigh_answers
from glibguard.features.clustering import checked_support
from glibguard.features.evidence import is_remark, read_prose
from glibguard.features.facts import weigh_facts
from glibguard.features.paper import algorithm_one
from glibguard.features.replies import read
from glibguard.features.spans import with_claims
from glibguard.features.state import CheckState
from glibguard.judges.base import Judge
from glibguard.locators.base import Locator
from glibguard.models.cache import PairCache
from glibguard.policy import GhostGuard, PaperPolicy
from glibguard.risk.calibration import Calibration
from glibguard.risk.model import SCORING_VERSION, RiskModel
from glibguard.text.structure import answer_start, json_values, opens_json
from glibguard.triage import routing
from glibguard.triage.base import Triage
from glibguard.turn.conversation import Intent, Turn
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sampling import Program, replay
from glibguard.verdict import Action, Calibrated, Verdict
from glibguard.verifiers.checking import EvidenceCheck


@dataclass(frozen=True, kw_only=True)
class Checker:
    """A policy with the parts that it decides by."""

    policy: GhostGuard
    judge: Judge
    locator: Locator
    triage: Triage
    verifier: EvidenceCheck
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        if self.calibration is not None:
            self.calibration.require_policy(self.policy)

    def check(self, request: Request, draft: Generation, needed: bool | None = None) -> Program[Verdict]:
        """Cut, read, sample while in doubt, decide. `needed` is the result of `needs_check`, if that is known."""
        model, calibrated = self.model_for(draft)
        state = self.open(request, draft, model)
        decision = unusable(state, self.policy)
        if decision is None and not (self.needs_check(request.turn) if needed is None else needed):
            decision = UNCHECKED
        if decision is None:
            state = self.score(state, split_pieces(state.parsed.reply))
            state = yield from self.sample(state)
            decision = decide(state, self.policy)
        return verdict_of(state, self.policy, calibrated, decision, self.verifier)

    def open(self, request: Request, draft: Generation, model: RiskModel) -> CheckState:
        """A state whose answers have been located, and which has no claims yet."""
        turn, reply = self.classify(request.turn), draft.text[answer_start(draft.text, draft.starts_thinking) :]
        if turn.intent is Intent.INVENT and (opens_json(reply) or json_values(reply)):
            # Triage takes "Convert this to JSON" for code, but its values are read from the image.
            turn = replace(turn, intent=Intent.ASK)
        with failing("locator"):
            parsed = read(turn, draft, self.locator)
        support = PairCache(partial(checked_support, self.judge, turn.in_context))
        return CheckState(replace(request, turn=turn), draft, parsed, model, support)

    def score(self, state: CheckState, pieces: Sequence[Piece]) -> CheckState:
        """The state with the claims among these pieces of its reply, and their features from logits and evidence."""
        turn, at = state.request.turn, state.parsed.start
        if turn.intent is Intent.INVENT:
            return state
        grounded = turn.context is not None and self.policy.reads_evidence
        pieces = [replace(piece, start=piece.start + at, end=piece.end + at) for piece in pieces]
        with failing("verifier"):
            so_far = replace(state.request, answer=state.parsed.reply)
            sort = partial(self.verifier.sort, so_far)
            found = self.verifier.verify(so_far, pieces) if grounded else read_prose(sort, pieces)
        state = replace(state, pieces=dict(zip(pieces, found, strict=True)))
        remarks = [p for p, one in state.pieces.items() if not p.path and is_remark(state, p, one, grounded=grounded)]
        if 0 < len(remarks) < len(pieces):
            with failing("locator"):
                state = replace(state, parsed=read(turn, state.draft, self.locator, remarks))
        # With nothing else to go by, whole samples must be compared with something.
        blind = state.draft.trace.logprob is None and turn.may_rest_on_memory
        return with_claims(state, grounded=grounded, needs_answer=blind or self.policy.min_samples > 0)

    def sample(self, state: CheckState) -> Program[CheckState]:
        """The state with the features from samples: for its answer, and then its other facts unless that is lost."""
        if not state.claims:
            return state
        if isinstance(self.policy, PaperPolicy):
            return (yield from algorithm_one(state, self.policy))
        state = yield from weigh_answers(state, self.policy)
        answering = [claim for claim in state.claims if claim.answers]
        if not answering or any(self.policy.action(state.risk(claim)) is not Action.ABSTAIN for claim in answering):
            with failing("verifier"):
                state = yield from weigh_facts(state, self.policy, partial(self.verifier.compare, state.request))
        if state.draft.trace.logprob is None and not state.samples:
            if state.request.turn.sees_image and any(claim.from_memory for claim in state.claims):
                raise BackendError("Only a model that sees an image can check it. Use one, with max_samples above 0.")
            if any(claim.verification is None for claim in state.claims):
                raise BackendError(
                    "With no log-probabilities and no samples nothing can be checked. Raise max_samples."
                )
        return state

    def replay(self, request: Request, draft: Generation, samples: Sequence[Generation]) -> Verdict:
        """The verdict that these recorded samples lead to, each stopped where it would have stopped live."""
        return replay(self.check(request, draft), samples)

    def model_for(self, draft: Generation) -> tuple[RiskModel, Calibrated]:
        """The risk model for a draft, and what it was fitted on."""
        return self.calibration.model_for(draft) if self.calibration else (RiskModel(), Calibrated.NONE)

    def needs_check(self, turn: Turn) -> bool:
        """Whether the turn's reply might be withheld."""
        return routing.needs_check(turn, self.policy, self.triage)

    def classify(self, turn: Turn) -> Turn:
        """The turn as its reply is checked, if it is."""
        return routing.classify(turn, self.policy, self.triage)

    @property
    def identity(self) -> dict[str, str]:
        """What a calibration depends on, besides the model."""
        parts = {"judge": self.judge, "locator": self.locator, "triage": self.triage, "verifier": self.verifier.reader}
        names = {role: str(getattr(part, "name", type(part).__name__)) for role, part in parts.items()}
        return {**names, "scoring": str(SCORING_VERSION)}
