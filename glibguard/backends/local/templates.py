"""Fitting a conversation to a chat template. What a template leaves out is written into the messages as text."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, Self

from glibguard.errors import InputError
from glibguard.turn.messages import Message

_TOOL_PROMPT = (
    "You can call these functions:\n{}\n"
    'To call one, reply with only <tool_call>{{"name": "function_name", "arguments": {{"key": "value"}}}}</tool_call>'
)
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}}
_TOOL = {"type": "function", "function": {"name": "probe_tool", "description": "A tool.", "parameters": _PARAMETERS}}
_ASKED: Message = {"role": "user", "content": "?"}
_CALL = {"id": "probecall", "type": "function", "function": {"name": "probe_tool", "arguments": {"key": "probe_value"}}}
_CALLED: Message = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_RESULT: Message = {"role": "tool", "content": "probe_result", "tool_call_id": "probecall", "name": "probe_tool"}


@dataclass(frozen=True)
class TemplateSupport:
    """What a template shows to its model."""

    system: bool = True
    tools: bool = False
    calls: bool = False
    results: bool = False

    @classmethod
    def probe(cls, render: Callable[[list[Message], list[Any]], str]) -> Self:
        """Found by rendering, since a template's source may name what it then drops."""

        def shown(messages: list[Message], *tools: Any) -> str:
            try:
                return render(messages, list(tools))
            except InputError:
                return ""

        tools, loop = "probe_tool" in shown([_ASKED], _TOOL), shown([_ASKED, _CALLED, _RESULT], _TOOL)
        # A result that reads just like the user's words may be taken for a new request.
        marks_results = loop != shown([_ASKED, _CALLED, {**_RESULT, "role": "user"}], _TOOL)
        return cls(
            "probe_system" in shown([{"role": "system", "content": "probe_system"}, _ASKED]),
            tools,
            tools and "probe_value" in loop,
            tools and "probe_result" in loop and marks_results,
        )

    def fit(self, messages: Sequence[Message], tools: Sequence[Any]) -> list[Message]:
        """The messages, holding all that the model must see and the template would not show."""
        fitted: list[Message] = []
        for before, message in zip([None, *messages], messages, strict=False):
            if message.get("tool_calls"):
                message = self._calling(message)
            elif message["role"] == "tool" and not self.results:
                # Some templates insist that the user and the assistant take turns.
                earlier = [fitted.pop()["content"]] if before and before["role"] == "tool" else []
                result = f"<tool_response>{message['content']}</tool_response>"
                message = {"role": "user", "content": "\n".join([*earlier, result])}
            fitted.append(message)
        if tools and not self.tools:
            system = [fitted.pop(0)["content"]] if fitted[0]["role"] == "system" else []
            offer = _TOOL_PROMPT.format("\n".join(_json(tool.get("function", tool)) for tool in tools))
            fitted.insert(0, {"role": "system", "content": "\n\n".join([*system, offer])})
        if not self.system and [message["role"] for message in fitted[:2]] == ["system", "user"]:
            fitted[:2] = [{**fitted[1], "content": f"{fitted[0]['content']}\n\n{fitted[1]['content']}"}]
        return fitted

    def _calling(self, message: Message) -> Message:
        calls = [{**call, "type": "function", "function": _function(call)} for call in _listed(message)]
        if self.calls:
            return {**message, "tool_calls": calls}
        written = "".join(f"<tool_call>{_json(call['function'])}</tool_call>" for call in calls)
        return {"role": message["role"], "content": message["content"] + written}


def with_short_ids(messages: Sequence[Message]) -> list[Message]:
    """Every call and result with an id of nine letters and digits, as Mistral's templates demand.

    Results that have no id answer the calls that have none, in order.
    """
    calls, results = count(), count()

    def short(given: Any, numbers: Iterator[int]) -> str:
        return hashlib.sha256(ascii(given or next(numbers)).encode()).hexdigest()[:9]

    fitted: list[Message] = []
    for message in messages:
        if message.get("tool_calls"):
            message = {**message, "tool_calls": [{**c, "id": short(c.get("id"), calls)} for c in _listed(message)]}
        elif message["role"] == "tool":
            message = {**message, "tool_call_id": short(message.get("tool_call_id"), results)}
        fitted.append(message)
    return fitted


def _listed(message: Message) -> Sequence[Mapping[str, Any]]:
    calls = message["tool_calls"]
    if isinstance(calls, Sequence) and all(
        isinstance(call, Mapping) and isinstance(call.get("function", call), Mapping) for call in calls
    ):
        return calls
    raise InputError("A message's tool_calls must be a list of calls in OpenAI's format.")


def _function(call: Mapping[str, Any]) -> dict[str, Any]:
    """Templates take arguments as an object, where OpenAI's format has a string of JSON."""
    function = call.get("function", call)
    arguments = function.get("arguments") or {}
    try:
        return {
            "name": function["name"],
            "arguments": json.loads(arguments) if isinstance(arguments, str) else arguments,
        }
    except KeyError, ValueError, RecursionError:
        raise InputError(
            "An earlier tool call needs a 'name', and JSON as its 'arguments'. Mend or remove it."
        ) from None


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
