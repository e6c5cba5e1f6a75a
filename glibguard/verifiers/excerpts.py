"""Cutting passages into excerpts: sentences, rows of tables, lines of code and records of JSON."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from glibguard.text.blocks import BlockKind, TextBlock, labelled, plain, split_blocks
from glibguard.text.literals import ValueSpan
from glibguard.text.structure import json_values
from glibguard.text.words import first_word, split_sentences

#: A longer sentence is read in overlapping parts.
_LONGEST = 500
#: A JSON object whose values are no longer than this together is one excerpt.
_RECORD = 120
_LONGEST_TITLE = 110
_LITERALS = {"true": "yes", "false": "no", "null": "unknown"}
_KEY_BREAK = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])|_")
# Where a title stands in the outline. Headings rank above all else, and a deeper indentation lower.
_HEADING_RANK, _LEAD_RANK = -10.0, 0.5


@dataclass(frozen=True)
class Excerpt:
    """Characters `start` to `end` of the passage at the place `passage`."""

    passage: int
    start: int
    end: int
    #: As the verifier reads it.
    text: str
    #: What it stands under, outermost first: headings, a lead-in, an option that it explains, or its record's name.
    titles: tuple[str, ...] = ()


def split_excerpts(place: int, passage: str) -> Iterator[Excerpt]:
    """A passage's excerpts, in order."""
    if passage.lstrip().startswith(("{", "[")) and (values := json_values(passage)):
        return _of_json(place, passage, values)
    return _of_prose(place, passage)


def _of_prose(place: int, passage: str) -> Iterator[Excerpt]:
    outline: list[tuple[float, str]] = []
    for block in split_blocks(passage):
        source, rank = passage[block.start : block.end], _rank(passage, block)
        if first_word(source) is None:
            continue
        while outline and outline[-1][0] >= rank:
            outline.pop()
        titles = tuple(title for _, title in outline[-3:])
        if block.cells and len(block.cells) <= _LONGEST:
            parts = [(0, len(source), f"{block.cells}.")]
        else:
            parts = [(start, end, plain(source[start:end])) for start, end in _sentences(source)]
        if block.form is not BlockKind.HEADER or not _has_rows(passage, block):
            yield from (Excerpt(place, block.start + a, block.start + b, text, titles) for a, b, text in parts)
        if parts and block.form not in (BlockKind.HEADER, BlockKind.ROW):
            # A short line with no full stop is a heading that has lost its marks.
            bare = not block.depth and block.form is BlockKind.PROSE and len(source) < 40 and source[-1].isalnum()
            title = parts[-1][2] if parts[-1][2].endswith(":") else parts[0][2]
            title = plain(source) if bare or block.form is BlockKind.HEADING else title
            outline.append((rank - _LEAD_RANK / 2 * bare, title[:_LONGEST_TITLE]))


def _rank(passage: str, block: TextBlock) -> float:
    if block.form is BlockKind.HEADING:
        return _HEADING_RANK + block.depth
    line = passage.rfind("\n", max(0, block.start - _LONGEST), block.start) + 1
    return min(block.start - line, _LONGEST) + _LEAD_RANK * (block.form is not BlockKind.PROSE)


def _has_rows(passage: str, header: TextBlock) -> bool:
    """Whether the rows below carry a header's names. Prose that was taken for a header must stay readable."""
    return "|" in passage[header.start : header.end]


def _sentences(text: str) -> Iterator[tuple[int, int]]:
    for start, end in split_sentences(text.replace("\n", " ").replace("\r", " ")):
        for at in range(start, max(start + 1, end - _LONGEST // 2), _LONGEST // 2):
            yield at, min(end, at + _LONGEST)


def _of_json(place: int, passage: str, values: Sequence[ValueSpan]) -> Iterator[Excerpt]:
    for parent, group in groupby(values, key=lambda value: value.path.rpartition(".")[0]):
        members = list(group)
        texts = [_decoded(passage[value.start : value.end]) for value in members]
        keys = [_in_words(value.path.rpartition(".")[2]) for value in members]
        under = (_in_words(parent.rpartition(".")[2]) or _in_words(parent))[:_LONGEST_TITLE]
        if sum(map(len, texts)) <= _RECORD and len(record := labelled(keys, texts)) <= _LONGEST:
            yield Excerpt(place, members[0].start, members[-1].end, f"{record}.", (f"{under}:",) * bool(under))
            continue
        # A record's first field most often says what it is about.
        titles = (f"{under}:",) * bool(under) + (f"{labelled(keys, texts[:1])}.",) * (len(texts[0]) <= _RECORD // 2)
        for value, key, text in zip(members, keys, texts, strict=True):
            if len(text) <= _RECORD:
                yield Excerpt(place, value.start, value.end, f"{labelled([key], [text])}.", titles)
                continue
            source = passage[value.start : value.end].replace("\\n", "  ")
            for start, end in _sentences(source):
                sentence = plain(_decoded(source[start:end]))
                yield Excerpt(place, value.start + start, value.start + end, sentence, (*titles, f"{key}:"))


def _decoded(source: str) -> str:
    try:
        return _LITERALS.get(source) or str(json.loads(f'"{source}"', strict=False)).encode(errors="replace").decode()
    except ValueError:
        return source


def _in_words(key: str) -> str:
    """A key such as "inStock" or "items.0.in_stock" as words, without its indices."""
    return _KEY_BREAK.sub(" ", " ".join(part for part in key.split(".") if not part.isdigit())).lower()
