"""A reader's verifications with the exact matches beside them, each made once however often a stream asks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from glibguard.claims.pieces import Piece
from glibguard.conversation import Turn
from glibguard.engine.request import Request
from glibguard.errors import JudgeError
from glibguard.verdict import Evidence
from glibguard.verifiers.exact import ExactMatches, Given
from glibguard.verifiers.local import LocalReader, checkpoint_for, evidence_of, index_of
from glibguard.verifiers.verification import Reader, Verification

_TURNS_KEPT, _SOURCES_KEPT = 64, 8
_CLOSEST = 3

_given = lru_cache(_SOURCES_KEPT)(Given)


class EvidenceCheck:
    """What the pipeline asks of a verifier."""

    def __init__(self, reader: Reader, device: str | None = None) -> None:
        self.reader, self._device = reader, device
        self._local = LocalReader(device)
        self._known = lru_cache(_TURNS_KEPT)(lambda turn_id, turn: dict[Piece, Verification]())

    def verify(self, request: Request, pieces: Sequence[Piece]) -> list[Verification]:
        """What the turn's passages say of each piece."""
        turn = request.turn
        known = self._known(request.turn_id, turn)
        if new := [piece for piece in dict.fromkeys(pieces) if piece not in known]:
            found = self.reader.read(request, new)
            if len(found) != len(new):
                raise JudgeError("The verifier did not answer for every piece, so the draft could not be checked.")
            matches = ExactMatches(turn, _given(turn.sources))
            known.update((piece, matches.add_to(piece, one)) for piece, one in zip(new, found, strict=True))
        return [known[piece] for piece in pieces]

    def sort(self, request: Request, pieces: Sequence[Piece]) -> Sequence[Verification]:
        """For a reply from memory: which pieces assert nothing, and which decline. No server is asked."""
        return self._local.read(replace(request, turn=request.turn.without_sources()), pieces)

    def compare(self, request: Request, pieces: Sequence[Piece], sample: str) -> Sequence[Verification]:
        """What another reply to the same question says of each piece."""
        turn = replace(request.turn.without_sources(), context=(sample,))
        return (self._local if self.reader.remote else self.reader).read(replace(request, turn=turn), pieces)

    def closest(self, turn: Turn) -> tuple[Evidence, ...]:
        """The excerpts of the passages that bear most on the question. They tell nothing of the draft."""
        index = index_of(turn.sources, checkpoint_for(turn), self._device)
        found = (index.excerpts[number] for number in index.search(turn.question[-1000:], turn.last_question[-1000:]))
        return evidence_of(turn, found)[:_CLOSEST]
