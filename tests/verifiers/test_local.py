"""The local verifier on its real checkpoints, and with a classifier of the user's."""

import math

import pytest
from scripted import Credulous

from glibguard import GhostGuard, InputError, JudgeError, Verifier
from glibguard.verifiers.checkpoints import ENGLISH

POLICY = [
    {"id": "returns.md", "text": "# Returns\n\nSpeakers may be returned within 30 days. Earbuds cannot be\nreturned."},
    {"id": "shipping.md", "text": "Shipping costs $6. We ship to Canada only. Parcels may weigh up to 40 kg."},
]


@pytest.fixture(scope="module")
def verifier():
    return Verifier()


def test_facts_are_joined_across_passages_far_longer_than_the_window(verifier):
    filler = [f"Room {n} has a desk and looks out on the yard." for n in range(3000)]
    context = ["Ada Lind founded Norvik.", " ".join(filler), "Norvik builds ferries."]
    (claim,) = verifier.check("Who founded it?", "Ada Lind founded Norvik, which builds ferries.", context).claims
    assert (claim.basis, sorted(e.passage for e in claim.evidence)) == ("supported", [0, 2])


def test_a_tools_result_is_evidence(verifier):
    call = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": '{"item": "bolts"}'}}
    messages = [
        {"role": "user", "content": "How many bolts are left?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": '{"in_stock": 37}'},
    ]
    right, wrong = (verifier.check(messages, f"There are {n} bolts in stock.") for n in (37, 73))
    assert (right.claims[0].evidence[0].passage, wrong.action) == ("c1", "abstain")


def test_a_pair_classifier_by_name():
    named = Verifier(ENGLISH.base.name)
    verdicts = [named.check("Where do you ship?", f"We ship to {place}.", POLICY) for place in ("Canada", "Peru")]
    assert [verdict.action for verdict in verdicts] == ["answer", "abstain"]


@pytest.mark.parametrize(
    "scores", [lambda pairs: [(math.nan, 0.5)] * len(pairs), lambda pairs: [0.9] * len(pairs), lambda p: {}[p[0]]]
)
def test_a_classifier_that_fails_raises_and_quotes_nothing(scores):
    class Broken:
        probabilities = staticmethod(scores)

    with pytest.raises(JudgeError, match="verifier") as caught:
        Verifier(Broken()).check("Who?", "Zorblax ships it.", POLICY)
    assert "Zorblax" not in str(caught.value)


def test_no_evidence_is_refused_and_no_passages_support_nothing(verifier):
    with pytest.raises(InputError, match="context="):
        verifier.check("Who?", "Ann.")
    assert verifier.check("Who?", "Ann.", []).action == "abstain"
    assert Verifier(policy=GhostGuard(abstain_above=None)).check("Who?", "Ann.", []).action == "flag"


def test_an_address_that_the_passages_lack_is_withheld_whatever_the_classifier_says():
    verdict = Verifier(Credulous()).check("Where do I write?", "Write to help@ferry.org.", POLICY)
    assert (verdict.action, "help@ferry.org" in verdict.claims[0].reason) == ("abstain", True)


def test_the_system_prompt_is_support_and_is_never_shown(verifier):
    messages = [{"role": "system", "content": "We close at 6 pm. Zorblax."}, {"role": "user", "content": "Until when?"}]
    served, withheld = (verifier.check(messages, f"We close at {hour} pm.", POLICY) for hour in (6, 11))
    assert served.claims[0].risk < withheld.claims[0].risk
    assert all(e.passage != "system" for v in (served, withheld) for e in (*v.claims[0].evidence, *v.closest))
