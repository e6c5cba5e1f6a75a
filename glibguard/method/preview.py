"""The method on the settled part of an unfinished draft: what may be shown already, and whether the turn is lost."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import pairwise, takewhile

from glibguard.engine.driver import Program
from glibguard.engine.request import Request
from glibguard.generation import Generation
from glibguard.locators.heuristic import HeuristicLocator
from glibguard.method.case import Case, OpenClaim, OpenSpan
from glibguard.method.checker import Checker
from glibguard.method.decision import Decision, decide, still_answers
from glibguard.method.protocols import Policy
from glibguard.method.replies import ParsedReply
from glibguard.method.reporting import verdict_of
from glibguard.method.risk import RiskModel
from glibguard.method.settling import LETTER, answers_settled, settled_statements
from glibguard.text.discourse import is_refusal
from glibguard.text.statements import Statement
from glibguard.verdict import Action, Calibrated, Cause, Segment, Verdict


@dataclass(frozen=True)
class Preview:
    """What is certain of a turn, however its draft goes on."""

    #: The start of the verdict's text.
    text: str = ""
    #: It will not be an abstention.
    served: bool = False
    #: The verdict, if it will be one.
    abstention: Verdict | None = None


@dataclass(frozen=True)
class _PartialReply(ParsedReply):
    """A reply that has only these statements."""

    settled: list[Statement] = field(default_factory=list)

    @property
    def statements(self) -> list[Statement]:
        return self.settled


def preview(checker: Checker, request: Request, draft: Generation) -> Program[Preview]:
    """Examine the settled statements of `draft`, exactly as they will be examined once it is finished.

    It may ask for the same samples twice, so run it through a `SampleMemo`.
    """
    policy = checker.policy
    model, calibrated = checker.calibration.model_for(draft) if checker.calibration else (RiskModel(), Calibrated.NONE)
    # Nothing says where another locator will find the answer of the finished reply.
    case = replace(checker, locator=HeuristicLocator()).open(request, draft, model)
    parsed = case.parsed
    statements = settled_statements(parsed) if parsed.answers and not parsed.answers_last else []
    if all(is_refusal(statement.text) for statement in statements):
        return Preview()
    if parsed.refuses:
        refusal = verdict_of(case, policy, calibrated, Decision(Action.ABSTAIN, Cause.DOES_NOT_KNOW))
        return Preview(abstention=refusal if policy.can_withhold else None)

    case.parsed = _PartialReply(**{f.name: getattr(parsed, f.name) for f in fields(parsed)}, settled=statements)
    if type(checker.locator) is not HeuristicLocator or not answers_settled(parsed, statements):
        checker.score(case)
        if case.answers:
            return Preview()
    yield from checker.examine(case)
    if not case.claims:
        return Preview()

    if decide(_with_sound_claim(case), policy).action is Action.ABSTAIN:
        return Preview(abstention=verdict_of(case, policy, calibrated, decide(case, policy)))
    if not _stays_served(case, policy):
        return Preview()
    same = list(_shown(case, policy))
    while same and same[-1].claim is None:
        same.pop()
    return Preview("".join(segment.text for segment in same), served=True)


def _stays_served(case: Case, policy: Policy) -> bool:
    """Whether the reply answers already, and any later claim that fails can be trimmed out of it."""
    demands_support = policy.require_support and case.request.turn.context is not None
    return policy.can_trim and not demands_support and still_answers(case, decide(case, policy).actions)


def _with_sound_claim(case: Case) -> Case:
    """The case as it would be if the rest of the draft were beyond doubt."""
    end, last = len(case.draft.text), case.spans[-1]
    sound = OpenSpan(last.location, last.signals, answers=False)
    return replace(case, claims=[*case.claims, OpenClaim(Statement(end, end, ""), [sound])])


def _shown(case: Case, policy: Policy) -> Sequence[Segment]:
    """The reply's pieces, up to the first that a later gap could take with it."""
    verdict = verdict_of(case, policy, Calibrated.NONE, decide(case, policy))
    text, gaps = verdict.draft, [claim.start for claim in verdict.claims if claim.action is Action.ABSTAIN]
    if not gaps:
        # The reasoning is served only if no claim is trimmed.
        return () if case.parsed.start else verdict.segments
    # From the first gap on, a heading or the like goes if it repeats a name that any claim loses.
    edges = [(case.parsed.start, case.parsed.start), *((claim.start, claim.end) for claim in verdict.claims)]
    between = ((end, start) for (_, end), (start, _) in pairwise(edges) if start >= gaps[0])
    limit = next((start for start, end in between if LETTER.search(text, start, end)), len(text))
    return list(takewhile(lambda segment: not segment.claim or segment.claim.end <= limit, verdict.segments))
