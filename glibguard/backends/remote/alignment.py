"""Sharing a reply's text out among its tokens.

What the tokens spell is often not the text. It may run on into a stop string or an end marker, wrap reasoning and tool
calls in the model's own markup, or have U+FFFD where a token holds part of a character.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

_REPLACEMENT = "\ufffd"

#: A place in what the tokens spell, and the same place in the text.
Knot = tuple[int, int]


@dataclass(frozen=True)
class Anchor:
    """Characters of the text that the model wrote as they stand."""

    start: int
    end: int
    #: Some servers give no tokens for reasoning.
    optional: bool = False


def align(pieces: Sequence[str], text: str, anchors: Sequence[Anchor]) -> tuple[str, ...] | None:
    """What each of the tokens `pieces` adds to `text`, or `None` if they do not account for it."""
    joined = "".join(pieces)
    knots = [(len(text), len(text))] if joined.startswith(text) else _anchored(joined, text, anchors)
    if knots is None and _REPLACEMENT in joined:
        knots = _around_replacements(pieces, text)
    if knots is None or not pieces:
        return None
    # Between knots the text is spread evenly, rounding down, so the token that completes a character gets all of it.
    places, positions = zip((0, 0), *knots, (len(joined), len(text)), strict=True)
    ends = np.interp(list(accumulate(map(len, pieces[:-1]))), places, positions).astype(int).tolist()
    return tuple(text[start:end] for start, end in pairwise([0, *ends, len(text)]))


def _anchored(joined: str, text: str, anchors: Sequence[Anchor]) -> list[Knot] | None:
    knots: list[Knot] = []
    at, find = 0, joined.find
    for anchor in anchors:
        part = text[anchor.start : anchor.end]
        core, start = part.strip(), anchor.end - len(part.lstrip())
        if (found := find(core, at)) >= 0:
            at, find = found + len(core), joined.find
            knots += [(found, start), (at, start + len(core))]
        elif anchor.optional:
            # Reasoning that was not recognised may still be there, and may hold the answer's words.
            find = joined.rfind
        else:
            return None
    return knots


def _around_replacements(pieces: Sequence[str], text: str) -> list[Knot] | None:
    knots: list[Knot] = []
    place = at = slack = 0
    for piece in pieces:
        if _REPLACEMENT in piece or not piece:
            slack += len(piece)
        elif (found := text.find(piece, at, at + slack + len(piece))) >= 0:
            at, slack = found + len(piece), 0
            knots += [(place, found), (place + len(piece), at)]
        else:
            break
        place += len(piece)
    return [*knots, (place, len(text))] if at + slack >= len(text) else None
