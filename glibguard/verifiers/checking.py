"""A reader's verifications with the exact matches beside them, each made once however often a stream asks."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from glibguard.claims.pieces import Piece
from glibguard.errors import JudgeError
from glibguard.turn.conversation import Turn
from glibguard.turn.request import Request
from glibguard.verdict import Evidence
from glibguard.verifiers.exact import ExactMatches, Given
from glibguard.verifiers.exam import Exam
from glibguard.verifiers.local import LocalReader, checkpoint_for, evidence_of, index_of
from glibguard.verifiers.retrieval import Index
from glibguard.verifiers.verification import Reader, Verification

_SOURCES_KEPT = 8
_CLOSEST = 3

_given = lru_cache(_SOURCES_KEPT)(Given)


@dataclass(frozen=True)
class _Reading:
    """A request's one reader, and what it has said so far."""

    reader: Reader
    known: dict[Turn, dict[Piece, Verification]] = field(default_factory=dict)


class EvidenceCheck:
    """What the pipeline asks of a verifier. A candidate that passes its `exam` takes the place of `reader`."""

    def __init__(self, reader: Reader, device: str | None = None, exam: Exam | None = None) -> None:
        self._reader, self._device, self._exam = reader, device, exam
        self._local = LocalReader(device)
        # All copies of a request share its `cancelled` event, so a reading is kept for just as long as they are.
        self._readings: WeakKeyDictionary[threading.Event, _Reading] = WeakKeyDictionary()

    @property
    def reader(self) -> Reader:
        """The reader in force."""
        return self._exam.candidate if self._exam and self._exam.passed else self._reader

    @property
    def may_ask_server(self) -> bool:
        """Whether the next turn's reader may be a remote one."""
        return self.reader.remote or (self._exam is not None and self._exam.passed is not False)

    def reader_for(self, request: Request) -> Reader:
        """The reader of a request with evidence, from its first piece to its last. Any exam that is due comes first."""
        return self._reading(request).reader

    def without_exam(self) -> EvidenceCheck:
        """A check that keeps to the reader in force."""
        return EvidenceCheck(self.reader, self._device) if self._exam else self

    def _reading(self, request: Request) -> _Reading:
        if self._exam and request.cancelled not in self._readings:
            self._exam.settle(request.cancelled)
        return self._readings.setdefault(request.cancelled, _Reading(self.reader))

    def verify(self, request: Request, pieces: Sequence[Piece]) -> list[Verification]:
        """What the turn's passages say of each piece."""
        turn, reading = request.turn, self._reading(request)
        known = reading.known.setdefault(turn, {})
        if new := [piece for piece in dict.fromkeys(pieces) if piece not in known]:
            found = reading.reader.read(request, new)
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
        if self.reader.remote:
            # By words alone, so that a verifier on a server needs no model on this machine.
            index = Index(turn.sources, lambda texts: np.zeros((len(texts), 1), np.float32))
        else:
            index = index_of(turn.sources, checkpoint_for(turn), self._device)
        found = (index.excerpts[number] for number in index.search(turn.question[-1000:]))
        return evidence_of(turn, found)[:_CLOSEST]
