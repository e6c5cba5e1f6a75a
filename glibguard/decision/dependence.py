"""What must go with a claim that is withheld."""

from bisect import bisect
from collections.abc import Sequence

from glibguard.claims.citations import without_marks
from glibguard.claims.pieces import Role
from glibguard.features.state import CheckState, ScoredClaim
from glibguard.policy import GhostGuard
from glibguard.text.blocks import Place, split_blocks
from glibguard.text.questions import read_question
from glibguard.text.words import content_keys
from glibguard.verdict import Action

#: How many of the latest withheld lead-ins an item may stand under.
_NESTED_LEADS = 4


def with_dependants(state: CheckState, policy: GhostGuard, actions: Sequence[Action]) -> list[Action]:
    """Also withhold the items under a withheld lead-in, the rest of a fence, and what repeats a withheld fact."""
    fences = fences_of(state)
    holed = {_fence_at(fences, c) for c, action in zip(state.claims, actions, strict=True) if action is Action.ABSTAIN}
    given = _given(state)
    lost_leads: list[str] = []
    secret: set[str] = set()
    result = []
    for claim, action in zip(state.claims, actions, strict=True):
        keys, lead, fence = _keys(claim.piece.text), claim.piece.lead, _fence_at(fences, claim)
        orphaned = bool(lead) and any(text.endswith(lead) for text in lost_leads[-_NESTED_LEADS:])
        if action is Action.ABSTAIN:
            secret |= doubted_keys(state, claim, policy) - given
        elif orphaned or keys & secret or (fence and fence in holed):
            action = Action.ABSTAIN
        else:
            given |= keys
        lost_leads += [claim.piece.text] * (action is Action.ABSTAIN and claim.piece.role is Role.LEAD_IN)
        result.append(action)
    return result


def doubted_keys(state: CheckState, claim: ScoredClaim, policy: GhostGuard) -> frozenset[str]:
    """The words of a withheld claim's names and numbers, but for those that the generator was sure of."""
    facts = [span for span in claim.spans if not span.location.phrase]
    if claim.from_memory:
        facts = [span for span in facts if policy.action_at(state.span_risk(state.source(span))) is not Action.ANSWER]
    return frozenset().union(*(_keys(state.text_of(span)) for span in facts))


def broken_step(state: CheckState, actions: Sequence[Action]) -> int | None:
    """Where the first withheld claim starts on which all that follows depends: a step, or a piece of working."""
    calculation = read_question(state.request.turn.question).calculation
    for claim, action in zip(state.claims, actions, strict=True):
        if action is Action.ABSTAIN and (calculation or claim.shows_working or claim.piece.role is Role.STEP):
            return claim.piece.start
    return None


def fences_of(state: CheckState) -> list[Place]:
    """The inside of each fence in the draft. Code or JSON with a hole in it could be taken for whole."""
    at = state.parsed.start
    return sorted({(at + b.fence[0], at + b.fence[1]) for b in split_blocks(state.parsed.reply) if b.fence})


def _fence_at(fences: Sequence[Place], claim: ScoredClaim) -> Place | None:
    place = bisect(fences, claim.piece.start, key=lambda fence: fence[0]) - 1
    return fences[place] if place >= 0 and claim.piece.start < fences[place][1] else None


def _given(state: CheckState) -> set[str]:
    """The words of the question and the passages. A true claim may use them, whatever a false one did."""
    turn = state.request.turn
    return set().union(*(content_keys(text) for text in (turn.question, *(passage.text for passage in turn.sources))))


def _keys(text: str) -> frozenset[str]:
    return content_keys(without_marks(text))
