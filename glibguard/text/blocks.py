"""The blocks of a reply or a passage, placed in its own characters. This goes by layout, and knows no language."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from io import StringIO
from itertools import accumulate, pairwise

from markdown_it import MarkdownIt

# The rules that are off would let indentation, an underline or a link definition take a sentence out of the prose.
# Tables are off because the parser fills every short row up to the header's width.
_PARSER = MarkdownIt("commonmark", {"html": False}).disable(["code", "lheading", "reference", "inline"])
_CELL_END = re.compile(r"(?<!\\)\|")
_COLUMN_GAP = " " * 3
#: A line that sets a field, as "Total: $5" and "port = 80" do.
_FIELD = re.compile(r"[^:=]{1,30}[:=] ")
_SPLIT_WORD = re.compile(r"(?<=[^\W\d])(?:[‐­]|-(?=\r?\n\s*[a-z]))\r?\n\s*")
#: A line of this many characters may have been broken to fit a page.
_FULL_LINE = 55
_LONGEST_LABEL, _LABEL_WORDS = 60, 5
_PROSE_FENCES = ("text", "txt", "plaintext", "markdown", "md")
#: A fence that names any other language holds code, whose commas and pipes part no columns.
_TABLE_FENCES = (*_PROSE_FENCES, "csv", "tsv", "")

Place = tuple[int, int]


class BlockKind(Enum):
    """What kind of block it is."""

    PROSE = auto()
    HEADING = auto()
    #: A table's first row, which names its columns.
    HEADER = auto()
    ROW = auto()
    #: One line of a fence.
    CODE = auto()


@dataclass(frozen=True)
class TextBlock:
    """A paragraph, a list's item, a heading, a table's row or a line of code, at characters `start` to `end`."""

    start: int
    end: int
    form: BlockKind = BlockKind.PROSE
    #: How many lists it is in, or a heading's level.
    depth: int = 0
    #: One of those lists is numbered.
    numbered: bool = False
    #: The inside of the fence that it is in.
    fence: Place | None = None
    #: A row's cells, each after the name of its column.
    cells: str = ""


def split_blocks(text: str) -> list[TextBlock]:
    """Every block, in order, without the marks of lists, quotations, fences and headings. No other word is left out."""
    lines = list(pairwise(accumulate(map(len, split_lines(text)), initial=0)))
    blocks: list[TextBlock] = []
    unread = set(range(len(lines)))
    lists: list[bool] = []
    for before, token in pairwise([None, *_PARSER.parse(text)]):
        assert token is not None
        if token.tag in ("ol", "ul"):
            lists = [*lists, token.tag == "ol"] if token.nesting > 0 else lists[:-1]
        if token.map is None or token.type not in ("fence", "inline"):
            continue
        first, last = token.map
        unread -= set(range(first, last))
        like = TextBlock(0, 0, BlockKind.PROSE, len(lists), any(lists))
        if token.type == "fence":
            # One word after the backticks names a language. More are text.
            unread |= {first} if len(token.info.split()) > 1 else set()
            if places := _places(text, token.content, lines[first + 1 : last]):
                language = token.info.strip().lower()
                form = BlockKind.PROSE if language in _PROSE_FENCES else BlockKind.CODE
                like = replace(like, form=form, fence=(places[0][0], places[-1][1]))
                if language in _TABLE_FENCES:
                    blocks += _of_lines(text, places, like)
                else:
                    blocks += [replace(like, start=start, end=end) for start, end in places]
            continue
        if before and before.type == "heading_open":
            like = TextBlock(0, 0, BlockKind.HEADING, int(before.tag[1]))
        blocks += _of_lines(text, _places(text, token.content, lines[first:last]), like)
    # The parser drops what is nested too deeply, and takes a line such as "1987." for an empty item.
    blocks += [TextBlock(*_stripped(text, *lines[n])) for n in unread if any(map(str.isalnum, text[slice(*lines[n])]))]
    return sorted(blocks, key=lambda block: block.start)


def split_lines(text: str) -> list[str]:
    """The lines as Markdown counts them, with their ends. `str.splitlines` would also break at a form feed."""
    return StringIO(text, newline="").readlines()


def plain(text: str) -> str:
    """A text on one line, with no bold or code marks, and with the words whole that a line's end had split."""
    return " ".join(_SPLIT_WORD.sub("", text).replace("**", "").replace("`", "").split())


def _places(text: str, content: str, lines: Sequence[Place]) -> list[Place]:
    """Where each line of a token's content stands, if it is not blank."""
    places = []
    for (start, end), line in zip(lines, content.split("\n"), strict=False):
        if line := line.strip():
            at = text.rfind(line, start, end)
            # A number of three digits is more likely a year or an amount than the place in a list.
            whole = at < 0 or sum(map(str.isdigit, text[start:at])) > 2
            places.append(_stripped(text, start, end) if whole else (at, at + len(line)))
    return places


