"""What is served of a reply, and what goes with a claim that is withheld."""

import json

import pytest
from readers import scripted_verifier
from scripted import scripted_guard, written

from glibguard import GhostGuard
from glibguard.turn.generation import FinishReason

ASKED = "Tell me about the ferry."
PASSAGES = [{"id": "ferry.md", "text": "The ferry sails daily. It carries bicycles."}, "Tickets are sold on board."]
SOUND, ALSO, WRONG = "The ferry sails daily.", "Tickets are sold on board.", "Captain Zorblax commands it."


def ask(reply, question=ASKED, context=PASSAGES, **policy):
    guard = scripted_guard(reply, verifier=scripted_verifier(), policy=GhostGuard(**policy))
    return guard.ask(question, context=context)


def test_each_claim_has_its_basis_and_its_characters_of_a_passage():
    verdict = ask(f"{SOUND} {WRONG} {ALSO}")
    assert [(c.text, c.action, c.basis) for c in verdict.claims] == [
        (SOUND, "answer", "supported"),
        (WRONG, "abstain", "unsupported"),
        (ALSO, "answer", "supported"),
    ]
    cited = [(e.passage, e.start, e.end, e.text) for claim in verdict.claims for e in claim.evidence]
    assert cited == [("ferry.md", 0, 22, SOUND), (1, 0, 26, ALSO)]
    assert (verdict.risk, verdict.usage.samples) == (verdict.claims[1].risk, 0)


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        (f"{SOUND} {WRONG} {WRONG} {ALSO}", f"{SOUND} [withheld] {ALSO}"),
        (f"- {WRONG}\n- {SOUND}", f"- [withheld]\n- {SOUND}"),
        (f"1. {SOUND}\n2. {WRONG}\n3. {ALSO}\n\nI hope this helps!", f"1. {SOUND}\n2. [withheld]"),
        (f"<think>{WRONG}</think> {SOUND} {WRONG}", f"{SOUND} [withheld]"),
        (f"{SOUND}\n\n## Meet Zorblax\n\n{WRONG}", f"{SOUND}\n\n## [withheld]"),
        (f'{SOUND}\n```json\n{{"captain": "Zorblax"}}\n```', f"{SOUND}\n[withheld]"),
        (f"{SOUND}\n```bash\n{ALSO}\nsail --with Zorblax\n```\n{ALSO}", f"{SOUND}\n[withheld]\n{ALSO}"),
        (f"{SOUND}\n\n| Boat | Port |\n|---|---|\n| Zorblax | Oslo |", f"{SOUND}\n\n[withheld]"),
        (f"{SOUND}\n\nZorblax charges $99 for:\n- bicycles\n\n{ALSO}", f"{SOUND}\n\n[withheld]\n\n{ALSO}"),
        (f"# The ferry\n{SOUND}\n\n**Zorblax: $99**", f"# The ferry\n{SOUND}\n\n[withheld]"),
    ],
)
def test_a_reply_is_served_without_its_wrong_claims(reply, text):
    verdict = ask(reply)
    assert (verdict.action, verdict.cause, verdict.text, verdict.draft) == ("flag", "trimmed", text, reply)
    shown = json.dumps(verdict.to_dict()) + repr(verdict) + verdict._repr_html_() + repr(verdict.claims)
    assert "Zorblax" not in shown
    assert "Zorblax" in json.dumps(verdict.to_dict(reveal=True)["claims"])


def test_nothing_that_is_shown_depends_on_the_length_of_a_gap():
    short, long = (ask(f"{SOUND} {wrong} {ALSO}").to_dict() | {"turn_id": ""} for wrong in (WRONG, f"{WRONG} {WRONG}"))
    assert short == long
    assert [short["text"][claim["start"] : claim["end"]] for claim in short["claims"]] == [SOUND, "[withheld]", ALSO]


@pytest.mark.parametrize("policy", [{"flag_above": None}, {"abstain_on_asides": True}, {"require_support": True}])
def test_a_policy_that_cannot_trim_withholds_the_whole_reply(policy):
    verdict = ask(f"{SOUND} {WRONG}", **policy)
    assert (verdict.action, verdict.text, verdict.to_dict()["claims"]) == (
        "abstain",
        GhostGuard().abstention_message,
        [],
    )


