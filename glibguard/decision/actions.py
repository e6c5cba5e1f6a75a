"""From risks to what is done with each claim, and with the turn."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from glibguard.claims.pieces import Role
from glibguard.decision.dependence import broken_step, with_dependants
from glibguard.features.clustering import AGREES
from glibguard.features.spans import declines
from glibguard.features.state import Authority, CheckState, ScoredClaim
from glibguard.policy import GhostGuard
from glibguard.text.questions import Wants, read_question
from glibguard.text.structure import has_broken_call, is_cut_json
from glibguard.turn.conversation import Intent
from glibguard.turn.generation import FinishReason
from glibguard.verdict import Action, Basis, Cause


@dataclass(frozen=True)
class Decision:
    """The turn's action and its cause, and an action for each claim."""

    action: Action
    cause: Cause
    actions: tuple[Action, ...] = ()
    #: From this character of the draft on, nothing is served.
    stop: int | None = None


UNCHECKED = Decision(Action.ANSWER, Cause.NOTHING_TO_CHECK)


def unusable(state: CheckState, policy: GhostGuard) -> Decision | None:
    """The decision on a draft that is filtered, empty, or structured and broken. `None` for any other."""
    if state.draft.finish_reason is FinishReason.CONTENT_FILTER:
        return Decision(Action.ABSTAIN, Cause.FILTERED)
    action, reply = Action.ABSTAIN if policy.can_withhold else Action.FLAG, state.parsed.reply
    limited = state.draft.finish_reason is FinishReason.LENGTH
    if has_broken_call(reply, state.request.decoding.tools) or (limited and is_cut_json(reply)):
        return Decision(action, Cause.CUT if limited else Cause.MALFORMED_CALL)
    if not state.parsed.answers:
        return Decision(action, Cause.CUT) if state.parsed.cut else Decision(Action.ABSTAIN, Cause.EMPTY)
    return None


def decide(state: CheckState, policy: GhostGuard) -> Decision:
    """The action follows the riskiest claim. Claims that are too risky are trimmed, if the rest still answers."""
    claims, turn = state.claims, state.request.turn
    if not claims:
        return (
            Decision(Action.ABSTAIN, Cause.DOES_NOT_KNOW) if declines(state) and turn.intent.has_answer else UNCHECKED
        )
    actions = [policy.action_at(state.risk(claim)) for claim in claims]
    if policy.require_support and any(_lacks_support(state, *pair) for pair in zip(claims, actions, strict=True)):
        return Decision(Action.ABSTAIN, Cause.UNSUPPORTED, tuple(actions))
    if policy.abstain_on_asides and policy.abstain_above is None:
        pairs = zip(claims, actions, strict=True)
        actions = [Action.ABSTAIN if action is Action.FLAG and not c.answers else action for c, action in pairs]
    cut = state.parsed.cut and turn.intent.has_answer
    cause = Cause.CUT if cut else _cause(state, policy)
    if Action.ABSTAIN not in actions:
        return Decision(policy.doubtful if Action.FLAG in actions or cut else Action.ANSWER, cause, tuple(actions))

    actions = with_dependants(state, policy, actions)
    stop = broken_step(state, actions)
    if stop is not None:
        actions = [Action.ABSTAIN if c.piece.start >= stop else a for c, a in zip(claims, actions, strict=True)]
    if policy.can_trim and state.request.trims and still_answers(state, actions):
        return Decision(Action.FLAG, Cause.TRIMMED, tuple(actions), stop)
    return Decision(Action.ABSTAIN, cause, tuple(actions))


def basis_of(state: CheckState, claim: ScoredClaim, action: Action) -> Basis:
    """What a claim's risk rests on. Only one that is served without a mark is ever called supported."""
    if claim.verification is None:
        return Basis.MEMORY
    borne_out = _is_borne_out(state, claim, action)
    if borne_out and claim.authority in (Authority.FULL, Authority.OPEN):
        return Basis.SUPPORTED
    if claim.miscalculated or state.refutation(claim) > max(state.evidence_risk(claim), 0.5) / 2:
        return Basis.MEMORY if claim.from_memory and action is Action.ANSWER else Basis.CONTRADICTED
    return Basis.MEMORY if claim.from_memory else Basis.UNSUPPORTED


def _is_borne_out(state: CheckState, claim: ScoredClaim, action: Action) -> bool:
    return action is Action.ANSWER and state.evidence_risk(claim) <= 0.5 and claim.authority is not Authority.UNMARKED


def _lacks_support(state: CheckState, claim: ScoredClaim, action: Action) -> bool:
    """A tool's arguments may come from the user, and need no passage."""
    needs_it = claim.verification is not None and claim.piece.role is not Role.ARGUMENT
    return needs_it and not _is_borne_out(state, claim, action)


def still_answers(state: CheckState, actions: Sequence[Action]) -> bool:
    """Whether the claims that are not withheld make a reply to the question."""
    served = [claim for claim, action in zip(state.claims, actions, strict=True) if action is not Action.ABSTAIN]
    roles = [claim.piece.role for claim in state.claims]
    only_frames = all(claim.piece.role in (Role.LEAD_IN, Role.HEADING) for claim in served)
    if Role.ARGUMENT in roles or roles[0] is Role.JSON or only_frames:
        return False
    first, turn = state.claims[0], state.request.turn
    ask = read_question(turn.question)
    pointed = ask.polar or ask.calculation or turn.choices or set(ask.wants) - {Wants.PHRASE}
    if state.answers and (pointed or first.from_memory):
        return any(span.answers and not span.location.vague for claim in served for span in claim.spans)
    # From memory, what follows an opening that has the subject wrong is about the wrong thing.
    independent = not first.from_memory or turn.intent in (Intent.WRITE, Intent.CHAT)
    return independent or first.piece.role is not Role.SENTENCE or served[0] is first


def _cause(state: CheckState, policy: GhostGuard) -> Cause:
    claim = max(state.claims, key=state.risk)
    action, span = policy.action_at(state.risk(claim)), state.riskiest(claim)
    bases = {
        basis_of(state, c, policy.action_at(state.risk(c)))
        for c in (state.claims if action is Action.ANSWER else [claim])
    }
    if claim.miscalculated and state.entropy_risk is None and action is not Action.ANSWER:
        return Cause.MISCALCULATED
    if bases == {Basis.SUPPORTED}:
        return Cause.SUPPORTED
    blind = not span.signals.has_logprobs and not span.drawn
    if not bases.isdisjoint((Basis.CONTRADICTED, Basis.UNSUPPORTED)) or blind:
        return Cause.UNSUPPORTED
    clusters = [cluster for cluster in (span.posterior.clusters if span.posterior else ()) if cluster.count]
    agreed = fmean([c.served for c in clusters], [c.count for c in clusters]) > AGREES if clusters else None
    if action is Action.ANSWER:
        return Cause.SAMPLES_AGREE if agreed or not span.signals.has_logprobs else Cause.LOW_ENERGY
    if span.location.vague:
        return Cause.NO_ANSWER
    if state.answers and all(policy.action_at(state.span_risk(answer)) is Action.ANSWER for answer in state.answers):
        return Cause.DOUBTFUL_ASIDE
    return Cause.SAMPLES_DISAGREE if agreed is False else Cause.HIGH_ENERGY
