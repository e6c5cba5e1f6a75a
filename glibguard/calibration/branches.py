"""Samples at a draft's facts, drawn once for whatever thresholds and weights they are later replayed under."""

from dataclasses import replace
from functools import partial

from glibguard.claims.pieces import split_pieces
from glibguard.engine.driver import Program
from glibguard.engine.memo import SampleMemo
from glibguard.engine.request import Request
from glibguard.engine.sampling import Branches
from glibguard.features.case import Case
from glibguard.features.facts import weigh_facts
from glibguard.generation import Generation
from glibguard.grading.examples import Example
from glibguard.pipeline import Checker
from glibguard.risk.model import RiskModel
from glibguard.transcript import Draws


def weigh_every_fact(checker: Checker, case: Case) -> Program[Case]:
    """Sample each fact as the live guard does when it is in doubt."""
    doubting = replace(checker.policy, sample_above=0.0, flag_above=None, abstain_above=1.0)
    return weigh_facts(case, doubting, partial(checker.verifier.compare, case.request))


def draw_branches(checker: Checker, example: Example, request: Request, draft: Generation) -> Program[Draws]:
    """The branches at every fact of the draft, if the policy and the back end have any use for them."""
    written, memo = example.as_written(request, draft), SampleMemo()
    # A fork is placed by tokens, and a recorded turn's text may be cut into others when it is read again.
    same_tokens = list(filter(None, written[1].trace.tokens)) == list(filter(None, draft.trace.tokens))
    usable = same_tokens and draft.trace.logprob is not None and request.turn.may_rest_on_memory
    if usable and checker.policy.branch and not checker.policy.compares_whole_replies:
        case = checker.open(*written, RiskModel())
        case = checker.score(case, split_pieces(case.parsed.reply)) if case.parsed.answers else case
        if isinstance(wanted := next(weigh_every_fact(checker, case), None), Branches):
            yield from memo.draw(wanted)
    return memo.draws
