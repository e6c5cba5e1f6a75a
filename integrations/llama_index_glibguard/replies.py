"""Between LlamaIndex's messages and responses, and the guard's messages and events."""

from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, ImageBlock, MessageRole, TextBlock

from glibguard.errors import InputError
from glibguard.runtime.streaming import Event, VerdictEvent
from glibguard.turn.images import ImageFile
from glibguard.turn.messages import Message, as_history
from glibguard.verdict import Verdict
from llama_index_glibguard.collecting import Verdicts, collections
from llama_index_glibguard.steps import follow_up

_ROLES = {"chatbot": "assistant", "model": "assistant", "function": "tool"}


def as_message(message: ChatMessage) -> Message:
    """A message's role, text and pictures. Content that the model would not see is refused."""
    if other := {block.block_type for block in message.blocks} - {"text", "image", "thinking", "cache"}:
        raise InputError(f"GlibGuardLLM takes text and pictures, but a message has a {min(other)} block. Leave it out.")
    call = {"tool_call_id": name} if (name := message.additional_kwargs.get("tool_call_id")) else {}
    plain = {"role": _ROLES.get(message.role.value, message.role.value), "content": message.content or "", **call}
    if not any(isinstance(block, ImageBlock) for block in message.blocks):
        return plain
    parts = [_part(block) for block in message.blocks if isinstance(block, TextBlock | ImageBlock)]
    return as_history([{**plain, "content": parts}])[0]


def _part(block: TextBlock | ImageBlock) -> dict[str, Any]:
    if isinstance(block, TextBlock):
        return {"type": "text", "text": block.text}
    # `resolve_image` would fetch a URL.
    if block.image is None and block.path is None:
        return {"type": "image", "image": ImageFile.from_data_url(str(block.url))}
    return {"type": "image", "image": block.path if block.image is None else block.resolve_image().read()}


@dataclass
class Reply:
    """One call's reply. It is made as the call starts, since a stream may be read outside the collecting block."""

    prompt: list[Message]
    reveal: bool
    _collections: tuple[Verdicts, ...] = field(default_factory=collections.get)
    _text: str = ""

    def whole(self, verdict: Verdict) -> ChatResponse:
        """The response of a call that is not streamed."""
        original = follow_up(self.prompt[-1]["content"]) if verdict.withholds else None
        return self._last(verdict, original or verdict.text, None)

    def stream(self, events: Generator[Event, None, None]) -> Generator[ChatResponse, None, None]:
        """A response for each piece of text, then one with the verdict."""
        with closing(events):
            for event in events:
                yield from self._pieces(event)

    async def astream(self, events: AsyncGenerator[Event, None]) -> AsyncGenerator[ChatResponse, None]:
        """`stream`, for asynchronous events."""
        async with aclosing(events):
            async for event in events:
                for piece in self._pieces(event):
                    yield piece

    def _pieces(self, event: Event) -> Iterator[ChatResponse]:
        if isinstance(event, VerdictEvent):
            yield self._last(event.verdict, self._text, "")
        elif event.text:
            self._text += event.text
            yield ChatResponse(message=_said(self._text), delta=event.text)

    def _last(self, verdict: Verdict, text: str, delta: str | None) -> ChatResponse:
        for collection in self._collections:
            collection.append(verdict)
        usage = verdict.public_usage
        counts = {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.draft_tokens + usage.sample_tokens}
        # The verdict stays off the message, which chat engines store and other LLMs send on with all its fields.
        return ChatResponse(
            message=_said(text),
            delta=delta,
            raw={"usage": {**counts, "total_tokens": sum(counts.values())}},
            additional_kwargs={"glibguard": verdict.to_dict(reveal=self.reveal)},
        )


def _said(text: str) -> ChatMessage:
    return ChatMessage(role=MessageRole.ASSISTANT, content=text)
