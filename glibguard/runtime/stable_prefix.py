"""The stable prefix of an unfinished reply: the pieces that later text cannot change."""

import re
from collections.abc import Sequence
from itertools import takewhile

from glibguard.claims.citations import without_marks
from glibguard.claims.pieces import Piece, Role, split_pieces
from glibguard.features.replies import ParsedReply, read
from glibguard.locators.choices import lettered_options
from glibguard.text.blocks import split_blocks
from glibguard.text.languages import has_letter
from glibguard.text.words import split_sentences
from glibguard.turn.generation import Generation

_OPEN_MARK = re.compile(r"(?:[\[(【][^\[\]()【】\n]{0,100}|<(?:s(?:up?)?|sup>[^\n]{0,20})?)\Z")
#: A made-up continuation, which lengthens the last line and adds a paragraph with a new name and number. What is parsed
#: the same with it and without it is taken not to depend on the text that follows.
_CONTINUATION = " goes on for many more words than any fragment has.\n\nIt quizzed Qwyx Vlorp 86413 times."


def stable_pieces(reply: str) -> list[Piece]:
    """The first pieces, as far as they will be the same in the finished reply."""
    if not (limit := unfinished_from(reply)):
        return []
    last_line = reply.rfind("\n") + 1
    line_before = reply.rfind("\n", 0, max(0, last_line - 1)) + 1

    def is_stable(pair: tuple[Piece, Piece]) -> bool:
        piece = pair[0]
        # A line with no full stop may yet prove to be wrapped, or a table's header, until the next one is complete.
        closed = without_marks(piece.text).rstrip(" *\"'”)").endswith((".", "!", "?", "。", "！", "？"))
        return piece == pair[1] and piece.end <= limit and (closed or piece.end < line_before)

    pairs = zip(split_pieces(reply), split_pieces(reply + _CONTINUATION), strict=False)
    same = [piece for piece, _ in takewhile(is_stable, pairs)]
    while same and same[-1].role in (Role.LEAD_IN, Role.HEADING):
        same.pop()
    return same


def answers_are_stable(parsed: ParsedReply, pieces: Sequence[Piece], remarks: Sequence[Piece]) -> bool:
    """Whether the heuristic's answers lie in these pieces of the draft, and will be the finished reply's too."""
    if parsed.turn.choices or lettered_options(parsed.turn.question):
        # A conclusion may yet name another label.
        return False
    inside = all(
        any(piece.start <= place.start < piece.end for piece in pieces)
        and (place.claim or (0, place.end))[1] <= pieces[-1].end
        for place in parsed.answers
    )
    return (
        inside and read(parsed.turn, Generation(parsed.text + _CONTINUATION), None, remarks).answers == parsed.answers
    )


def unfinished_from(reply: str) -> int:
    """Where the last sentence starts, or the fence or table row that it is in. A citation mark starts no sentence."""
    bracket = _OPEN_MARK.search(reply, max(0, len(reply) - 101))
    masked = without_marks(reply[: bracket.start()] if bracket else reply)
    at = next((start for start, end in reversed(split_sentences(masked)) if has_letter(masked[start:end])), 0)
    line = reply.rfind("\n", 0, at) + 1
    if "|" in reply[line:].partition("\n")[0]:
        at = line
    fences = (block.fence for block in split_blocks(reply) if block.fence) if "```" in reply or "~~~" in reply else ()
    return next((start for start, end in fences if start <= at < end), at)
