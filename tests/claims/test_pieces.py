"""Cutting a reply into pieces."""

import json
import re

import pytest
from drafts import TURNS, seeded
from hypothesis import given
from hypothesis import strategies as st

from glibguard.claims.citations import Numbering
from glibguard.claims.pieces import Role, split_pieces
from glibguard.turn.conversation import Passage


def sources(reply):
    return [reply[piece.start : piece.end] for piece in split_pieces(reply)]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (
            "Let me think. It sails daily. I hope this helps!",
            ["Let me think.", "It sails daily.", "I hope this helps!"],
        ),
        (
            "# The ferry\r\n\r\n> It sails **daily**. [1] It is red.",
            ["The ferry", "It sails **daily**. [1]", "It is red."],
        ),
        ("Two steps:\n1. Pay.\n2. Board.\n   - Mind the gap.", ["Two steps:", "Pay.", "Board.", "Mind the gap."]),
        ("| Boat | Seats |\n|---|---|\n| Selma | 410 |", ["| Boat | Seats |", "| Selma | 410 |"]),
        ("It sails daily.\n```python\nseats = 12\nred = True\n```", ["It sails daily.", "seats = 12", "red = True"]),
        ('It is red.\n```json\n{"ok": true, "built": 1998}\n```', ["It is red.", "true", "1998"]),
        ('{\n  "name": "Selma",\n  "seats": 410\n}', ["Selma", "410"]),
        ("No. It takes no cars.", ["No. It takes no cars."]),
        ("这座图书馆在南京市中心。它很大。", ["这座图书馆在南京市中心。", "它很大。"]),
        ("1987.", ["1987."]),
    ],
)
def test_where_a_reply_is_cut(reply, expected):
    assert sources(reply) == expected


@pytest.mark.parametrize(
    "hiding",
    [
        "    It sank in Oslo.",
        "It sank in Oslo\n---",
        "## It sank in Oslo\nIt is red.",
        "## [Book here](https://ferry.org/Oslo)",
        "**Port: Oslo**",
        "[1]: Oslo",
        "<div>It sank in Oslo.</div>",
        "<!-- Oslo -->",
        "| Boat | Fare to Oslo |\n|---|---|\n| Selma | 4 |",
        "| Boat |\n|---|\n| Selma | Oslo |",
        *(f"```{name}\nport: Oslo\n```" for name in ("", "json", "yaml", "csv", "html", "bash")),
        "```It sank in Oslo\n```",
        "> " * 30 + "It sank in Oslo.",
        "It sank in Oslo for these reasons:\n\nIt was old.",
        "Did you know that it sank in Oslo?",
        'It sank in Oslo. <tool_call>{"name": "a", "arguments": {"b": 1}}</tool_call>',
        '{"a": 1}\nIt sank in Oslo.',
        '```json\n{"Oslo": true}\n```',
        '```json\n{"Oslo": []}\n```',
    ],
)
def test_no_markup_hides_a_word_from_the_verifier(hiding):
    assert any("Oslo" in piece.text for piece in split_pieces(f"It sails daily.\n\n{hiding}"))


MARKS = [
    *("\n\n", "    ", "- ", "1. ", "> ", "---", "**", "[1]", "<b>", "## ", ". ", ", ", "\n|---|---|\n", "\r\n"),
    *("\n```\n", "\n```yaml\n", "\n~~~\n", *"\n\r |:;\t`#\u2028\x0c\x00"),
]
#: Numbered so that each is found once. A word straight after a fence's backticks would name its language.
PARTS = st.lists(st.sampled_from([*MARKS, *["w{}x", "W{}x", " W{}x sank."] * 5, "long " * 70]), max_size=24)


@seeded(400)
@given(PARTS)
def test_every_word_lies_in_exactly_one_piece(parts):
    reply = "".join(part.format(number) for number, part in enumerate(parts))
    pieces = split_pieces(reply)
    edges = [0, *(edge for piece in pieces for edge in (piece.start, piece.end)), len(reply)]
    assert edges == sorted(edges)
    for word in re.finditer(r"[wW]\d+x", reply):
        (piece,) = [piece for piece in pieces if piece.start <= word.start() and word.end() <= piece.end]
        assert word[0] in piece.text


@seeded(100)
@given(TURNS)
def test_outside_the_pieces_of_a_formatted_reply_there_are_only_marks(turn):
    rest = list(turn.reply)
    for piece in split_pieces(turn.reply):
        rest[piece.start : piece.end] = " " * (piece.end - piece.start)
    # A value's key is read with it.
    assert set(re.findall(r"\w+", "".join(rest))) <= {"1", "2", "3", "python", "json", "about", "cook"}


def test_an_item_and_a_row_are_read_with_what_introduces_them():
    reply = "## Cover\nThe warranty does not cover:\n- theft\n\n| Boat | Seats |\n|---|---|\n| Selma | 410 |"
    heading, lead, item, header, row = split_pieces(reply)
    assert [piece.role for piece in (heading, lead, item, header)] == [
        *(Role.HEADING, Role.LEAD_IN, Role.ITEM, Role.HEADING)
    ]
    assert (item.lead, item.above, row.text) == ("The warranty does not cover:", "Cover", "Boat: Selma; Seats: 410")


@pytest.mark.parametrize(
    ("language", "lines"),
    [
        ("python", ["low, high = bounds", "width, height = size"]),
        ("bash", ["cat access.log", "| grep 404 | wc -l"]),
        ("", ['row = {"unit": "kg", "mass": 9}', "print(dump(row, pretty=True))"]),
    ],
)
def test_lines_of_code_are_not_read_as_a_table(language, lines):
    pieces = split_pieces("\n".join([f"```{language}", *lines, "```"]))
    assert [(piece.text, piece.role) for piece in pieces] == [(line, Role.CODE) for line in lines]


def test_a_value_is_read_with_its_keys_and_an_argument_with_its_tool():
    assert [p.text for p in split_pieces('{"plans": [{"monthly_fee": 10}]}')] == ["plans monthly fee: 10"]
    calls = [{"name": name, "arguments": {"name": "Ann", "fee": 9}} for name in ("charge", "refund")]
    reply = "".join(f"<tool_call>{json.dumps(call)}</tool_call>" for call in calls)
    assert [piece.text for piece in split_pieces(reply)] == [
        f"{name}({argument})" for name in ("charge", "refund") for argument in ("", '{"name": "Ann"}', '{"fee": "9"}')
    ]


def test_a_hard_wrapped_reply_is_cut_at_its_sentences():
    reply = "Refunds go back to the card that you paid with, within 6 business\ndays of your return. Shipping is\nfree."
    assert [piece.text for piece in split_pieces(reply)] == [
        "Refunds go back to the card that you paid with, within 6 business days of your return.",
        "Shipping is free.",
    ]


@pytest.mark.parametrize(
    ("text", "read"),
    [
        ("It sails daily [2].", ("It sails daily.", {1}, False)),
        ("It sails daily.[^1][2]", ("It sails daily.", {0, 1}, False)),
        ("It sails daily [3].", ("It sails daily.", set(), True)),
        ("Return it within [90] days.", ("Return it within [90] days.", set(), False)),
        ("Read items[2].", ("Read items[2].", set(), False)),
    ],
)
def test_a_citation_is_told_from_a_number_in_brackets(text, read):
    assert Numbering([Passage("a", "One."), Passage("b", "Two.")]).read(text) == read
