"""The parts of a reply that are not prose: reasoning blocks, JSON and tool calls."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

_OPEN, _CLOSE = "<think>", "</think>"
#: Every value's path repeats the keys above it, so they are cut to this many characters.
_MAX_KEY = 200
_WRAPPER = re.compile(r"</?tool_call>|\[TOOL_CALLS\]|```(?:json)?")
_OPENING = re.compile(r"\s*(?:<tool_call>|\[TOOL_CALLS\]|(?:```(?:json)?\s*)?(?:\{\s*\"|\[\s*[{\"]))")
_DOCUMENT = re.compile(r"(?:\A|<tool_call>|\[TOOL_CALLS\]|```json|\A\s*```)\s*(?=[{\[])")
# As far as a document can reach: outside its strings, JSON has no backslash and no wrapper.
_EXTENT = re.compile(r'(?:"(?:[^"\\]|\\.)*+"|(?!\[TOOL_CALLS\])[^"\\`<])*+')
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[{}\[\]:,]|[^\s{}\[\]:,"]+')


@dataclass(frozen=True)
class ToolCall:
    """A function that the model asks to have called."""

    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class Value:
    """A JSON value at characters `start` to `end`, without its quotes, under the keys in `path`."""

    start: int
    end: int
    path: str


def answer_start(text: str, starts_thinking: bool = False) -> int:
    """Where the reply proper begins, after any reasoning. It is the text's length if the reasoning never ends."""
    closed = text.rfind(_CLOSE)
    start = closed + len(_CLOSE) if closed >= 0 else 0
    unfinished = (starts_thinking and closed < 0) or text[start:].lstrip().startswith(_OPEN)
    return len(text) if unfinished else start


def opens_json(text: str) -> bool:
    """Whether a reply begins as JSON or a tool call."""
    return bool(_OPENING.match(text))


def _documents(text: str) -> Iterator[tuple[int, int, Any]]:
    """JSON that is the whole reply, a fenced block or a tool call."""
    for found in _DOCUMENT.finditer(text):
        extent = _EXTENT.match(text, found.end())
        try:
            # A failure costs as much as the text before it, in which the decoder counts lines, so it gets a slice.
            parsed, length = json.JSONDecoder(parse_constant=_refuse).raw_decode(extent[0] if extent else "")
        except (ValueError, RecursionError):
            continue
        end = found.end() + length
        if found[0].strip() or not _WRAPPER.sub("", text[end:]).strip():
            yield found.end(), end, parsed


def _refuse(constant: str) -> None:
    raise ValueError("not strict JSON")


def json_values(text: str) -> list[Value]:
    """Every string, number and boolean value of a JSON reply. Empty for prose."""
    values = []
    for number, (start, end, _) in enumerate(_documents(text)):
        path: list[str | int] = [number]
        tokens = list(_JSON_TOKEN.finditer(text, start, end))
        for token, following in pairwise(tokens):
            if token[0] in ("{", "["):
                path.append(0)
            elif token[0] in ("}", "]"):
                path.pop()
            elif following[0] == ":":
                path[-1] = token[0].strip('"')[:_MAX_KEY]
            elif token[0] == "," and isinstance(path[-1], int):
                path[-1] += 1
            elif token[0] not in (",", ":", '""'):
                quoted = token[0].startswith('"')
                values.append(Value(token.start() + quoted, token.end() - quoted, ".".join(map(str, path))))
    return values


def tool_calls(text: str) -> tuple[ToolCall, ...]:
    """The calls in a reply: `{"name": ..., "arguments": {...}}` objects, bare, in a list or in `<tool_call>` tags."""
    calls = []
    for _, _, parsed in _documents(text):
        for item in parsed if isinstance(parsed, list) else [parsed]:
            if isinstance(item, dict) and isinstance(item.get("name"), str):
                arguments = item.get("arguments", item.get("parameters"))
                if isinstance(arguments, dict):
                    calls.append(ToolCall(item["name"], arguments))
    return tuple(calls)
