"""What holds of every turn, under every policy."""

import json
import re
from collections import Counter

from drafts import POLICIES, TURNS, seeded
from hypothesis import given
from hypothesis import strategies as st

NAMES = re.compile(r"Zorblax|Quill|Oslo|Bergen|Narvik|Selma|1912")
THRESHOLDS = st.lists(st.integers(1, 19).map(lambda step: step / 20), min_size=4, max_size=4)


def served(verdict, *actions):
    return {s.claim.start for s in verdict.segments if s.claim and s.claim.action in actions}


def test_no_withheld_name_or_number_survives_elsewhere():
    seen = Counter()

    @seeded(250)
    @given(TURNS, st.sampled_from(POLICIES))
    def holds(turn, policy):
        verdict = turn.verdict(**policy)
        if verdict.action == "abstain":
            shown = json.dumps(verdict.to_dict() | {"turn_id": "", "risk": None}) + verdict._repr_html_()
            assert not NAMES.search(shown)
        if verdict.cause != "trimmed":
            return
        lost = [claim for claim in verdict.claims if claim.action == "abstain"]
        # What stands before the first gap has been judged on its own account, and may have been streamed.
        before, _, after = verdict.text.partition("[withheld]")
        for span in verdict.spans:
            claim = next((claim for claim in lost if claim.start <= span.start < claim.end), None)
            if claim and span.risk > 0.6 and len(span.text.split()) <= 2:
                for name in set(NAMES.findall(span.text)):
                    earlier = [s.text for s in verdict.segments if s.claim and s.claim.start < claim.start]
                    if name not in before + "".join(earlier):
                        assert name not in after
                        seen["repeated"] += turn.reply.count(name) > 1

    holds()
    assert seen["repeated"] >= 10


@seeded(100)
@given(
    TURNS, THRESHOLDS, st.sampled_from([{"flag_above": None}, {"abstain_on_asides": True}, {"require_support": True}])
)
def test_the_same_features_give_the_same_risk_under_every_policy(turn, thresholds, setting):
    flag, abstain = sorted(thresholds[:2])
    # Thresholds decide which samples are drawn, so the features are the same only where none are.
    if turn.has_logprobs or turn.context:
        policies = ({}, {"flag_above": flag, "abstain_above": abstain}, setting)
        default, *others = (turn.verdict(max_samples=0, **policy) for policy in policies)
        for other in others:
            assert [(c.start, c.risk) for c in other.claims] == [(c.start, c.risk) for c in default.claims]
            assert other.risk == default.risk


@seeded(40)
@given(TURNS, THRESHOLDS)
def test_the_same_samples_give_an_answer_the_same_risk_under_every_policy(turn, thresholds):
    flag, abstain = sorted(thresholds[:2])
    default, other = (
        {span.start: span.risk for span in turn.verdict(min_samples=3, max_samples=3, **policy).spans if not span.aside}
        for policy in ({}, {"flag_above": flag, "abstain_above": abstain})
    )
    assert other == default


@seeded(250)
@given(TURNS, THRESHOLDS, st.sampled_from([{}, {}, {"branch": False}, {"require_support": True}, {"flag_above": None}]))
def test_lowering_a_threshold_never_serves_more(turn, thresholds, setting):
    lowest, *middle, highest = sorted(thresholds)
    strict_abstain, lax_flag = middle if thresholds[0] < thresholds[1] else middle[::-1]
    strict = turn.verdict(**{"flag_above": lowest, "abstain_above": strict_abstain, **setting})
    lax = turn.verdict(**{"flag_above": lax_flag, "abstain_above": highest, **setting})
    assert served(strict, "answer", "flag") <= served(lax, "answer", "flag")
    assert served(strict, "answer") <= served(lax, "answer")
    assert strict.action != "answer" or lax.action == "answer"


@seeded(100)
@given(TURNS, st.sampled_from(POLICIES))
def test_a_claims_basis_agrees_with_its_action_and_its_evidence_is_the_passages_own(turn, policy):
    verdict = turn.verdict(**policy)
    assert "".join(segment.text for segment in verdict.segments) == verdict.text
    for claim in verdict.claims:
        assert claim.text == verdict.draft[claim.start : claim.end]
        assert (claim.basis == "memory") == (turn.context is None)
        assert claim.basis == "memory" or (claim.basis == "supported") == (claim.action == "answer")
        assert bool(claim.reason) == (claim.action != "answer")
        assert all(turn.context[e.passage][e.start : e.end] == e.text for e in claim.evidence)
