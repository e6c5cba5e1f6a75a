"""Cutting passages into excerpts that can be read alone: sentences, rows of tables, and records of JSON."""

import csv
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from glibguard.text.literals import ValueSpan
from glibguard.text.markdown import Form, cells, labelled, plain, split_blocks
from glibguard.text.structure import json_values
from glibguard.text.words import split_sentences

#: A longer sentence is read in overlapping pieces.
_LONGEST = 500
#: A JSON object whose values are no longer than this together, and no more, is one excerpt.
_RECORD, _FIELDS = 120, 8
_WRAPPED = re.compile(r"(?<=[\w,])\r?\n(?=[a-z])")
_LITERALS = {"true": "yes", "false": "no", "null": "unknown"}


@dataclass(frozen=True)
class Excerpt:
    """Characters `start` to `end` of the passage with the number `passage`."""

    passage: int
    start: int
    end: int
    #: As a classifier should read it.
    text: str
    #: The heading that it stands under, or the name of its record.
    heading: str = ""
    #: For a JSON value that is true, false or null: its key in words, and which of those it is.
    flag: tuple[str, str] | None = None


def split_excerpts(number: int, passage: str) -> Iterator[Excerpt]:
    """A passage's excerpts, in order."""
    if passage.lstrip().startswith(("{", "[")) and (values := json_values(passage)):
        return _of_json(number, passage, values)
    return _of_delimited(number, passage) or _of_prose(number, passage)


def _of_prose(number: int, passage: str) -> Iterator[Excerpt]:
    # Lines that were wrapped to a page's width are joined, without moving any character.
    text = _WRAPPED.sub(lambda found: " " * len(found[0]), passage)
    heading, lead = "", ""
    for block in split_blocks(text):
        source = text[block.start : block.end]
        if block.form is Form.ROW:
            yield Excerpt(number, block.start, block.end, labelled(block.columns, cells(source)) + ".", heading)
            continue
        under = f"{heading} {lead}".strip() if block.depth else heading
        for start, end in _sentences(source):
            sentence = plain(source[start:end])
            yield Excerpt(number, block.start + start, block.start + end, sentence, under)
            if not block.depth:
                lead = sentence[-_RECORD:] if sentence.endswith(":") else ""
        if block.form is Form.HEADING:
            heading = plain(source)[:_RECORD] + ":"


def _sentences(text: str) -> Iterator[tuple[int, int]]:
    for start, end in split_sentences(text):
        for at in range(start, max(start + 1, end - _LONGEST // 2), _LONGEST // 2):
            yield at, min(end, at + _LONGEST)


def _of_delimited(number: int, passage: str) -> Iterator[Excerpt] | None:
    """The rows of a passage that is CSV or tab-separated text under a header."""
    lines = list(re.finditer(r"[^\r\n]+", passage))
    for delimiter in "\t;,":
        if len(lines) < 2 or delimiter not in lines[0][0] or max(len(line[0]) for line in lines) > _LONGEST:
            continue
        header, *rows = (next(csv.reader([line[0]], delimiter=delimiter)) for line in lines)
        names = all(len(name.split()) <= 3 and not name.startswith(" ") for name in header)
        if names and all(len(row) == len(header) for row in rows):
            return (
                Excerpt(number, *line.span(), labelled(header, row) + ".")
                for line, row in zip(lines[1:], rows, strict=True)
            )
    return None


def _of_json(number: int, passage: str, values: Sequence[ValueSpan]) -> Iterator[Excerpt]:
    for parent, group in groupby(values, key=lambda value: value.path.rpartition(".")[0]):
        members = list(group)
        texts = [_decoded(passage[value.start : value.end]) for value in members]
        keys = [_in_words(value.path.rpartition(".")[2]) for value in members]
        under = _in_words(parent.rpartition(".")[2]) or _in_words(parent)
        flags = any(passage[value.start : value.end] in _LITERALS for value in members)
        if sum(map(len, texts)) <= _RECORD and len(members) <= _FIELDS and not flags:
            text = f"{under}: " * bool(under) + labelled(keys, texts) + "."
            yield Excerpt(number, members[0].start, members[-1].end, text)
            continue
        named = passage[members[0].start - 1] == '"' and len(texts[0]) <= 60 and texts[0][0].isalpha()
        heading = " ".join(filter(None, (under, texts[0] if named else ""))) + ":" if under or named else ""
        for value, key, text in zip(members, keys, texts, strict=True):
            source = passage[value.start : value.end]
            if len(text) <= _RECORD:
                flag = (key, source) if source in _LITERALS else None
                yield Excerpt(number, value.start, value.end, labelled([key], [text]) + ".", heading, flag)
                continue
            source = source.replace("\\n", "\n ")
            for start, end in _sentences(source):
                sentence = _decoded(source[start:end])
                yield Excerpt(number, value.start + start, value.start + end, sentence, f"{key or under}:")


def _decoded(source: str) -> str:
    try:
        return _LITERALS.get(source) or str(json.loads(f'"{source}"', strict=False)).encode(errors="replace").decode()
    except ValueError:
        return source


def _in_words(key: str) -> str:
    """A key such as "inStock" or "items.0.in_stock" as words, without its indices."""
    parts = (part for part in key.split(".") if not part.isdigit())
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])|_", " ", " ".join(parts)).lower()
