"""Cutting withheld claims out of a draft."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from glibguard.claims.pieces import Role
from glibguard.decision.actions import Decision
from glibguard.decision.dependence import fences_of
from glibguard.features.state import CheckState
from glibguard.text.blocks import Place
from glibguard.text.words import content_keys
from glibguard.verdict import Action, Claim, Segment


def whole(draft: str, claims: Sequence[Claim]) -> tuple[Segment, ...]:
    """A draft that is served as it is, in pieces."""
    return tuple(_segments(draft, 0, [(claim.start, claim.end, claim) for claim in claims], ""))


def trimmed(state: CheckState, claims: Sequence[Claim], decision: Decision, mark: str) -> tuple[Segment, ...]:
    """The reply with a mark for each gap. Its reasoning goes too, since that may hold what is withheld."""
    text, parsed = state.draft.text, state.parsed
    # With no reasoning it begins as the draft does, so that its start can be streamed before any gap is known.
    start = parsed.start and len(parsed.text) - len(parsed.reply.lstrip())
    gaps = [(claim.start, claim.end) for claim in claims if claim.action is Action.ABSTAIN]
    gaps += [] if decision.stop is None else [(decision.stop, len(text))]
    gaps += [*_emptied_fences(state, claims), *_emptied_tables(state, claims), *_echoes(state, claims)]
    places: list[tuple[int, int, Claim | None]] = [(*gap, None) for gap in gaps]
    places += [(claim.start, claim.end, claim) for claim in claims if claim.action is not Action.ABSTAIN]
    merged: list[tuple[int, int, Claim | None]] = []
    for first, last, claim in sorted(places, key=lambda place: (place[0], -place[1])):
        # Only the marks of a list stand between two gaps that are one.
        between = text[merged[-1][1] : first].strip(" \t\r\n-*+>") if merged else ""
        if merged and merged[-1][2] is None and (first < merged[-1][1] or not (claim or between)):
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]), None)
        else:
            merged.append((first, last, claim))
    return tuple(_segments(text, start, merged, mark))


def _segments(text: str, at: int, places: Sequence[tuple[int, int, Claim | None]], mark: str) -> Iterator[Segment]:
    for start, end, claim in places:
        if start > at:
            yield Segment(text[at:start])
        yield Segment(mark, withheld=True) if claim is None else Segment(text[max(at, start) : end], claim)
        at = max(at, end)
    if text[at:]:
        yield Segment(text[at:])


def _emptied_fences(state: CheckState, claims: Sequence[Claim]) -> Iterator[Place]:
    """Each fence that has lost its claims, with the lines that open and close it."""
    text, lost = state.draft.text, [claim.start for claim in claims if claim.action is Action.ABSTAIN]
    at = 0
    for start, end in fences_of(state):
        while at < len(lost) and lost[at] < start:
            at += 1
        if at < len(lost) and lost[at] < end:
            opening = max(text.rfind(ticks, state.parsed.start, start) for ticks in ("```", "~~~"))
            rest = text[end : end + 200].lstrip(" \t\r\n>")
            closing = (
                text.index(rest[0], end) + len(rest) - len(rest.lstrip("`~"))
                if rest.startswith(("```", "~~~"))
                else end
            )
            yield len(text[:opening].rstrip("`~")), closing


def _emptied_tables(state: CheckState, claims: Sequence[Claim]) -> Iterator[Place]:
    """Each table that has lost every row, with its header."""
    actions = {claim.start: claim.action for claim in claims}
    for in_table, run in groupby(state.pieces, key=lambda piece: state.draft.text.startswith("|", piece.start)):
        header, *rows = run
        judged = {actions[piece.start] for piece in (header, *rows) if piece.start in actions}
        if in_table and header.role is Role.HEADING and judged == {Action.ABSTAIN}:
            yield header.start, (rows or [header])[-1].end


def _echoes(state: CheckState, claims: Sequence[Claim]) -> list[Place]:
    """The pieces that are no claims, such as headings, and repeat a name or a number of a withheld one."""
    secret: set[str] = set()
    served: set[str] = set()
    first_gap, streamed = None, state.parsed.start
    for claim, scored in zip(claims, state.claims, strict=True):
        if claim.action is Action.ABSTAIN:
            first_gap = first_gap or claim
            secret.update(*(content_keys(state.text_of(span)) for span in scored.spans if not span.location.phrase))
        else:
            served |= content_keys(claim.text)
            # What stands before a served claim may have been streamed, and was not withheld on its own account.
            streamed = streamed if first_gap else claim.end
    claimed = {claim.start for claim in claims}
    remarks = (piece for piece in state.pieces if piece.start >= streamed and piece.start not in claimed)
    return [(piece.start, piece.end) for piece in remarks if (content_keys(piece.text) & secret) - served]
