"""What a guard asks of its triage."""

from typing import Protocol, runtime_checkable

from glibguard.turn.conversation import Turn


class Triage(Protocol):
    """Tells the turns whose replies are checked from the others. A turn with passages is checked whatever it says."""

    def needs_check(self, turn: Turn) -> bool:
        """False only when the reply will have nothing to check. A failure raises; it is never False."""


@runtime_checkable
class IntentTriage(Triage, Protocol):
    """A triage that also says how much of a reply to check. With any other, all of a checked reply is."""

    def classify(self, turn: Turn) -> Turn:
        """The turn with its `intent`, and with any text to rewrite or translate among its passages."""