def _stripped(text: str, start: int, end: int) -> Place:
    line = text[start:end]
    return end - len(line.lstrip()), start + len(line.rstrip())


def _of_lines(text: str, places: Sequence[Place], like: TextBlock) -> Iterator[TextBlock]:
    """The blocks of one paragraph or fence: the rows of a table, and lines, joined where they were wrapped."""
    lines = [text[start:end] for start, end in places]
    rows = _piped(lines) or _aligned(lines) or (_delimited(lines) if not like.depth or like.fence else {})
    columns: Sequence[str] = ()
    start = None
    for number, (place, line) in enumerate(zip(places, lines, strict=True)):
        if number in rows:
            form, cells = rows[number]
            if form is BlockKind.HEADER:
                columns = [plain(cell)[:_LONGEST_LABEL] for cell in cells]
            written = (
                ", ".join(filter(None, map(plain, cells))) if form is BlockKind.HEADER else labelled(columns, cells)
            )
            if any(map(str.isalnum, line)):
                yield replace(like, start=place[0], end=place[1], form=form, cells=written)
            continue
        start = place[0] if start is None else start
        goes_on = like.form is BlockKind.PROSE and number + 1 < len(lines) and number + 1 not in rows
        if not (goes_on and _is_wrapped(line, lines[number + 1], text[place[1] : places[number + 1][0]])):
            yield replace(like, start=start, end=place[1])
            start = None


def _is_wrapped(line: str, following: str, between: str) -> bool:
    if line.rstrip("*\"')”").endswith((".", ":", "!", "?", "。", ">")) or between.count("\n") > 1:
        return False
    if _COLUMN_GAP in line and _COLUMN_GAP in following and not following[0].islower():
        return False
    if len(line) >= _FULL_LINE:
        return not (_FIELD.match(line) and _FIELD.match(following))
    # An indented line explains the short one above it, as in a manual's list of options.
    is_term = line.startswith("-") or _FIELD.match(following)
    return (following[0].islower() or (following[0].isdigit() and line[-1].islower())) and not is_term


def _piped(lines: Sequence[str]) -> dict[int, tuple[BlockKind, list[str]]]:
    """The lines that are rows of a Markdown table, by their numbers. A table that was cut may have no header."""
    rows: dict[int, tuple[BlockKind, list[str]]] = {}
    for number, (line, following) in enumerate(pairwise([*lines, ""])):
        heads = "|" in following and "-" in following and not following.strip("|-: \t")
        if "|" in line and (heads or line.startswith("|") or number - 1 in rows):
            rows[number] = (BlockKind.HEADER if heads else BlockKind.ROW, _CELL_END.split(line.strip("|")))
    return rows


def _aligned(lines: Sequence[str]) -> dict[int, tuple[BlockKind, list[str]]]:
    """The same for three or more columns that are set apart by spaces, as in a manual page."""
    split = ([cell.lstrip(" ") for cell in line.split(_COLUMN_GAP) if cell] for line in lines)
    table = {number: cells for number, cells in enumerate(split) if len(cells) > 2}
    top = min(table, default=0)
    names = len(table.get(top, ()))
    if top + 1 not in table or len(table[top + 1]) != names or any(map(str.isdigit, lines[top])):
        return {}
    return {
        n: (BlockKind.ROW if n > top else BlockKind.HEADER, cells) for n, cells in table.items() if len(cells) == names
    }


def _delimited(lines: Sequence[str]) -> dict[int, tuple[BlockKind, list[str]]]:
    """The same for CSV or tab-separated text, whose header may stand below a title."""
    for delimiter in "\t;,":
        if not any(delimiter in line for line in lines[1:4]):
            continue
        try:
            table = [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines]
        except csv.Error:
            return {}
        for top, header in enumerate(table[: min(3, len(table) - 1)]):
            is_short = all(len(name.split()) <= _LABEL_WORDS for name in header)
            # A line that ends in a full stop or a colon is prose.
            is_header = len(header) > 1 and is_short and header[-1][-1:] not in ".!?:"
            # In "Tea: 4,200" the comma belongs to the number.
            is_header = is_header and not (delimiter == "," and header[0][-1:].isdigit() and header[1][:1].isdigit())
            # In "f(a, b)" it stands inside brackets.
            is_header = is_header and sum(map(header[0].count, "([{")) == sum(map(header[0].count, ")]}"))
            if is_header and len(table[top + 1]) == len(header) and table[top + 1][-1]:
                return {n: (BlockKind.ROW if n > top else BlockKind.HEADER, table[n]) for n in range(top, len(table))}
    return {}


def labelled(names: Sequence[str], values: Sequence[str]) -> str:
    """A row or a record that can be read alone, as "Plan: Pro; Fee: $20"."""
    cells = ((names[n] if n < len(names) else "", plain(value)) for n, value in enumerate(values))
    return "; ".join(f"{name}: {value}" if name else value for name, value in cells if value)
