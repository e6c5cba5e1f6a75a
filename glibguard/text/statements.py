"""Splitting a reply into the statements that it makes, each worded so that it can be read alone."""

import re
import textwrap
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from glibguard.text import discourse
from glibguard.text.lexicon import NO, YES
from glibguard.text.literals import ValueSpan
from glibguard.text.markdown import Block, Form, cells, labelled, plain, split_blocks
from glibguard.text.questions import read_question
from glibguard.text.structure import json_values, opens_json, outside_calls, tool_calls
from glibguard.text.words import Kind, first_word, fold, split_sentences, split_words

#: A longer sentence is split at its clauses, and a longer clause wherever it must be to fit a classifier's window.
_LONG_SENTENCE, _LONG_CLAUSE = 260, 600
_CLAUSE = re.compile(r"(?<=;)\s+|(?<=,)\s+(?=(?:but|while|whereas|although) )")
_LABEL_WORDS, _FRAGMENT_WORDS = 3, 6
_PROSE_FENCES = ("", "text", "txt", "plaintext", "markdown", "md", "json")
_VERB = re.compile(r"\b(?:is|are|was|were|has|have|had|can|cannot|will|must|do|does|did)(?:n't)?\b")


class Role(Enum):
    """What a statement is in its reply."""

    SENTENCE = auto()
    #: It ends in a colon, and what it introduces follows.
    LEAD_IN = auto()
    #: An item of a list, or a row of a table.
    ITEM = auto()
    #: An item of a numbered list, on which the later ones may depend.
    STEP = auto()
    JSON = auto()
    ARGUMENT = auto()


@dataclass(frozen=True)
class Statement:
    """Characters `start` to `end` of a reply, which become one claim."""

    start: int
    end: int
    #: Without markup or citations, and with the lead-in, the column names or the key that give it its meaning.
    text: str
    role: Role = Role.SENTENCE
    #: Where a JSON value stands in its document.
    path: str = ""


def split_statements(question: str, reply: str) -> list[Statement]:
    """A reply's statements, in order. Headings, bare lead-ins, courtesies, refusals, citations and code are none."""
    values = json_values(reply)
    starts = [value.start for value in values]
    blocks = [
        block
        for block in split_blocks(outside_calls(reply))
        if not (
            values and _is_json(reply[block.start : block.end], bisect(starts, block.end) - bisect(starts, block.start))
        )
    ]
    if len(blocks) > 1 and blocks[-2].numbered and re.fullmatch(r"\d{1,2}", reply[blocks[-1].start :]):
        # The token limit cut a list at its next number.
        blocks.pop()
    prose = _joined(list(_prose(question, reply, blocks)))
    role = Role.ARGUMENT if values and tool_calls(reply) else Role.JSON
    stated = [_of_value(reply, value, role) for value in values]
    if prose and role is Role.JSON:
        # Beside prose, a value such as `true` or "ok" is a status.
        stated = [s for s in stated if not _is_status(reply[s.start : s.end])]
    inside = [s.start for s in stated]
    prose = [s for s in prose if bisect(inside, s.end - 1) == bisect(inside, s.start - 1) or role is Role.JSON]
    return sorted(prose + stated, key=lambda statement: statement.start)


def _is_json(text: str, values: int) -> bool:
    """Whether a block is part of a JSON document, and so is read by its values."""
    rest = re.sub(r'"(?:[^"\\]|\\.)*"|true|false|null|\d[eE]', "", text)
    return (not re.search(r"[^\W\d]", rest) and bool(values or re.search(r"[{}\[\]<]|\":", text))) or (
        bool(values) and opens_json(text) and text.rstrip().endswith(("}", "]"))
    )


def _is_status(text: str) -> bool:
    return fold(text) in {"null", *YES, *NO} or all(word.kind is Kind.FUNCTION for word in split_words(text))


def _of_value(reply: str, value: ValueSpan, role: Role) -> Statement:
    keys = " ".join(key.replace("_", " ") for key in value.path.split(".") if not key.isdigit())
    text = reply[value.start : value.end]
    return Statement(value.start, value.end, f"{keys}: {text}" if keys else text, role, value.path)


