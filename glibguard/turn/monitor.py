"""Checking a draft while it is written, as a back end sees it."""

from collections.abc import Sequence
from typing import Protocol

from glibguard.turn.generation import Generation
from glibguard.turn.sampling import Sampling


class Monitor(Protocol):
    """Reads a draft as it grows. A back end may ignore it, or its samplings, and the reply is the same."""

    @property
    def stopped(self) -> bool:
        """Whether the turn is settled, so that the draft should be handed over as it stands."""

    @property
    def wanted(self) -> Sampling | None:
        """What it needs in order to go on. Forks are at tokens that it has been given."""

    def add(self, position: int, token: Generation) -> None:
        """Take the draft's next token. At position 0 it starts over."""

    def give(self, drawn: Sequence[Generation]) -> None:
        """Take the answer to `wanted`."""
