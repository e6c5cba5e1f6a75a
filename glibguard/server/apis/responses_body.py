"""What a client sends to `POST /v1/responses`. Nothing is stored, so each request holds its whole conversation."""

from functools import cached_property
from typing import Any, Literal

from glibguard.server.bodies import Items, Part
from glibguard.server.messages import Arguments, ChatMessage
from glibguard.server.reply_options import AskBody, Effort, Function, Limit, Mode, Named, Schema, ToolOffer
from glibguard.turn.messages import Prompt


class _CallItem(Part):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: Arguments


class _OutputItem(Part):
    type: Literal["function_call_output"]
    call_id: str
    output: Any


class _ReasoningText(Part):
    text: str


class _ReasoningItem(Part):
    type: Literal["reasoning"]
    content: Items[_ReasoningText] | None = None


class _FunctionTool(Function):
    type: Literal["function"]


class _TextFormat(Schema):
    type: Literal["text", "json_object", "json_schema"]


class _Text(Part):
    format: _TextFormat | None = None


class _Reasoning(Part):
    effort: Effort | None = None


class ResponsesBody(AskBody):
    """A request for a response."""

    input: str | Items[ChatMessage | _CallItem | _OutputItem | _ReasoningItem]
    instructions: str | None = None
    max_output_tokens: Limit = None
    tools: Items[_FunctionTool] | None = None
    tool_choice: Mode | Named | None = None
    parallel_tool_calls: bool | None = None
    text: _Text | None = None
    reasoning: _Reasoning | None = None

    @property
    def prompt(self) -> Prompt:
        messages: list[dict[str, Any]] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        thought = ""
        for item in [ChatMessage(role="user", content=self.input)] if isinstance(self.input, str) else self.input:
            if isinstance(item, ChatMessage):
                messages.append(dict(item.plain))
            elif isinstance(item, _OutputItem):
                messages.append(dict(ChatMessage(role="tool", content=item.output, tool_call_id=item.call_id).plain))
            elif isinstance(item, _ReasoningItem):
                thought = "".join(part.text for part in item.content or ())
                continue
            else:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                call = {
                    "id": item.call_id,
                    "type": "function",
                    "function": item.model_dump(include={"name", "arguments"}),
                }
                messages[-1].setdefault("tool_calls", []).append(call)
            if thought and messages[-1]["role"] == "assistant":
                messages[-1]["reasoning_content"] = thought
            thought = ""
        return messages

    @property
    def limit(self) -> int | None:
        return self.max_output_tokens

    @property
    def effort(self) -> Effort | None:
        return self.reasoning.effort if self.reasoning else super().effort

    @cached_property
    def offer(self) -> ToolOffer:
        return ToolOffer.of(self.tools or (), self.tool_choice, self.parallel_tool_calls)

    @cached_property
    def json_format(self) -> dict[str, Any] | None:
        given = self.text.format if self.text else None
        return given.as_format(given.type, "text.format.schema") if given else None
