"""`POST /v1/check`, which is our own."""

from typing import Any

from glibguard.server.bodies import Body, Choices, Context, Items
from glibguard.server.messages import ChatMessage
from glibguard.turn.messages import Prompt
from glibguard.turn.request import DEFAULT_MAX_NEW_TOKENS


class CheckBody(Body):
    """An answer that was written elsewhere."""

    question: str | Items[ChatMessage]
    answer: str
    context: Context = None
    choices: Choices = None

    @property
    def prompt(self) -> Prompt:
        """The question, or the conversation that ends in it."""
        return self.question if isinstance(self.question, str) else [message.plain for message in self.question]

    def options(self, max_tokens: int) -> dict[str, Any]:
        """The options of `GuardedGenerator.check`. The token limit bounds the samples."""
        budget = min(DEFAULT_MAX_NEW_TOKENS, max_tokens)
        return {**self.model_dump(include={"context", "choices"}), "max_new_tokens": budget}
