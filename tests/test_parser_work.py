"""The text parsers take any text, and their work grows in proportion to its length."""

import json
import re
import sys
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from glibguard.text.arithmetic import calculations
from glibguard.text.quantities import find_quantities
from glibguard.text.structure import json_values, tool_calls
from glibguard.text.words import split_sentences, split_words
from glibguard.verifiers.figures import Figures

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


def figures(text):
    return Figures([text]).lacking(f"{text} 7")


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


@pytest.mark.parametrize("parser", [words, split_sentences, json_values, tool_calls, figures, calculations])
@settings(derandomize=True, deadline=None, max_examples=12, database=None)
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


@settings(derandomize=True, deadline=None, max_examples=500, database=None)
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
    assert all(0 <= found.start < found.end <= len(text) for found in calculations(text))
    index = Figures([text])
    assert index.lacking(text) == []
    assert index.spelled_as_evidence(text) == text
