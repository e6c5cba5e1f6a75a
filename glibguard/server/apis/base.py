"""What the handler needs of an API."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

from glibguard.server.replies import Json, ServedReply
from glibguard.server.reply_options import AskBody


class Api(ABC):
    """One request, and its reply as a document or as events."""

    reads: ClassVar[type[AskBody]]

    def __init__(self, raw: bytes, model: str, turn_id: str) -> None:
        self.body = self.reads.parse(raw)
        #: It becomes the fallback's name once a verdict says so.
        self.model = model
        self._id, self._created = turn_id, int(time.time())

    @abstractmethod
    def whole(self, reply: ServedReply) -> Json:
        """The reply that is not streamed."""

    def opening(self) -> Iterator[Json]:
        """The events that begin a stream."""
        yield from ()

    def more(self, reasoning: str, text: str) -> Iterator[Json]:
        """The events for more of the reply. Either part may be empty."""
        yield from self.reasoning(reasoning) if reasoning else ()
        yield from self.text(text) if text else ()

    def reasoning(self, piece: str) -> Iterator[Json]:
        """The events for more of the reasoning, if the API has a place for it."""
        yield from ()

    @abstractmethod
    def text(self, piece: str) -> Iterator[Json]:
        """The events for more of the text."""

    @abstractmethod
    def closing(self, reply: ServedReply) -> Iterator[Json]:
        """The events that follow the text. One of them has the verdict."""


def token_counts(reply: ServedReply) -> Json:
    """`usage`, as both kinds of completion give it."""
    prompt, draft = reply.usage.prompt_tokens, reply.usage.draft_tokens
    return {"prompt_tokens": prompt, "completion_tokens": draft, "total_tokens": prompt + draft}
