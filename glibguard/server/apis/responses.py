"""`POST /v1/responses`."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from glibguard.server.apis.base import Api
from glibguard.server.apis.responses_body import ResponsesBody
from glibguard.server.replies import Json, ServedCall, ServedReply
from glibguard.turn.generation import FinishReason

# LangChain parses a streamed reply by the format that comes back in `text`.
_ECHOED = {"instructions", "max_output_tokens", "temperature", "text", "top_p"}


class ResponsesApi(Api):
    """A `response`, or the events that build it."""

    reads = ResponsesBody
    body: ResponsesBody

    def __init__(self, raw: bytes, model: str, turn_id: str) -> None:
        super().__init__(raw, model, turn_id)
        self._numbers, self._writing = count(), False
        self._place: Json = {"item_id": f"msg_{self._id}", "output_index": 0, "content_index": 0}
        self._thought_place = self._place | {"item_id": f"rs_{self._id}"}
        #: The reasoning that has been streamed, while its item is open.
        self._thought: list[str] = []

    def whole(self, reply: ServedReply) -> Json:
        cut, usage = reply.finish_reason is FinishReason.LENGTH, reply.usage
        status = "incomplete" if cut else "completed"
        output = [_call(call) for call in reply.calls] or [self._message(status, [_part(reply)])]
        return self._response(status, [self._reasoning(reply.reasoning)] * bool(reply.reasoning) + output) | {
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": usage.draft_tokens,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.prompt_tokens + usage.draft_tokens,
            },
            "glibguard": reply.verdict,
        }

    def opening(self) -> Iterator[Json]:
        yield self._event("created", response=self._response("in_progress", []))

    def reasoning(self, piece: str) -> Iterator[Json]:
        if not self._thought:
            self._place["output_index"] = 1
            item = self._reasoning("") | {"status": "in_progress"}
            yield self._event("output_item.added", output_index=0, item=item)
        self._thought.append(piece)
        yield self._event("reasoning_text.delta", **self._thought_place, delta=piece)

    def text(self, piece: str) -> Iterator[Json]:
        yield from self._end_reasoning()
        yield from self._begin(_text(""))
        yield self._event("output_text.delta", **self._place, delta=piece, logprobs=[])

    def closing(self, reply: ServedReply) -> Iterator[Json]:
        yield from self._end_reasoning()
        response = self.whole(reply)
        items = [item for item in response["output"] if item["type"] != "reasoning"]
        for index, item in enumerate(items, self._place["output_index"]):
            yield from self._arguments(index, item) if reply.calls else self._end(reply)
            yield self._event("output_item.done", output_index=index, item=item)
        yield self._event(response["status"], response=response)

    def _end_reasoning(self) -> Iterator[Json]:
        if text := "".join(self._thought):
            self._thought = []
            yield self._event("reasoning_text.done", **self._thought_place, text=text)
            yield self._event("output_item.done", output_index=0, item=self._reasoning(text))

    def _reasoning(self, text: str) -> Json:
        names = {"id": self._thought_place["item_id"], "type": "reasoning", "status": "completed"}
        return names | {"summary": [], "content": [{"type": "reasoning_text", "text": text}]}

    def _begin(self, empty_part: Json) -> Iterator[Json]:
        if not self._writing:
            self._writing = True
            item = self._message("in_progress", [])
            yield self._event("output_item.added", output_index=self._place["output_index"], item=item)
            yield self._event("content_part.added", **self._place, part=empty_part)

    def _end(self, reply: ServedReply) -> Iterator[Json]:
        if reply.refusal:
            yield from self._begin(_part(reply) | {"refusal": ""})
            yield self._event("refusal.delta", **self._place, delta=reply.refusal)
            yield self._event("refusal.done", **self._place, refusal=reply.refusal)
        else:
            yield from self._begin(_text(""))
            yield self._event("output_text.done", **self._place, text=reply.text, logprobs=[])
        yield self._event("content_part.done", **self._place, part=_part(reply))

    def _arguments(self, index: int, call: Json) -> Iterator[Json]:
        place, arguments = {"item_id": call["id"], "output_index": index}, call["arguments"]
        yield self._event(
            "output_item.added", output_index=index, item=call | {"arguments": "", "status": "in_progress"}
        )
        yield self._event("function_call_arguments.delta", **place, delta=arguments)
        yield self._event("function_call_arguments.done", **place, name=call["name"], arguments=arguments)

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers), **fields}

    def _message(self, status: str, content: list[Json]) -> Json:
        names = {"id": self._place["item_id"], "type": "message", "role": "assistant"}
        return names | {"status": status, "content": content}

    def _response(self, status: str, output: list[Json]) -> Json:
        offer = self.body.offer
        return self.body.model_dump(include=_ECHOED, by_alias=True, exclude_unset=True) | {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": self._created,
            "model": self.model,
            "status": status,
            "error": None,
            "output": output,
            "tools": [{"type": "function", **tool["function"]} for tool in offer.tools],
            "tool_choice": "required" if offer.required else "auto",
            "parallel_tool_calls": offer.parallel,
        }


def _text(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": []}


def _part(reply: ServedReply) -> Json:
    return {"type": "refusal", "refusal": reply.refusal} if reply.refusal else _text(reply.text or "")


def _call(call: ServedCall) -> Json:
    names = {"id": f"fc_{call.id[:40]}", "call_id": call.id, "type": "function_call", "status": "completed"}
    return names | {"name": call.name, "arguments": call.arguments}
