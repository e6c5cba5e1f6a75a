"""Between LlamaIndex's messages and responses, and the guard's messages and events."""

from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing
from dataclasses import dataclass, field
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    ImageBlock,
    MessageRole,
    TextBlock,
    ThinkingBlock,
)

from glibguard.errors import InputError
from glibguard.runtime.streaming import Event, ReasoningSplitter, VerdictEvent
from glibguard.turn.generation import split_reasoning
from glibguard.turn.images import ImageFile
from glibguard.turn.messages import Message, as_history
from glibguard.verdict import Verdict
from llama_index_glibguard.steps import follow_up
from llama_index_glibguard.verdicts import Verdicts, collections

_ROLES = {"chatbot": "assistant", "model": "assistant", "function": "tool"}


def as_message(message: ChatMessage) -> Message:
    """A message's role, text and images. Content that the model would not see is refused."""
    if other := {block.block_type for block in message.blocks} - {"text", "image", "thinking", "cache"}:
        raise InputError(f"GlibGuardLLM takes text and images, but a message has a {min(other)} block. Leave it out.")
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
class ResponseBuilder:
    """Makes one call's responses. It is made as the call starts, since a stream may outlast `collect_verdicts`."""

    prompt: list[Message]
    reveal: bool
    _collections: tuple[Verdicts, ...] = field(default_factory=collections.get)
    _splitter: ReasoningSplitter = field(default_factory=ReasoningSplitter)

    def whole(self, verdict: Verdict) -> ChatResponse:
        """The response of a call that is not streamed."""
        original = follow_up(self.prompt[-1]["content"]) if verdict.withholds else None
        return self._with_verdict(ChatResponse(message=_message(*split_reasoning(original or verdict.text))), verdict)

    def stream(self, events: Generator[Event]) -> Generator[ChatResponse]:
        """A response for each piece of text, then one with the verdict."""
        with closing(events):
            for event in events:
                yield from self._responses(event)

    async def astream(self, events: AsyncGenerator[Event]) -> AsyncGenerator[ChatResponse]:
        """`stream`, for asynchronous events."""
        async with aclosing(events):
            async for event in events:
                for response in self._responses(event):
                    yield response

    def _responses(self, event: Event) -> Iterator[ChatResponse]:
        if isinstance(event, VerdictEvent):
            rest = self._splitter.rest(*split_reasoning(event.verdict.text))
            yield self._with_verdict(self._delta(*rest), event.verdict)
        elif any(added := self._splitter.add(event)):
            yield self._delta(*added)

    def _delta(self, reasoning: str, text: str) -> ChatResponse:
        message = _message(self._splitter.reasoning, self._splitter.text)
        thinking = {"thinking_delta": reasoning} if reasoning else {}
        return ChatResponse(message=message, delta=text, additional_kwargs=thinking)

    def _with_verdict(self, response: ChatResponse, verdict: Verdict) -> ChatResponse:
        for collection in self._collections:
            collection.append(verdict)
        usage = verdict.public_usage
        counts = {"prompt_tokens": usage.prompt_tokens, "completion_tokens": usage.draft_tokens + usage.sample_tokens}
        response.raw = {"usage": {**counts, "total_tokens": sum(counts.values())}}
        # The verdict stays off the message, which chat engines store and other LLMs send on with all its fields.
        response.additional_kwargs["glibguard"] = verdict.to_dict(reveal=self.reveal)
        return response


def _message(reasoning: str, text: str) -> ChatMessage:
    """Reasoning is never checked, so it goes in a block of its own, out of `content`."""
    thinking = [ThinkingBlock(content=reasoning)] if reasoning else []
    return ChatMessage(role=MessageRole.ASSISTANT, blocks=[*thinking, TextBlock(text=text)])
