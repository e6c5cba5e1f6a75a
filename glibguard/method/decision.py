"""From weighed claims to what is done with each, and with the turn."""

from dataclasses import dataclass
from statistics import fmean

from glibguard.conversation import Intent
from glibguard.method.case import Case, OpenClaim
from glibguard.method.clustering import AGREES
from glibguard.method.protocols import Policy
from glibguard.text.questions import Wants, read_question
from glibguard.text.statements import Role
from glibguard.verdict import Action, Cause


@dataclass(frozen=True)
class Decision:
    """The turn's action and its cause, and an action for each claim."""

    action: Action
    cause: Cause
    actions: tuple[Action, ...] = ()
    #: From this character of the draft on, nothing is served.
    stop: int | None = None


def decide(case: Case, policy: Policy) -> Decision:
    """The action follows the riskiest claim. Claims that are too risky are trimmed, if the rest still answers."""
    claims, riskiest = case.claims, max(case.claims, key=lambda claim: claim.risk)
    actions = tuple(policy.action_at(claim.risk) for claim in claims)
    if policy.require_support and any(claim.lacks_support for claim in claims):
        return Decision(Action.ABSTAIN, Cause.UNSUPPORTED, actions)
    if policy.abstain_on_asides and policy.abstain_above is None:
        actions = tuple(
            Action.ABSTAIN if action is Action.FLAG and not claim.answers else action
            for claim, action in zip(claims, actions, strict=True)
        )
    cause = Cause.CUT if case.parsed.cut else _cause(case, riskiest, policy.action_at(riskiest.risk), policy)
    if Action.ABSTAIN not in actions:
        doubtful = Action.FLAG in actions or case.parsed.cut
        return Decision(policy.doubtful if doubtful else Action.ANSWER, cause, actions)

    stop = _broken_step(case, actions)
    if stop is not None:
        actions = tuple(
            Action.ABSTAIN if c.statement.start >= stop else a for c, a in zip(claims, actions, strict=True)
        )
    if policy.can_trim and case.request.trims and still_answers(case, actions):
        return Decision(Action.FLAG, Cause.TRIMMED, actions, stop)
    return Decision(Action.ABSTAIN, cause, actions)


def _broken_step(case: Case, actions: tuple[Action, ...]) -> int | None:
    """Where the first withheld claim starts on which what follows depends: a step, or a piece of working."""
    calculation = read_question(case.request.turn.question).calculation
    for claim, action in zip(case.claims, actions, strict=True):
        if action is Action.ABSTAIN and (calculation or claim.shows_working or claim.statement.role is Role.STEP):
            return claim.statement.start
    return None


def still_answers(case: Case, actions: tuple[Action, ...]) -> bool:
    """Whether the claims that are not withheld make a reply to the question."""
    served = [claim for claim, action in zip(case.claims, actions, strict=True) if action is not Action.ABSTAIN]
    roles = [claim.statement.role for claim in case.claims]
    if Role.ARGUMENT in roles or roles[0] is Role.JSON or all(c.statement.role is Role.LEAD_IN for c in served):
        return False
    first, turn = case.claims[0], case.request.turn
    ask = read_question(turn.question)
    pointed = ask.polar or ask.calculation or turn.choices or set(ask.wants) - {Wants.PHRASE}
    if case.answers and (pointed or first.finding is None):
        return any(span.answers and not span.location.vague for claim in served for span in claim.spans)
    # From memory, what follows an opening that has the subject wrong is about the wrong thing.
    independent = first.finding is not None or turn.intent is Intent.WRITE
    return independent or first.statement.role is not Role.SENTENCE or served[0] is first


def _cause(case: Case, claim: OpenClaim, action: Action, policy: Policy) -> Cause:
    span = claim.riskiest
    clusters = [cluster for cluster in (span.posterior.clusters if span.posterior else ()) if cluster.count]
    agreed = fmean([c.served for c in clusters], [c.count for c in clusters]) > AGREES if clusters else None
    if action is Action.ANSWER:
        if claim.finding is not None:
            return Cause.SUPPORTED
        return Cause.SAMPLES_AGREE if agreed else Cause.LOW_ENERGY
    if claim.miscalculated:
        return Cause.MISCALCULATED
    if claim.finding is not None and policy.action_at(claim.evidence_risk) is not Action.ANSWER:
        return Cause.UNSUPPORTED
    if span.location.vague:
        return Cause.NO_ANSWER
    if case.answers and all(policy.action_at(answer.risk) is Action.ANSWER for answer in case.answers):
        return Cause.DOUBTFUL_ASIDE
    return Cause.SAMPLES_DISAGREE if agreed is False else Cause.HIGH_ENERGY
