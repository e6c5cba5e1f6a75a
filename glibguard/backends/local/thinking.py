"""A sequence's budget for reasoning, which is apart from that of its reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from glibguard.backends.local.detokenizer import Detokenizer
from glibguard.text.structure import before_reply, is_thinking

# Allows for the headers of a thought and of the next message. Any further reasoning counts towards the reply's budget.
_SPARE_TOKENS = 16


@dataclass(frozen=True)
class ThinkingBudget:
    """How long a sequence may think, and the ids that then end its thought."""

    limit: int
    closing: Sequence[int]
    #: The most tokens of reasoning and reply together.
    room: int
    #: Gives a reply's budget once there has been reasoning.
    after_reasoning: Callable[[int], int]


class Thought:
    """Follows one sequence's reasoning."""

    def __init__(self, budget: ThinkingBudget, starts_thinking: bool) -> None:
        self._budget, self._starts_thinking = budget, starts_thinking
        #: Whether the latest token came before the reply, and how many such tokens are outside the reply's budget.
        self.active, self.spent = starts_thinking, 0
        #: How many tokens came before the reply's first.
        self.leading = 0
        #: The ids that the sequence must write next.
        self.forced: list[int] = []
        self._closed = False
        self._close_if_due("")

    def follow(self, written: Detokenizer) -> None:
        """Take note of the latest token."""
        budget = self._budget
        self.active = bool(self.forced) or written.was_header or before_reply(written.text, self._starts_thinking)
        self.spent += self.active and self.spent < budget.limit + len(budget.closing) + _SPARE_TOKENS
        self.leading += self.active and self.leading == len(written.ids) - 1
        del self.forced[:1]
        self._close_if_due(written.text)

    def is_over(self, written: Detokenizer, budget: int) -> bool:
        """Whether the sequence has no token left, given this `budget` for its reply."""
        if self.spent and self._budget.limit:
            budget = self._budget.after_reasoning(budget)
        return len(written.ids) >= min(budget + self.spent, self._budget.room)

    def _close_if_due(self, text: str) -> None:
        if not self._closed and self.spent >= self._budget.limit and is_thinking(text, self._starts_thinking):
            self._closed, self.forced = True, list(self._budget.closing)
