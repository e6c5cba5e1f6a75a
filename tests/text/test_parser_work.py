"""The text parsers take any text, and their work grows in proportion to its length."""

import json
import re
import sys
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from glibguard.claims.pieces import split_pieces
from glibguard.text.arithmetic import calculations
from glibguard.text.quantities import find_quantities
from glibguard.text.structure import json_values, tool_calls
from glibguard.text.words import split_sentences, split_words
from glibguard.verifiers.excerpts import split_excerpts
from glibguard.verifiers.numbers import NumberIndex

PIECES = (
    *(
        "1",
        "0",
        "12",
        "1984",
        "000",
        "½",
        "٣",
        "²",
        "三",
        "万",
        "年",
        "月",
        "one",
        "twenty",
        "half",
        "a",
        "first",
        "e9",
    ),
    *(" million", " hundred", " and ", " to ", " mg", " hours", " pm", "April", " BC", "$", "€", "%", "k", "about "),
    *(" ", "\n", ",", ".", "-", "/", ":", "+", " x ", " = ", " of ", "(", ")", "|", "\\", "İ", "\t"),
    *("```json", "```", "<tool_call>", "[TOOL_CALLS]", "[", "]", "{", "}", '"', '"a":'),
)
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join)


def words(text):
    return split_words.__wrapped__(text)


def numbers(text):
    return NumberIndex([text]).lacking(f"{text} 7")


def work(parser, text):
    """Calls made, plus the characters that each call matched, built or counted lines in, which a call count misses."""
    total = 0

    def count(frame, event, returned):
        nonlocal total
        total += 1
        if event == "return" and frame.f_code is json.JSONDecodeError.__init__.__code__:
            total += frame.f_locals["pos"]
        elif event == "return" and frame.f_globals["__name__"].startswith("glibguard"):
            matches = [value for value in frame.f_locals.values() if isinstance(value, re.Match)]
            total += sum(found.end() - found.start() for found in matches)
            total += len(returned) if isinstance(returned, str) else 0

    parser(text)
    before = sys.getprofile()
    sys.setprofile(count)
    try:
        parser(text)
    finally:
        sys.setprofile(before)
    return total


@pytest.mark.parametrize("parser", [words, split_sentences, json_values, tool_calls, numbers, calculations])
@settings(derandomize=True, deadline=None, max_examples=6, database=None)
@given(TEXTS, TEXTS)
@example("1", " million")
@example("", "```json\n[")
@example("", '<tool_call>["')
@example("", "<tool_call>f{a:1}")
@example("<function=f>", "<parameter=a>[1</parameter>")
@example("1", ",1")
@example("1", " + 1 = 2")
def test_work_is_linear(parser, opening, repeated):
    # Short texts would hide the growth under the parsers' limits on a number's and a sum's length.
    short, long = (work(parser, opening + repeated * count) for count in (110, 330))
    assert long <= 3.5 * short + 200


def excerpts(text):
    return [" ".join((*excerpt.titles, excerpt.text)) for excerpt in split_excerpts(0, text)]


def pieces(text):
    return [" ".join((piece.path, piece.above, piece.lead, piece.text)) for piece in split_pieces(text)]


#: Texts with one part that stands over all the others, which a reader could copy for each of them.
SHAPES = {
    "long header": lambda n: f"| {'name ' * n}| b |\n|---|---|\n" + "| 1 | 2 |\n" * n,
    "wide header": lambda n: f"|{'name|' * n}\n|{'-|' * n}\n" + "| 1 |\n" * n,
    "csv": lambda n: f"{'name' * n},b\n" + "1,2\n" * n,
    "long heading": lambda n: f"# {'name ' * n}\n" + "It is red.\n" * n,
    "long lead-in": lambda n: f"{'name ' * n}it:\n" + "- red\n" * n,
    "deep and wide": lambda n: '{"key":' * n + json.dumps([1] * n) + "}" * n,
    "long key": lambda n: json.dumps({"name" * n: [1] * n}),
    "many calls": lambda n: '<tool_call>{"name": "sky", "arguments": {"a": 1}}</tool_call>' * n,
    "long tool name": lambda n: json.dumps({"name": "name" * n, "arguments": {"a": [1] * n}}),
}


@pytest.mark.parametrize("parser", [excerpts, pieces])
@pytest.mark.parametrize("shape", SHAPES)
def test_what_stands_over_many_parts_is_not_copied_whole_for_each(parser, shape):
    short, long = (work(parser, text) + sum(map(len, parser(text))) for text in map(SHAPES[shape], (150, 450)))
    assert long <= 3.5 * short


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(TEXTS, max_size=5).map("".join))
def test_any_text_is_read_into_ordered_spans(text):
    for spans in (
        [(found.start, found.end) for found in find_quantities(text, vague=True)],
        [(word.start, word.end) for word in words(text)],
        [(value.start, value.end) for value in json_values(text)],
        split_sentences(text),
    ):
        edges = [0, *(edge for span in spans for edge in span), len(text)]
        assert all(a <= b for a, b in pairwise(edges))
    assert all(found.operands for found in calculations(text))
    assert NumberIndex([text]).lacking(text) == []
