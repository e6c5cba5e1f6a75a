"""`POST /v1/chat/completions`."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

from glibguard.server.apis.base import Api, token_counts
from glibguard.server.bodies import Items, Part
from glibguard.server.messages import ChatMessage
from glibguard.server.replies import Json, ServedCall, ServedReply
from glibguard.server.reply_options import AskBody, Function, Limit, Mode, Named, Schema, ToolOffer
from glibguard.turn.messages import Prompt


class _Tool(Part):
    type: Literal["function"]
    function: Function


class _Forced(Part):
    function: Named


class _Format(Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Schema = Schema()


class _ChatBody(AskBody):
    messages: Items[ChatMessage]
    max_tokens: Limit = None
    max_completion_tokens: Limit = None
    logprobs: bool | None = None
    tools: Items[_Tool] | None = None
    tool_choice: Mode | _Forced | None = None
    parallel_tool_calls: bool | None = None
    response_format: _Format | None = None

    @property
    def prompt(self) -> Prompt:
        return [message.plain for message in self.messages]

    @property
    def limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    @cached_property
    def offer(self) -> ToolOffer:
        choice = self.tool_choice.function if isinstance(self.tool_choice, _Forced) else self.tool_choice
        return ToolOffer.of([tool.function for tool in self.tools or ()], choice, self.parallel_tool_calls)

    @cached_property
    def json_format(self) -> dict[str, Any] | None:
        given = self.response_format
        return given.json_schema.as_format(given.type, "response_format.json_schema.schema") if given else None


class ChatApi(Api):
    """A `chat.completion`, or its chunks."""

    reads = _ChatBody
    body: _ChatBody

    def whole(self, reply: ServedReply) -> Json:
        message: Json = {"role": "assistant", "content": reply.text, "refusal": reply.refusal}
        message |= {"reasoning_content": reply.reasoning} if reply.reasoning else {}
        message |= {"tool_calls": list(map(_call, reply.calls))} if reply.calls else {}
        choice = {"index": 0, "message": message, **self._ending(reply)}
        return self._envelope("chat.completion", [choice]) | {"usage": token_counts(reply), "glibguard": reply.verdict}

    def opening(self) -> Iterator[Json]:
        # OpenAI's client would try to parse empty content beside a refusal.
        yield self._chunk({"role": "assistant", "content": None if self.body.structured else ""})

    def reasoning(self, piece: str) -> Iterator[Json]:
        yield self._chunk({"reasoning_content": piece})

    def text(self, piece: str) -> Iterator[Json]:
        yield self._chunk({"content": piece})

    def closing(self, reply: ServedReply) -> Iterator[Json]:
        if reply.refusal:
            yield self._chunk({"refusal": reply.refusal})
        for index, call in enumerate(reply.calls):
            yield self._chunk({"tool_calls": [{"index": index, **_call(call)}]})
        yield self._chunk({}, **self._ending(reply)) | {"glibguard": reply.verdict}
        if self.body.streams_usage:
            yield self._envelope("chat.completion.chunk", []) | {"usage": token_counts(reply)}

    def _ending(self, reply: ServedReply) -> Json:
        return {"logprobs": _logprobs(reply) if self.body.logprobs else None, "finish_reason": reply.finish_reason}

    def _chunk(self, delta: Json, **more: Any) -> Json:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None, **more}
        return self._envelope("chat.completion.chunk", [choice])

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        names = {"id": f"chatcmpl-{self._id}", "object": kind, "model": self.model}
        return names | {"created": self._created, "choices": choices}


def _call(call: ServedCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _logprobs(reply: ServedReply) -> Json | None:
    if reply.trace is None or (trace := reply.trace.to_dict())["logprob"] is None:
        return None
    # -9999 is OpenAI's stand-in for a value too low to give.
    content = [
        {"token": token, "logprob": -9999.0 if value is None else value, "bytes": [*token.encode()], "top_logprobs": []}
        for token, value in zip(trace["tokens"], trace["logprob"], strict=True)
    ]
    return {"content": content, "refusal": None}