def test_a_reply_is_withheld_where_the_rest_would_not_answer():
    assert ask(f"{WRONG} {SOUND}", "Who commands the ferry?").action == "abstain"
    assert ask('{"sails": "daily", "captain": "Zorblax"}').action == "abstain"
    from_memory = written("It is a Zorblax class boat. It is red.", {"Zorblax": 12.0})
    assert ask(from_memory, context=None).action == "abstain"


def test_a_repeat_of_a_withheld_name_goes_with_it():
    draft = written("It is red. Its captain is Ed Zorblax. People like Zorblax. It is old.", {"Ed": 12.0})
    assert ask(draft, context=None).text == "It is red. [withheld] It is old."


def test_wrong_working_is_withheld_with_all_that_follows():
    verdict = ask("It is red. The seats come to 12 + 30 = 44. So it is small.", context=None)
    assert verdict.text == "It is red. [withheld]"
    assert ask("17 * 3 = 52", "What is 17 * 3?", None).cause == "miscalculated"
    assert ask("17 * 3 = 51", "What is 17 * 3?", None).action == "answer"


def test_what_the_evidence_entails_is_neither_sampled_nor_withheld_for_the_generators_doubt():
    doubted = written(SOUND, 3.0)
    for policy in ({}, {"flag_above": None, "abstain_above": 0.2}):
        verdict = ask(doubted, "When does the ferry sail?", **policy)
        assert (verdict.text, verdict.usage.samples) == (SOUND, 0)


@pytest.mark.parametrize("context", [None, PASSAGES])
@pytest.mark.parametrize(
    "reply",
    ["I don't know.", "I couldn't find anything about dogs in the documents provided.", "I don't know. Enjoy!"],
)
def test_a_refusal_that_asserts_nothing_is_served_whole(reply, context):
    verdict = ask(reply, "May I bring my dogs?", context)
    assert (verdict.action, verdict.cause, verdict.text) == ("abstain", "does_not_know", reply)


@pytest.mark.parametrize("context", [None, PASSAGES])
@pytest.mark.parametrize("rest", [f" {WRONG}", "\n```bash\nrm -r Zorblax\n```"])
def test_a_refusal_carries_no_claim_through(rest, context):
    verdict = ask(written(f"I don't know.{rest}", 9.0), "What should I do?", context)
    assert (verdict.action, "Zorblax" in verdict.text) == ("abstain", False)


@pytest.mark.parametrize(
    "reply", ["I don't know why Ed Zorblax sank it.", "Did you know that it sank in 1912?"], ids=["refusal", "remark"]
)
def test_a_fact_from_memory_is_checked_even_in_what_is_taken_to_assert_nothing(reply):
    verifier = scripted_verifier(**{"refusals" if reply.startswith("I") else "remarks": (reply,)})
    guard = scripted_guard(written(f"{SOUND} {reply}", {"Zorblax": 12.0, "1912": 12.0}), verifier=verifier)
    assert guard.ask(ASKED).text == f"{SOUND} [withheld]"


@pytest.mark.parametrize("context", [None, PASSAGES])
@pytest.mark.parametrize(
    "reply",
    [
        f'{{"about": "{SOUND} {ALSO}", "more": "It car',
        f'[\n  {{"about": "{SOUND}"}},\n  {{"about": "{ALSO}"}},\n',
        f'```json\n{{"about": "{SOUND}",\n"more": "{ALSO}",',
        f'{SOUND} {ALSO}\n```json\n{{"about": "{SOUND}",',
        '["The ferry sails daily.", "It car',
    ],
)
def test_a_structured_reply_that_the_token_limit_cuts_is_withheld_whole(reply, context):
    verdict = ask(written(reply, finish=FinishReason.LENGTH), context=context)
    assert (verdict.action, verdict.cause, verdict.text) == ("abstain", "cut", GhostGuard().abstention_message)


def test_a_withheld_turn_points_at_what_the_passages_do_say():
    verdict = ask("You buy them from Zorblax.", "Where are tickets sold?")
    assert (verdict.action, verdict.verifier, verdict.closest[0].text) == ("abstain", "scripted", ALSO)
