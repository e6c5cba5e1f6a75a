"""Cutting a reply into pieces. Every word lies in exactly one, and none depends on the pieces after it."""

import json
import re
import textwrap
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise

from glibguard.claims.citations import without_marks
from glibguard.text.blocks import BlockKind, Place, TextBlock, plain, split_blocks
from glibguard.text.literals import MAX_KEY, ValueSpan
from glibguard.text.structure import blanked, json_documents, json_values, outside_calls, tool_calls
from glibguard.text.words import first_word, split_sentences

#: A longer sentence is cut at its semicolons, and a longer clause wherever it must be to fit the verifier's window.
_LONG_SENTENCE, _LONG_CLAUSE = 260, 600
_SEMICOLON = re.compile(r"(?<=[;；])\s+")
#: How much of the reply above a piece is read with it, in characters.
_ABOVE, _LEAD = 120, 120


class Role(Enum):
    """What a piece is in its reply."""

    SENTENCE = auto()
    #: A heading, or a table's header.
    HEADING = auto()
    #: It ends in a colon, and what it introduces follows.
    LEAD_IN = auto()
    #: An item of a list, or a row of a table.
    ITEM = auto()
    #: An item of a numbered list, on which the later ones may depend.
    STEP = auto()
    CODE = auto()
    JSON = auto()
    #: The name or an argument of a tool call.
    ARGUMENT = auto()


@dataclass(frozen=True)
class Piece:
    """Characters `start` to `end` of a reply. Unless it asserts nothing, it becomes a claim."""

    start: int
    end: int
    #: On one line. A row has the names of its columns, and a JSON value its keys.
    text: str
    role: Role = Role.SENTENCE
    #: Where a JSON value stands in its document.
    path: str = ""
    #: For an item, the line that introduces its list.
    lead: str = ""
    #: The heading over it, and the end of the text before it.
    above: str = ""

    @property
    def names_tool(self) -> bool:
        """Whether it is the name in a tool call, and no argument."""
        return self.role is Role.ARGUMENT and self.text.endswith("()")


def split_pieces(reply: str) -> list[Piece]:
    """A reply's pieces, in order."""
    prose = outside_calls(reply)
    prose = blanked(prose, json_documents(prose))
    pieces = sorted([*_of_prose(prose), *_of_values(reply)], key=lambda piece: piece.start)
    return list(_placed(pieces))


def _of_values(reply: str) -> Iterator[Piece]:
    values = json_values(reply)
    names = [call.name for call in tool_calls(reply)] if values else []
    known = set(names)
    called = [v.start for v in values if v.path.endswith("name") and reply[v.start : v.end] in known]
    for value in values:
        key, written = _key(value), reply[value.start : value.end]
        if names:
            place = max(0, bisect(called, value.start) - 1)
            name = names[min(place, len(names) - 1)][:MAX_KEY]
            arguments = (
                "" if called[place : place + 1] == [value.start] else json.dumps({key: written}, ensure_ascii=False)
            )
            yield Piece(value.start, value.end, f"{name}({arguments})", Role.ARGUMENT, value.path)
            continue
        for start, end in _clauses(written, 0, len(written)):
            text = plain(f"{key}: {written[start:end]}" if key else written[start:end])
            yield Piece(value.start + start, value.start + end, text, Role.JSON, value.path)


def _key(value: ValueSpan) -> str:
    keys = (key for key in value.path.split(".") if not key.isdigit() and key not in ("arguments", "parameters"))
    return " ".join(keys).replace("_", " ")


def _of_prose(reply: str) -> Iterator[Piece]:
    #: What introduces the items at each depth.
    leads: dict[int, str] = {}
    for block in split_blocks(reply):
        source, depth = reply[block.start : block.end], 0 if block.form is BlockKind.HEADING else block.depth
        leads = {level: lead for level, lead in leads.items() if level <= depth}
        places = list(_sentences(source)) if block.form is BlockKind.PROSE else list(_clauses(source, 0, len(source)))
        for start, end in places:
            text = block.cells if block.cells and len(places) == 1 else plain(source[start:end])
            if first_word(text) is None:
                continue
            introduces = end == places[-1][1] and text.endswith((":", "："))
            lead = leads.get(depth, "") if not start and block.form is BlockKind.PROSE else ""
            yield Piece(block.start + start, block.start + end, text, _role(block, introduces), lead=lead)
            if introduces or block.form is BlockKind.HEADING or (depth and end == places[-1][1]):
                leads[depth + 1] = text[-_LEAD:]


def _role(block: TextBlock, introduces: bool) -> Role:
    if block.form is BlockKind.CODE:
        return Role.CODE
    if block.form in (BlockKind.HEADING, BlockKind.HEADER):
        return Role.HEADING
    if introduces:
        return Role.LEAD_IN
    return Role.STEP if block.numbered else Role.ITEM if block.depth or block.form is BlockKind.ROW else Role.SENTENCE


def _sentences(text: str) -> Iterator[Place]:
    """A block's sentences. A citation mark stays with what it follows, and a lone "No." with the next."""
    masked = without_marks(text).replace("\n", " ").replace("\r", " ")
    starts = [0, *(start for start, _ in split_sentences(masked)[1:])]
    if len(starts) > 1 and len(masked[: starts[1]].split()) == 1 and len(masked[: starts[1]].strip("* ")) <= 8:
        del starts[1]
    for start, end in pairwise([*starts, len(text)]):
        yield from _clauses(text, start, end)


def _clauses(text: str, start: int, end: int) -> Iterator[Place]:
    cuts = [found.end() for found in _SEMICOLON.finditer(text, start, end)] if end - start > _LONG_SENTENCE else []
    for at, stop in pairwise([start, *cuts, end]):
        for line in textwrap.wrap(text[at:stop], _LONG_CLAUSE, expand_tabs=False, drop_whitespace=False):
            if line.strip():
                yield at, at + len(line.rstrip())
            at += len(line)


def _placed(pieces: Sequence[Piece]) -> Iterator[Piece]:
    """Each piece with what stands above it."""
    heading, before = "", ""
    for piece in pieces:
        shown = before.removesuffix(piece.lead).rstrip()
        above = shown if heading in shown or heading == piece.lead else f"{heading} ... {shown}"
        yield replace(piece, above=above)
        before = f"{before} {piece.text}".strip()
        if len(before) > _ABOVE:
            before = before[-_ABOVE:].split(" ", 1)[-1]
        if piece.role is Role.HEADING:
            heading = piece.text[: _ABOVE // 2]
