"""Cutting Markdown at its headings."""

import re
from collections.abc import Iterator
from itertools import pairwise

from markdown_it import MarkdownIt

from glibguard.text.blocks import plain, split_lines

# An underline is not taken for a heading, since the last line of a file's front matter has one.
_BLOCKS = MarkdownIt("commonmark").disable(["lheading", "inline"])
# A comment that is never closed hides the rest of its block. One between backticks is code, and is shown.
_COMMENT = re.compile(r"(`[^`\n]{1,500}`)|<!--.*?(?:-->|\Z)", re.DOTALL)
_LONGEST_HEADING = 80


def without_comments(markdown: str) -> str:
    """The text without its HTML comments, which no reader sees."""
    if "<!--" not in markdown:
        return markdown
    lines = split_lines(markdown)
    for token in _BLOCKS.parse(markdown):
        if token.map and token.type in ("html_block", "inline") and "<!--" in token.content:
            first, last = token.map
            shown = _COMMENT.sub(lambda found: found[1] or "", "".join(lines[first:last]))
            lines[first:last] = [shown, *[""] * (last - first - 1)]
    return "".join(lines)


def sections(markdown: str) -> Iterator[tuple[str, str]]:
    """Each heading, or "" before the first, with its text. That starts with the headings that it stands under."""
    lines = split_lines(markdown)
    found = [
        (token.map[0], int(token.tag[1]), plain(inside.content)[:_LONGEST_HEADING])
        for token, inside in pairwise(_BLOCKS.parse(markdown))
        if token.type == "heading_open" and token.level == 0 and token.map
    ]
    yield "", "".join(lines[: found[0][0]] if found else lines)
    above: list[tuple[int, str]] = []
    for (start, level, heading), (end, next_level, _) in pairwise([*found, (len(lines), 0, "")]):
        above = [(outer, line) for outer, line in above if outer < level]
        if next_level <= level or any(map(str.strip, lines[start + 1 : end])):
            yield heading, "".join([*(line for _, line in above), *lines[start:end]])
        above.append((level, f"{'#' * level} {heading}\n"))
