"""The Verifier on its real checkpoints."""

import json
import math

import pytest
from scripted import Credulous, scripted_guard

from glibguard import GhostGuard, InputError, JudgeError, Verifier
from glibguard.verifier import CONTRADICTION_CHECKPOINT

POLICY = [
    {"id": "returns.md", "text": "# Returns\n\nSpeakers may be returned within 30 days. Earbuds cannot be\nreturned."},
    {"id": "shipping.md", "text": "Shipping costs $6. We ship to Canada only. Parcels may weigh up to 40 kg."},
]
TABLE = "| Ferry | Passengers | Built |\n|---|---|---|\n| Norvik | 240 | 1998 |\n| Selma | 410 | 2005 |"
RECORD = json.dumps({"name": "Cafe Ada", "city": "Bergen", "outdoorSeating": False, "freeWifi": None, "takeOut": True})


@pytest.fixture(scope="module")
def verifier():
    return Verifier()


@pytest.mark.parametrize(
    ("question", "context", "right", "wrong"),
    [
        ("Can I return my earbuds?", POLICY, "No, earbuds can't be sent back.", "Yes, you can return them."),
        ("Can I return my earbuds?", POLICY, "No.", "Yes."),
        ("When will it reach Peru?", POLICY, "We only ship to Canada.", "It will reach Peru in a week."),
        ("How heavy may a parcel be?", POLICY, "Up to 40 kilograms.", "Up to 40 pounds."),
        ("What does shipping cost?", POLICY, "It costs six dollars [2].", "It costs €6 [2]."),
        ("How big is the Selma?", TABLE, "The Selma carries 410 passengers.", "The Selma carries 240 passengers."),
        ("How big is the Selma?", "Ferry,Seats\nNorvik,240\nSelma,410", "It has 410 seats.", "It has 510 seats."),
        ("Describe it.", RECORD, "Cafe Ada offers take-out.", "Cafe Ada offers outdoor seating."),
        ("Describe it.", RECORD, "Cafe Ada has no outdoor seating.", "Cafe Ada has no free wifi."),
        ("图书馆在哪里？", "图书馆在南京。", "它在南京。", "它在北京。"),
        (
            "いつ開館しましたか？",
            "市立図書館は1984年に開館しました。",
            "1984年に開館しました。",
            "1991年に開館しました。",
        ),
    ],
)
def test_a_right_reply_is_answered_and_a_wrong_one_is_not(verifier, question, context, right, wrong):
    served, caught = (verifier.check(question, answer, context) for answer in (right, wrong))
    assert (served.action, served.cause, served.text) == ("answer", "supported", right)
    assert caught.action != "answer"
    assert caught.claims[0].basis in ("contradicted", "unsupported")


def test_what_is_contradicted_is_told_from_what_is_not_said_and_each_is_cited(verifier):
    reply = "Shipping is $6. Earbuds can be returned. Gift wrap is $3."
    claims = verifier.check("Tell me about your terms.", reply, POLICY).claims
    assert [claim.basis for claim in claims[:2]] == ["supported", "contradicted"]
    assert claims[2].action == "abstain"
    texts = {passage["id"]: passage["text"] for passage in POLICY}
    cited = [texts[e.passage][e.start : e.end] for e in (claim.evidence[0] for claim in claims[:2])]
    assert cited == ["Shipping costs $6.", "Earbuds cannot be\nreturned."]


def test_facts_are_joined_across_passages_far_longer_than_the_window(verifier):
    filler = [f"Room {n} has a desk and looks out on the yard." for n in range(3000)]
    context = ["Ada Lind founded Norvik.", " ".join(filler), "Norvik builds ferries."]
    (claim,) = verifier.check("Who founded it?", "Ada Lind founded Norvik, which builds ferries.", context).claims
    assert (claim.basis, sorted(e.passage for e in claim.evidence)) == ("supported", [0, 2])


def test_a_result_that_the_reply_works_out_may_be_used_later(verifier):
    right, wrong = (
        verifier.check("What do 12 parcels cost?", f"12 x $6 = $72\n\nSo they cost ${total}.", POLICY)
        for total in (72, 82)
    )
    assert (right.claims[0].basis, right.withholds, wrong.claims[1].action) == ("supported", False, "abstain")


def test_a_tools_result_is_evidence(verifier):
    call = {"id": "c1", "type": "function", "function": {"name": "stock", "arguments": '{"item": "bolts"}'}}
    messages = [
        {"role": "user", "content": "How many bolts are left?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": '{"in_stock": 37}'},
    ]
    right, wrong = (verifier.check(messages, f"There are {n} bolts in stock.") for n in (37, 73))
    assert (right.action, right.claims[0].evidence[0].passage, wrong.action) == ("answer", "c1", "abstain")


def test_the_users_own_word_supports_nothing(verifier):
    question = "I know that I get a student discount. Do I?"
    assert verifier.check(question, "You get a student discount.", POLICY).action != "answer"


def test_a_three_label_checkpoint_by_name():
    named = Verifier(CONTRADICTION_CHECKPOINT)
    verdicts = [named.check("Where do you ship?", f"We ship to {place}.", POLICY) for place in ("Canada", "Peru")]
    assert [verdict.action for verdict in verdicts] == ["answer", "abstain"]


def test_the_generator_is_asked_only_about_open_claims_and_moves_their_risk():
    class Unsure:
        def probabilities(self, pairs):
            return [(0.9, 0.1)] * len(pairs)

    def checked(chance):
        verifier = Verifier(Unsure(), ask_generator=True)
        guard = scripted_guard("Shipping costs $6. Parcels go by sea.", verifier=verifier, polls=lambda *_: chance)
        return guard.ask("Tell me about it.", context=POLICY, whole_draft=True).claims[1].risk, guard.backend.asked

    (doubted, (poll,)), (trusted, _) = checked(0.001), checked(0.999)
    assert doubted > trusted + 0.1
    assert ["by sea" in question for question in poll.questions] == [True]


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


CONTACT = {
    "id": "https://docs.ferry.org/help",
    "text": 'To cancel, write to selfhelp@ferry.org. {"form":"https://www.ferry.org/forms/cancel","free":true}',
}


@pytest.mark.parametrize(
    ("address", "given"),
    [
        ("[SelfHelp@ferry.org](mailto:selfhelp@ferry.org)", True),
        ("**ferry.org/forms/cancel/**", True),
        ("http://ferry.org", True),
        ("<https://docs.ferry.org/help>", True),
        ("me@home.net", True),
        ("help@ferry.org", False),
        ("[the form](https://ferry.org/forms/cancel-now)", False),
        ("`www.ferry.com`", False),
        ("ferry.co.uk", False),
    ],
)
def test_an_address_that_the_passages_lack_is_withheld_whatever_the_classifier_says(address, given):
    reply = f"To cancel, use {address}."
    verdict = Verifier(Credulous()).check("How do I cancel from me@home.net?", reply, [CONTACT])
    assert (verdict.action, verdict.text == reply) == ("answer" if given else "abstain", given)
