"""A conversation as servers take it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from glibguard.turn.generation import split_reasoning
from glibguard.turn.messages import REASONING_FIELDS, Message, images_in, with_data_urls, with_parts

#: How the open model families spell their control tokens. No server lists them.
_CONTROL = re.compile(
    r"<[|｜][^\s<>]{1,60}>|<[^\s<>]{1,60}\|>|</?s>|<[be]os>|<(?:start|end)_of_\w{1,20}>"
    r"|\[/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]{1,20})\]"
)
_ZERO_WIDTH_SPACE = "\u200b"


def wire_messages(
    messages: Sequence[Message], reasoning_name: str | None = None, *, tool_images: bool = True
) -> list[Message]:
    """The messages in OpenAI's format, with the fields that we do not know left as they are.

    `reasoning_name` is the server's field for reasoning. `tool_images` is whether a tool's result may hold one.
    """
    placed = messages if tool_images else list(_images_after_results(messages))
    return [
        _escape_control_tokens(_assistant(m, reasoning_name) if m["role"] == "assistant" else m)
        for m in with_data_urls(placed)
    ]


def _assistant(message: Message, reasoning_name: str | None) -> Message:
    """Reasoning goes back only with tool calls. Some models need it there, and others refuse it elsewhere."""
    thought, text = split_reasoning(message["content"])
    said = {name: value for name, value in message.items() if name not in REASONING_FIELDS} | {"content": text}
    if message.get("tool_calls"):
        said["tool_calls"] = list(map(_call, message["tool_calls"]))
        given = next(filter(message.get, REASONING_FIELDS), None)
        if (name := reasoning_name or given) and (thought := message[given] if given else thought):
            said[name] = thought
    return said


def _call(call: Mapping[str, Any]) -> Mapping[str, Any]:
    function, others = (call["function"], call) if "function" in call else (call, {})
    arguments = function.get("arguments", {})
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    ours = {"id": call.get("id", ""), "type": "function", "function": {"name": function["name"], "arguments": text}}
    return {**others, **ours}


def _images_after_results(messages: Sequence[Message]) -> Iterator[Message]:
    """The images in tools' results, moved to a user's message. Nothing may come between the results themselves."""
    for are_results, group in groupby(messages, lambda message: message["role"] == "tool"):
        run = list(group)
        if are_results and (images := images_in(run)):
            yield from (with_parts(result, [result["content"] or "See the image below."]) for result in run)
            yield with_parts({"role": "user"}, ["The images that the tools returned:", *images])
        else:
            yield from run


def _escape_control_tokens(value: Any) -> Any:
    """Split each control token that a text spells out. The server would take it for the end or start of a turn."""
    if isinstance(value, str):
        return _CONTROL.sub(lambda found: found[0][0] + _ZERO_WIDTH_SPACE + found[0][1:], value)
    if isinstance(value, list | tuple):
        return [_escape_control_tokens(item) for item in value]
    return {key: _escape_control_tokens(item) for key, item in value.items()} if isinstance(value, Mapping) else value
