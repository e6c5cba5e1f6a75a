"""Pointing citations back at the documents that a framework joined into one passage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from glibguard.turn.conversation import Context, Passage, as_passages
from glibguard.verdict import Claim, Evidence, Verdict


def citing(verdict: Verdict, documents: Context) -> Verdict:
    """The verdict with each citation moved to the documents that hold its text. One that none holds stays."""
    passages = as_passages(documents)
    if not passages:
        return verdict

    def moved(claim: Claim) -> Claim:
        found = (new for old in claim.evidence for new in _places(old, passages))
        return replace(claim, evidence=tuple(dict.fromkeys(found)))

    segments = tuple(replace(segment, claim=segment.claim and moved(segment.claim)) for segment in verdict.segments)
    return replace(verdict, claims=tuple(map(moved, verdict.claims)), segments=segments)


def _places(cited: Evidence, passages: Sequence[Passage]) -> list[Evidence]:
    # A citation may run across the blank line between two documents, or between one and its metadata.
    parts = (place for part in cited.text.split("\n\n") for place in _holding(part.strip(), passages))
    return list(_holding(cited.text, passages)) or list(parts) or [cited]


def _holding(text: str, passages: Sequence[Passage]) -> Iterator[Evidence]:
    for passage in passages:
        if text and (start := passage.text.find(text)) >= 0:
            yield Evidence(passage.id, start, start + len(text), text)
