"""What a locator is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from glibguard.turn.conversation import Turn

PROSE_CHARACTERS = 24


@dataclass(frozen=True)
class Location:
    """Characters `start` to `end` of a reply, which state something that can be right or wrong."""

    start: int
    end: int
    #: The characters that a judge should read, such as the whole sentence. `None` means just these.
    claim: tuple[int, int] | None = None
    #: It is not the kind of thing that was asked for, such as a phrase where the question wants a number.
    vague: bool = False
    #: It is running text, which only the end of its sentence completes.
    phrase: bool = False
    #: Locations with the same slot in two replies answer the same part of the question.
    slot: str = ""
    #: The exact value that it stands for, such as a label. Two values agree only if they are equal.
    value: str | None = None
    #: It is one of several things that the reply could rightly have named.
    chosen: bool = False
    #: It is a number or a date.
    numeric: bool = False

    @property
    def prose(self) -> bool:
        """Whether it is a phrase long enough to be worded in many ways, and to hold other claims."""
        return self.phrase and self.end - self.start >= PROSE_CHARACTERS


class Locator(Protocol):
    """Finds the answer. A locator may have a `name`, which calibrations record in place of its class's."""

    def locate(self, turn: Turn, reply: str) -> Sequence[Location]:
        """Where `reply` answers the question, in order. Empty if it has none, and then the whole reply is scored."""
