"""The pipeline on the stable prefix of a draft: what may be shown already, and whether the turn is lost."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile

from glibguard.claims.pieces import Piece
from glibguard.decision.actions import decide, still_answers
from glibguard.decision.reporting import claims_of, segments_of, verdict_of
from glibguard.engine.driver import Program
from glibguard.engine.request import Request
from glibguard.features.case import Case, ScoredClaim, ScoredSpan
from glibguard.generation import Generation
from glibguard.locators.base import Location
from glibguard.locators.heuristic import HeuristicLocator
from glibguard.pipeline import Checker
from glibguard.policy import GhostGuard
from glibguard.preview.stable import LETTER, answers_are_stable, stable_pieces
from glibguard.risk.model import Signals, SpanKind
from glibguard.verdict import Action, Segment, Verdict

#: The signals of prose that the model had no doubt of.
_SURE = Signals(SpanKind.PROSE, span_surprise=0.0, confirmed=1.0)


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
    # Nothing says where another locator will find the answer of the finished reply.
    heuristic = replace(checker, locator=HeuristicLocator())
    case = heuristic.open(request, draft, model)
    pieces = stable_pieces(case.parsed.reply) if case.parsed.answers and not case.parsed.answers_last else []
    case = heuristic.score(case, pieces) if pieces else case
    if not any(not (found.asserts_nothing or found.declines) for found in case.pieces.values()) or not case.claims:
        return Preview()
    claimed = {claim.piece for claim in case.claims}
    remarks = [piece for piece in case.pieces if piece not in claimed]
    is_stable = type(checker.locator) is HeuristicLocator and answers_are_stable(
        case.parsed, list(case.pieces), remarks
    )
    if case.answers and not is_stable:
        return Preview()
    case = yield from checker.sample(case)

    if decide(_with_sound_claim(case), policy).action is Action.ABSTAIN:
        return Preview(abstention=verdict_of(case, policy, calibrated, decide(case, policy), checker.verifier))
    if not _stays_served(case, policy):
        return Preview()
    same = list(_shown(case, policy))
    while same and same[-1].claim is None:
        same.pop()
    return Preview("".join(segment.text for segment in same), served=True)


def _stays_served(case: Case, policy: GhostGuard) -> bool:
    """Whether the reply answers already, and any later claim that fails can be trimmed out of it."""
    demands_support = policy.require_support and case.request.turn.context is not None
    return policy.can_trim and not demands_support and still_answers(case, decide(case, policy).actions)


def _with_sound_claim(case: Case) -> Case:
    """The case as it would be if the rest of the draft were beyond doubt."""
    end = len(case.draft.text)
    sound = ScoredClaim(Piece(end, end, ""), (ScoredSpan(Location(end, end, phrase=True), _SURE, answers=False),))
    return replace(case, claims=(*case.claims, sound))


def _shown(case: Case, policy: GhostGuard) -> Sequence[Segment]:
    """The reply's segments, up to the first that a later gap could take with it."""
    decision = decide(case, policy)
    claims = claims_of(case, policy, decision)
    segments, text = segments_of(case, policy, decision, claims), case.draft.text
    gaps = [claim.start for claim in claims if claim.action is Action.ABSTAIN]
    if not gaps:
        # The reasoning is served only if no claim is trimmed.
        return () if case.parsed.start else segments
    # From the first gap on, a heading or the like goes if it repeats a name that any claim loses.
    edges = [(case.parsed.start, case.parsed.start), *((claim.start, claim.end) for claim in claims)]
    between = ((end, start) for (_, end), (start, _) in pairwise(edges) if start >= gaps[0])
    limit = next((start for start, end in between if LETTER.search(text, start, end)), len(text))
    return list(takewhile(lambda segment: not segment.claim or segment.claim.end <= limit, segments))
