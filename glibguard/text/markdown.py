"""The blocks of a Markdown text, placed in its own characters."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from markdown_it import MarkdownIt
from markdown_it.token import Token

# The rules that are off would let indentation, an underline or a link definition take a sentence out of the prose.
_BLOCKS = MarkdownIt("commonmark", {"html": False}).enable("table").disable(["code", "lheading", "reference", "inline"])
_INLINE = MarkdownIt("zero").enable(["emphasis", "backticks", "escape", "entity"])
_LINE_END = re.compile(r"\r\n|\r|\n")
_CELL_END = re.compile(r"(?<!\\)\|")


class Form(Enum):
    """What kind of block it is."""

    PROSE = auto()
    HEADING = auto()
    ROW = auto()
    FENCE = auto()


@dataclass(frozen=True)
class Block:
    """A line of prose, a heading, a table's row or the inside of a fence, at characters `start` to `end`."""

    start: int
    end: int
    form: Form = Form.PROSE
    #: How many lists it is in, and whether one of them is numbered.
    depth: int = 0
    numbered: bool = False
    #: A fence's language.
    language: str = ""
    #: The names of a row's columns.
    columns: tuple[str, ...] = ()


def split_blocks(text: str) -> list[Block]:
    """Every block that holds text, in order, without the marks of lists, quotations and headings."""
    breaks = list(_LINE_END.finditer(text))
    lines = list(zip([0, *(b.end() for b in breaks)], [*(b.start() for b in breaks), len(text)], strict=True))
    blocks: list[Block] = []
    unread = set(range(len(lines)))
    lists: list[bool] = []
    columns: tuple[str, ...] = ()
    tokens = _BLOCKS.parse(text)
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.tag in ("ol", "ul"):
            lists = [*lists, token.tag == "ol"] if token.nesting > 0 else lists[:-1]
        if token.map is None or (before is None and token.nesting > 0 and token.tag != "table"):
            continue
        first, last = token.map
        if token.type == "table_open":
            columns = cells(text[slice(*lines[first])])
            unread -= {first, first + 1}
        elif token.type == "tr_open" and first in unread:
            blocks.append(Block(*lines[first], Form.ROW, columns=columns))
        elif token.type == "fence":
            inside = lines[first + 1 : first + 1 + len(_LINE_END.split(token.content.removesuffix("\n")))]
            if token.content.strip():
                blocks.append(Block(inside[0][0], inside[-1][1], Form.FENCE, language=token.info.strip().lower()))
        elif token.type == "inline" and before and before.tag not in ("th", "td"):
            form = Form.HEADING if before.type == "heading_open" else Form.PROSE
            blocks += [Block(*place, form, len(lists), any(lists)) for place in _content(text, token, lines)]
        else:
            continue
        if token.type != "table_open":
            unread -= set(range(first, last))
    # The parser drops what is nested too deeply.
    blocks += [Block(*lines[n]) for n in unread if re.search(r"[^\W\d]", text[slice(*lines[n])])]
    return sorted((block for block in blocks if text[block.start : block.end].strip()), key=lambda block: block.start)


def _content(text: str, token: Token, lines: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Where each line of a token's content stands."""
    assert token.map is not None
    for (start, end), line in zip(lines[slice(*token.map)], token.content.split("\n"), strict=False):
        at = text.rfind(line.strip(), start, end)
        yield (start, end) if at < 0 else (at, at + len(line.strip()))


def cells(row: str) -> tuple[str, ...]:
    """The cells of a table's row."""
    return tuple(plain(cell) for cell in _CELL_END.split(row.strip().strip("|")))


def labelled(columns: Sequence[str], values: Sequence[str]) -> str:
    """A table's row as a sentence that can be read without its header."""
    names = [*columns, *[""] * (len(values) - len(columns))]
    return "; ".join(f"{name}: {value}" if name else value for name, value in zip(names, values, strict=False) if value)


def plain(text: str) -> str:
    """A line without its emphasis."""
    if re.search(r"[*_`\\&]", text):
        text = "".join(part.content for part in _INLINE.parseInline(text)[0].children or ()).replace("**", "")
    return " ".join(text.split())
