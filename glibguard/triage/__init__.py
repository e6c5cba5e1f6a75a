"""Does a turn ask for facts? Decided from the prompt alone, before the model writes."""

from typing import Protocol

from glibguard.conversation import Turn
from glibguard.triage.embedding import EmbeddingTriage

__all__ = ["EmbeddingTriage", "Triage"]


class Triage(Protocol):
    """Tells turns that ask for facts from greetings, creative work, rewriting, code and opinions."""

    def needs_check(self, turn: Turn) -> bool:
        """False only when the reply will have nothing to check. A failure raises; it is never False."""
        ...
