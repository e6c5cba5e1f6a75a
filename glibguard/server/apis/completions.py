"""`POST /v1/completions`. The guard judges answers, so the prompt is put to the model as a user's message."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from glibguard.server.apis.base import Api, token_counts
from glibguard.server.replies import Json, ServedReply
from glibguard.server.reply_options import AskBody, Limit
from glibguard.turn.messages import Prompt

# LlamaIndex sends a chat as lines of "role: text", and ends with the assistant's label.
_LABEL = re.compile(r"(?:\A|\n)(\Asystem|user|assistant): ")


class _CompletionBody(AskBody):
    given: str | Annotated[list[str], Field(min_length=1, max_length=1)] = Field(alias="prompt")
    max_tokens: Limit = None

    @property
    def prompt(self) -> Prompt:
        text = self.given if isinstance(self.given, str) else self.given[0]
        before, *parts = _LABEL.split(text)
        if before or parts[-2:] != ["assistant", ""]:
            return text
        return [{"role": role, "content": said} for role, said in zip(parts[:-2:2], parts[1:-2:2], strict=True)]

    @property
    def limit(self) -> int | None:
        return self.max_tokens


class CompletionsApi(Api):
    """A `text_completion`, or its chunks."""

    reads = _CompletionBody

    def whole(self, reply: ServedReply) -> Json:
        return self._last(reply.text or "", reply) | {"usage": token_counts(reply)}

    def text(self, piece: str) -> Iterator[Json]:
        yield self._completion(piece)

    def closing(self, reply: ServedReply) -> Iterator[Json]:
        yield self._last("", reply)
        if self.body.streams_usage:
            yield self._completion("") | {"choices": [], "usage": token_counts(reply)}

    def _last(self, text: str, reply: ServedReply) -> Json:
        return self._completion(text, reply.finish_reason) | {"glibguard": reply.verdict}

    def _completion(self, text: str, finish_reason: str | None = None) -> Json:
        names = {"id": f"cmpl-{self._id}", "object": "text_completion", "model": self.model}
        choice = {"index": 0, "text": text, "logprobs": None, "finish_reason": finish_reason}
        return names | {"created": self._created, "choices": [choice]}
