"""Cutting withheld claims out of a draft."""

import re
from collections.abc import Iterator, Sequence

from glibguard.method.case import Case
from glibguard.method.decision import Decision
from glibguard.text.markdown import Form, split_blocks
from glibguard.text.statements import Role
from glibguard.text.words import content_keys
from glibguard.verdict import GAP, Action, Claim, Segment

_LINE = re.compile(r"\S[^\r\n]*")


def whole(draft: str, claims: Sequence[Claim]) -> tuple[Segment, ...]:
    """A draft that is served as it is, in pieces."""
    return tuple(_segments(draft, 0, [(claim.start, claim.end, claim) for claim in claims]))


def trimmed(case: Case, claims: Sequence[Claim], decision: Decision) -> tuple[Segment, ...]:
    """The reply with a mark for each gap. Its reasoning goes too, since that may hold what is withheld."""
    text, parsed = case.draft.text, case.parsed
    # With no reasoning it begins as the draft does, so that its start can be streamed before any gap is known.
    start = parsed.start and len(parsed.text) - len(parsed.reply.lstrip())
    gaps = [(claim.start, claim.end) for claim in claims if claim.action is Action.ABSTAIN]
    gaps += [] if decision.stop is None else [(decision.stop, len(text))]
    gaps += _fences(case, claims)
    gaps += _echoes(case, claims, start)
    places: list[tuple[int, int, Claim | None]] = [(*gap, None) for gap in gaps]
    places += [(claim.start, claim.end, claim) for claim in claims if claim.action is not Action.ABSTAIN]
    merged: list[tuple[int, int, Claim | None]] = []
    for first, last, claim in sorted(places, key=lambda place: (place[0], -place[1])):
        if (
            merged
            and merged[-1][2] is None
            and (first < merged[-1][1] or not (claim or text[merged[-1][1] : first].strip()))
        ):
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]), None)
        else:
            merged.append((first, last, claim))
    return tuple(_segments(text, start, merged))


def _segments(text: str, at: int, places: Sequence[tuple[int, int, Claim | None]]) -> Iterator[Segment]:
    for start, end, claim in places:
        if start > at:
            yield Segment(text[at:start])
        yield Segment(GAP, withheld=True) if claim is None else Segment(text[max(at, start) : end], claim)
        at = max(at, end)
    if text[at:]:
        yield Segment(text[at:])


def _fences(case: Case, claims: Sequence[Claim]) -> list[tuple[int, int]]:
    """The fenced JSON documents that have a withheld value. One with a hole in it could be taken for whole."""
    values = [
        claim.start - case.parsed.start
        for claim, opened in zip(claims, case.claims, strict=True)
        if claim.action is Action.ABSTAIN and opened.statement.role is Role.JSON
    ]
    return [
        (case.parsed.start + block.start, case.parsed.start + block.end)
        for block in (split_blocks(case.parsed.reply) if values else ())
        if block.form is Form.FENCE and any(block.start <= at < block.end for at in values)
    ]


def _echoes(case: Case, claims: Sequence[Claim], start: int) -> list[tuple[int, int]]:
    """The lines outside any claim, such as headings and code, that repeat a name or a number of a withheld one."""
    text = case.draft.text
    served = content_keys(" ".join(claim.text for claim in claims if claim.action is not Action.ABSTAIN))
    secret = frozenset(
        key
        for claim, opened in zip(claims, case.claims, strict=True)
        for span in opened.spans
        if claim.action is Action.ABSTAIN and not span.location.phrase
        for key in content_keys(case.text_of(span)) - served
    )
    # What comes before the first gap may have been streamed already, and was not withheld on its own account.
    between = zip([claim.end for claim in claims], [*(claim.start for claim in claims[1:]), len(text)], strict=True)
    first_gap = next(claim.start for claim in claims if claim.action is Action.ABSTAIN)
    stretches = [(start, claims[0].start)] * (claims[0].start == first_gap) + [p for p in between if p[1] >= first_gap]
    lines = (line for stretch in stretches for line in _LINE.finditer(text, *stretch))
    return [line.span() for line in lines if re.search(r"[^\W\d]", line[0]) and secret & content_keys(line[0])]
