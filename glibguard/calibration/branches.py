"""Samples at a draft's facts, drawn once for whatever thresholds and weights they are later replayed under."""

from dataclasses import replace
from functools import partial

from glibguard.claims.pieces import split_pieces
from glibguard.features.facts import weigh_facts
from glibguard.features.state import CheckState
from glibguard.grading.examples import Example
from glibguard.pipeline import Checker
from glibguard.risk.model import RiskModel
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sample_memo import SampleMemo
from glibguard.turn.sampling import Branches, Program
from glibguard.turn.transcript import Draws


def weigh_every_fact(checker: Checker, state: CheckState) -> Program[CheckState]:
    """Sample each fact as the live guard does when it is in doubt."""
    sample_all = replace(checker.policy, sample_above=0.0, flag_above=None, abstain_above=1.0)
    return weigh_facts(state, sample_all, partial(checker.verifier.compare, state.request))


def draw_branches(checker: Checker, example: Example, request: Request, draft: Generation) -> Program[Draws]:
    """The branches at every fact of the draft, if the policy and the back end have any use for them."""
    written, memo = example.as_written(request, draft), SampleMemo()
    # A fork is placed by tokens, and a recorded turn's text may be cut into others when it is read again.
    same_tokens = list(filter(None, written[1].trace.tokens)) == list(filter(None, draft.trace.tokens))
    usable = same_tokens and draft.trace.logprob is not None and request.turn.may_rest_on_memory
    if usable and checker.policy.branch and not checker.policy.compares_whole_replies:
        state = checker.open(*written, RiskModel())
        state = checker.score(state, split_pieces(state.parsed.reply)) if state.parsed.answers else state
        if isinstance(wanted := next(weigh_every_fact(checker, state), None), Branches):
            yield from memo.draw(wanted)
    return memo.draws
