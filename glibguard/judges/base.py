"""What a judge is."""

from collections.abc import Sequence
from typing import Protocol

from glibguard.models.cache import Pair

__all__ = ["Judge", "Pair"]


class Judge(Protocol):
    """Compares answers. A judge may have a `name`, which calibrations record in place of its class's."""

    def support(self, question: str, pairs: Sequence[Pair]) -> Sequence[float]:
        """For each pair, how far the first text supports the answer that the second gives, from 0 to 1."""
