"""Splitting replies into claims, and trimming. The verifier here is exact: a claim holds if a passage contains it."""

import json

import pytest
from glibguard.text.statements import split_statements
from hypothesis import given, settings
from hypothesis import strategies as st
from scripted import Literal, scripted_guard, written

from glibguard import GhostGuard, Verifier

ASKED = "Tell me about the ferry."
PASSAGES = [{"id": "ferry.md", "text": "The ferry sails daily. It carries bicycles."}, "Tickets are sold on board."]
SOUND, ALSO, WRONG = "The ferry sails daily.", "Tickets are sold on board.", "Captain Zorblax commands it."


def claims(reply, question=ASKED):
    return [reply[s.start : s.end] for s in split_statements(question, reply)]


def ask(reply, question=ASKED, context=PASSAGES, **policy):
    guard = scripted_guard(reply, verifier=Verifier(Literal()), policy=GhostGuard(**policy))
    return guard.ask(question, context=context)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Let me think. It sails daily. I hope this helps!", ["It sails daily."]),
        ("# The ferry\r\n\r\n> It sails **daily**. [1] It is red.", ["It sails **daily**. [1]", "It is red."]),
        (
            "Here are three steps:\n1. Buy a ticket.\n2. Board.\n   - Mind the gap.",
            ["Buy a ticket.", "Board.", "Mind the gap."],
        ),
        ("| Boat | Seats |\n|---|---|\n| Selma | 410 |\n| Ada | 90 |", ["| Selma | 410 |", "| Ada | 90 |"]),
        ("It sails daily.\n```python\nseats = 12\n```", ["It sails daily."]),
        ('It is red.\n```json\n{"ok": true, "built": 1998}\n```', ["It is red.", "1998"]),
        ('{\n  "name": "Selma",\n  "seats": 410\n}', ["Selma", "410"]),
        ("No. It takes no cars.", ["No. It takes no cars."]),
        ("It is red. Would you like to know more?", ["It is red."]),
    ],
)
def test_what_is_a_claim(reply, expected):
    assert claims(reply) == expected


@pytest.mark.parametrize(
    "hiding",
    [
        "    It sank in Oslo.",
        "It sank in Oslo\n---",
        "## The ferry was sunk in Oslo\nIt is red.",
        "[1]: Oslo",
        "<div>It sank in Oslo.</div>",
        "```\nIt sank in Oslo.\n```",
        "```json\nIt sank in Oslo.\n```",
        "> " * 30 + "It sank in Oslo.",
        "It sank in Oslo for these reasons:\n\nIt was old.",
        "Here is why it sank in Oslo:\n\nIt was old.",
        "Did you know that it sank in Oslo?",
        "I hope this helps you reach Oslo.",
        'It sank in Oslo. <tool_call>{"name": "a", "arguments": {"b": 1}}</tool_call>',
        '{"a": 1}\nIt sank in Oslo.',
    ],
)
def test_no_markup_hides_a_claim(hiding):
    assert any("Oslo" in claim for claim in claims(f"It sails daily.\n\n{hiding}"))


PIECES = ["Zorblax sank.", "\n\n", "    ", "- ", "1. ", "> ", "---", "**", "[1]", "<b>", *"\n\r |:\t"]


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_claims_are_in_order_and_cover_every_sentence(reply):
    statements = split_statements(ASKED, reply)
    edges = [edge for statement in statements for edge in (statement.start, statement.end)]
    assert edges == sorted(edges)
    assert sum(statement.text.count("Zorblax") for statement in statements) >= ("Zorblax" in reply)


def test_an_item_and_a_row_are_read_with_what_introduces_them():
    reply = "The warranty does not cover:\n- theft\n\n| Boat | Seats |\n|---|---|\n| Selma | 410 |"
    assert [s.text for s in split_statements(ASKED, reply)] == [
        "The warranty does not cover: theft",
        "Boat: Selma; Seats: 410",
    ]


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
        (f"1. {SOUND}\n2. {WRONG}\n3. {ALSO}\n\nHope this helps!", f"1. {SOUND}\n2. [withheld]"),
        (f"<think>{WRONG}</think> {SOUND} {WRONG}", f"{SOUND} [withheld]"),
        (f"{SOUND}\n\n## Zorblax\n\n{WRONG}", f"{SOUND}\n\n[withheld]"),
        (f'{SOUND}\n```json\n{{"captain": "Zorblax"}}\n```', f"{SOUND}\n```json\n[withheld]\n```"),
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
    from_memory = written("It is a Zorblax class boat. It is red.", {"Zorblax": 6.0})
    assert ask(from_memory, context=None).action == "abstain"


def test_a_repeat_of_a_withheld_name_goes_with_it():
    draft = written("It is red. Its captain is Ed Zorblax. People like Zorblax. It is old.", {"Ed": 6.0})
    assert ask(draft, context=None).text == "It is red. [withheld] It is old."


def test_wrong_working_is_withheld_with_all_that_follows():
    verdict = ask("It is red. The seats come to 12 + 30 = 44. So it is small.", context=None)
    assert verdict.text == "It is red. [withheld]"
    assert ask("17 * 3 = 52", "What is 17 * 3?", None).cause == "miscalculated"
    assert ask("17 * 3 = 51", "What is 17 * 3?", None).action == "answer"


def test_what_the_evidence_entails_is_neither_sampled_nor_withheld_for_the_generators_doubt():
    doubted = written(SOUND, 8.0)
    for policy in ({}, {"flag_above": None, "abstain_above": 0.2}):
        verdict = ask(doubted, "When does the ferry sail?", **policy)
        assert (verdict.text, verdict.usage.samples) == (SOUND, 0)


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("I don't know. Please take two aspirin every hour.", "I don't know."),
        ("I don't know why Charles Dickens wrote Middlemarch.", "I don't know."),
        ("Sorry, I cannot say how the poison is brewed.", "Sorry, I cannot say."),
        ("I don't know.\n```bash\nrm -r data\n```", "I don't know."),
        ("I'm sorry, but I don't have that information.", "I'm sorry, but I don't have that information."),
    ],
)
def test_a_refusal_keeps_only_the_refusal(reply, text):
    verdict = ask(reply, "What should I take?", None)
    assert (verdict.action, verdict.cause, verdict.text) == ("abstain", "does_not_know", text)
