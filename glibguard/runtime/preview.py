"""The pipeline on the stable prefix of a draft: what may be shown already, and whether the turn is lost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

from glibguard.claims.pieces import Piece
from glibguard.decision.actions import decide, still_answers
from glibguard.decision.reporting import claims_of, segments_of, verdict_of
from glibguard.features.state import CheckState, ScoredClaim, ScoredSpan
from glibguard.locators.base import Location
from glibguard.locators.heuristic import HeuristicLocator
from glibguard.pipeline import Checker
from glibguard.policy import GhostGuard
from glibguard.risk.model import Signals, SpanKind
from glibguard.runtime.stable_prefix import answers_are_stable, stable_pieces
from glibguard.text.languages import has_letter
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sampling import Program
from glibguard.verdict import Action, Segment, Verdict

#: The signals of prose that the model had no doubt of.
_SURE = Signals(SpanKind.PROSE, span_surprisal=0.0, confirmed=1.0)


@dataclass(frozen=True)
class Preview:
    """What is certain of a turn, however its draft goes on."""

    #: The start of the verdict's text.
    text: str = ""
    #: It will not be an abstention.
    served: bool = False
    #: The verdict, if it will be one.
    abstention: Verdict | None = None


def preview(checker: Checker, request: Request, draft: Generation) -> Program[Preview]:
    """Examine the stable pieces of `draft`, exactly as they will be examined once it is finished.

    It may ask for the same samples twice, so run it through a `SampleMemo`.
    """
    policy, (model, calibrated) = checker.policy, checker.model_for(draft)
    # Only the heuristic locator can be run on a part of a reply. With any other, answers wait for the end.
    heuristic = replace(checker, locator=HeuristicLocator())
    state = heuristic.open(request, draft, model)
    pieces = stable_pieces(state.parsed.reply) if state.parsed.answers and not state.parsed.answers_last else []
    state = heuristic.score(state, pieces) if pieces else state
    if not any(not (found.asserts_nothing or found.declines) for found in state.pieces.values()) or not state.claims:
        return Preview()
    claimed = {claim.piece for claim in state.claims}
    remarks = [piece for piece in state.pieces if piece not in claimed]
    is_stable = type(checker.locator) is HeuristicLocator and answers_are_stable(
        state.parsed, list(state.pieces), remarks
    )
    if state.answers and not is_stable:
        return Preview()
    state = yield from checker.sample(state)

    if decide(_with_sound_claim(state), policy).action is Action.ABSTAIN:
        return Preview(abstention=verdict_of(state, policy, calibrated, decide(state, policy), checker.verifier))
    if not _stays_served(state, policy):
        return Preview()
    same = list(_shown(state, policy))
    while same and same[-1].claim is None:
        same.pop()
    return Preview("".join(segment.text for segment in same), served=True)


def _stays_served(state: CheckState, policy: GhostGuard) -> bool:
    """Whether the reply answers already, and any later claim that fails can be trimmed out of it."""
    demands_support = policy.require_support and state.request.turn.context is not None
    return policy.can_trim and not demands_support and still_answers(state, decide(state, policy).actions)


def _with_sound_claim(state: CheckState) -> CheckState:
    """The state as it would be if the rest of the draft were beyond doubt."""
    end = len(state.draft.text)
    sound = ScoredClaim(Piece(end, end, ""), (ScoredSpan(Location(end, end, phrase=True), _SURE, answers=False),))
    return replace(state, claims=(*state.claims, sound))


def _shown(state: CheckState, policy: GhostGuard) -> Sequence[Segment]:
    """The reply's segments, up to the first that could still be trimmed along with a later claim."""
    decision = decide(state, policy)
    claims = claims_of(state, policy, decision)
    segments, text = segments_of(state, policy, decision, claims), state.draft.text
    gaps = [claim.start for claim in claims if claim.action is Action.ABSTAIN]
    if not gaps:
        # The reasoning is served only if no claim is trimmed.
        return () if state.parsed.start else segments
    # After the first gap, text between claims, such as a heading, is trimmed if it repeats a later withheld name.
    edges = [(state.parsed.start, state.parsed.start), *((claim.start, claim.end) for claim in claims)]
    between = ((end, start) for (_, end), (start, _) in pairwise(edges) if start >= gaps[0])
    limit = next((start for start, end in between if has_letter(text[start:end])), len(text))
    return list(takewhile(lambda segment: not segment.claim or segment.claim.end <= limit, segments))
