"""What a verifier makes of a piece, and what every kind of verifier offers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from glibguard.claims.pieces import Piece
from glibguard.errors import JudgeError
from glibguard.turn.request import Request
from glibguard.verdict import Evidence


class OutageError(JudgeError):
    """The verifier's server failed, which says nothing of how well its model reads."""


@dataclass(frozen=True)
class Verification:
    """What the passages say of one piece. The risk model, and not the verifier, turns it into a risk."""

    #: Signs of doubt, by the names of their weights. Higher is riskier.
    features: Mapping[str, float]
    #: If the piece is wrong, the probability that the passages say otherwise, and are not just silent.
    contradicted: float = 0.0
    #: It is a courtesy, a neutral heading or the like.
    asserts_nothing: bool = False
    #: It only says that the answer is not known, or not in the passages.
    declines: bool = False
    #: What bears on it most, the closest first.
    evidence: tuple[Evidence, ...] = ()
    #: Why it may fail, for the operator. It may quote the piece.
    reason: str = field(default="", repr=False)
    #: Equations that lead from the passages' numbers to the piece's. They count only if code finds them right.
    #: `None` from a reader that cannot write any.
    working: str | None = field(default=None, repr=False)


class Reader(Protocol):
    """The model behind a `Verifier`."""

    @property
    def name(self) -> str:
        """What verdicts and calibrations record."""

    @property
    def remote(self) -> bool:
        """Whether each call is a request to a server, so that a reply is read in as few calls as it can be."""

    def read(self, request: Request, pieces: Sequence[Piece]) -> Sequence[Verification]:
        """One verification for each piece, against `request.turn.sources`. A failure raises `JudgeError`.

        `request.answer` is the reply so far.
        """