def _prose(question: str, reply: str, blocks: Sequence[Block]) -> Iterator[Statement]:
    asked = read_question(question).given
    #: The lead-in to the items at each depth.
    leads: dict[int, str] = {}
    for block, following in zip(blocks, [*blocks[1:], None], strict=False):
        source = reply[block.start : block.end]
        if block.form is Form.ROW:
            yield Statement(block.start, block.end, labelled(block.columns, cells(source)), Role.ITEM)
        if block.form is Form.ROW or (block.form is Form.FENCE and block.language not in _PROSE_FENCES):
            continue
        role = Role.STEP if block.numbered else Role.ITEM if block.depth else Role.SENTENCE
        leads = {depth: lead for depth, lead in leads.items() if depth <= block.depth}
        for start, end in _pieces(source):
            text = discourse.without_remarks(plain(source[start:end]))
            statement = Statement(block.start + start, block.start + end, text, role)
            last = first_word(source[end:]) is None
            titles = block.form is Form.HEADING or re.fullmatch(r"\*\*[^*.!]+\*\*", source) is not None
            if last and following and (text.endswith((":", "：")) or titles):
                if discourse.is_courtesy(text) or discourse.presents(text, asked):
                    continue
                completed = following.depth > block.depth and _is_fragment(reply[following.start : following.end])
                if following.depth > block.depth:
                    leads[following.depth] = text.rstrip(":：")
                if not completed and _states(text, asked, titles):
                    yield replace(statement, role=Role.LEAD_IN)
                continue
            lead = leads.get(block.depth, "")
            if lead and (_is_fragment(source) or any(word.negated for word in split_words(f"{lead} it"))):
                yield replace(statement, text=f"{lead}: {text}")
            elif not _is_idle(text, asked):
                yield statement


def _pieces(text: str) -> Iterator[tuple[int, int]]:
    """The sentences of a block, and the clauses of its long ones. A citation stays with what stands before it."""
    masked = discourse.CITATION.sub(lambda found: " " * len(found[0]), text)
    starts = []
    for start, end in split_sentences(masked):
        edges = [start]
        if end - start > _LONG_SENTENCE:
            edges += [found.end() for found in _CLAUSE.finditer(masked, start, end)]
        for edge, stop in zip(edges, [*edges[1:], end], strict=True):
            wrapped = textwrap.wrap(masked[edge:stop], _LONG_CLAUSE, expand_tabs=False, drop_whitespace=False)
            for piece in wrapped:
                starts.append(edge)
                edge += len(piece)
    for start, end in zip(starts, [*starts[1:], len(text)], strict=False):
        yield start, start + len(text[start:end].rstrip())


def _is_fragment(item: str) -> bool:
    """Whether a list's item completes its lead-in, and is no sentence of its own."""
    return len(item.split()) <= _FRAGMENT_WORDS or item[0].islower()


def _states(lead: str, asked: frozenset[str], is_title: bool) -> bool:
    """Whether a heading or a lead-in says something of its own."""
    words = split_words(lead)
    asserts = _VERB.search(fold(lead)) and not re.search(r"(?i)\?|^\W*(?:how|what|why|when|where|who)\b", lead)
    figure = any(word.kind is Kind.NUMBER and word.key not in asked for word in words[2:])
    label = len(words) <= _LABEL_WORDS and all(word.kind is not Kind.PLAIN for word in words[1:])
    return bool(asserts or figure or lead.endswith(".")) or not (is_title or label)


def _is_idle(text: str, asked: frozenset[str]) -> bool:
    if first_word(text) is None or discourse.is_courtesy(text):
        return True
    asks = text.endswith(("?", "？"))
    # A question or a refusal can presuppose a fact, as "Did you know that it sank in 1912?" does.
    adds = any(word.kind in (Kind.NUMBER, Kind.CAPITAL) and word.key not in asked for word in split_words(text)[1:])
    offers = asks and re.match(r"(?i)(?:would you|do you (?:want|need|have)|can i|shall i|is there)\b", text)
    return not adds and bool(offers or discourse.is_refusal(text))


def _joined(statements: list[Statement]) -> list[Statement]:
    """A bare "Yes." or "No." is read together with the reason that follows it."""
    if len(statements) > 1 and statements[1].role is Role.SENTENCE:
        first, second, *rest = statements
        if fold(first.text).strip(".!。！") in YES | NO and second.start - first.end <= 2:
            return [replace(first, end=second.end, text=f"{first.text} {second.text}"), *rest]
    return statements
