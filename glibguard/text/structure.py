"""The parts of a reply that are not prose: reasoning blocks, JSON and tool calls."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from glibguard.text.calls import MARKUP, MarkedCalls, WrittenCall, call_in, marked_calls
from glibguard.text.literals import LiteralReader, ValueSpan

_OPEN, _CLOSE = "<think>", "</think>"
_OPENING = re.compile(rf"\s*(?:{MARKUP.pattern}|(?:```(?:json)?\s*)?(?:\{{\s*\"|\[\s*[{{\"]))")
_DOCUMENT = re.compile(r"(?:\A|```json|\A\s*+```)\s*+(?=[{\[])")


@dataclass(frozen=True)
class ToolCall:
    """A function that the model asks to have called."""

    name: str
    arguments: Mapping[str, Any]


def answer_start(text: str, starts_thinking: bool = False) -> int:
    """Where the reply proper begins, after any reasoning. It is the text's length if the reasoning never ends."""
    closed = text.rfind(_CLOSE)
    start = closed + len(_CLOSE) if closed >= 0 else 0
    unfinished = (starts_thinking and closed < 0) or text[start:].lstrip().startswith(_OPEN)
    return len(text) if unfinished else start


def is_thinking(text: str, starts_thinking: bool) -> bool:
    """Whether more text would still be reasoning."""
    return answer_start(text + ".", starts_thinking) > len(text)


def before_reply(text: str, starts_thinking: bool) -> bool:
    """Whether there is reasoning, and nothing yet after it but space."""
    start = answer_start(text + ".", starts_thinking)
    return start > 0 and not text[start:].strip()


def opens_json(text: str) -> bool:
    """Whether a reply begins as JSON or a tool call."""
    return bool(_OPENING.match(text))


class _JsonDocument(NamedTuple):
    start: int
    end: int
    data: Any
    values: list[ValueSpan]


def _documents(text: str, first: int = 0) -> Iterator[_JsonDocument]:
    """JSON that is the whole reply or a fenced block. Their values' paths start with their numbers, from `first`."""
    for found in _DOCUMENT.finditer(text):
        reader = LiteralReader(text, found.end())
        try:
            data = reader.literal(str(first))
            json.loads(text[found.end() : reader.at])
        except ValueError:
            continue
        if found[0].strip() or not text[reader.at :].replace("```json", "").replace("```", "").strip():
            yield _JsonDocument(found.end(), reader.at, data, reader.values)
            first += 1


def json_documents(text: str) -> list[tuple[int, int]]:
    """The characters of each JSON document whose values `json_values` gives. One with no value is read as prose."""
    return [(document.start, document.end) for document in _documents(text) if document.values]


def _is_document(text: str) -> bool:
    first = next(_documents(text), None) if text.lstrip().startswith(("{", "[")) else None
    return first is not None and not text[: first.start].strip()


def _marked(text: str) -> MarkedCalls:
    """Markup in the strings of a JSON reply is only text."""
    return MarkedCalls(rest=text) if _is_document(text) else marked_calls(text)


def json_values(text: str) -> list[ValueSpan]:
    """Every string, number and boolean value of a reply's JSON and tool calls, in order. Empty for prose."""
    marked = _marked(text)
    bare = (value for document in _documents(marked.rest, len(marked.calls)) for value in document.values)
    return sorted([*marked.values, *bare], key=lambda value: value.start)


def blanked(text: str, places: Sequence[tuple[int, int]]) -> str:
    """The text with line breaks in these places, so that nothing else moves."""
    parts, at = [], 0
    for start, end in places:
        parts += [text[at:start], "\n" * (end - start)]
        at = end
    return "".join([*parts, text[at:]])


def is_cut_json(text: str) -> bool:
    """Whether a reply ends inside a JSON document, bare or fenced."""
    last = text[text.rfind("```") :] if text.count("```") % 2 else text
    return opens_json(last) and not json_values(last)


def outside_calls(text: str) -> str:
    """The reply with line breaks in place of the calls that it sets off with markup."""
    return _marked(text).rest


def tool_calls(text: str, tools: Sequence[Mapping[str, Any]] = ()) -> tuple[ToolCall, ...]:
    """The calls in a reply, with markup or as bare JSON. `tools` say which arguments without quotes are strings."""
    marked = _marked(text)
    documents = (document.data for document in _documents(marked.rest))
    bare = (call_in(item) for parsed in documents for item in (parsed if isinstance(parsed, list) else [parsed]))
    schemas = {str(function.get("name")): function.get("parameters") for function in _functions(tools)}
    return tuple(_typed(call, schemas.get(call.name)) for call in (*marked.calls, *bare) if call)


def has_broken_call(text: str, tools: Sequence[Mapping[str, Any]]) -> bool:
    """Whether any of a reply looks like a call, and is none to a tool on offer. With none, prose may quote one."""
    rest = outside_calls(text)
    if not tools:
        return bool(MARKUP.match(rest.lstrip()))
    offered = [str(function.get("name")) for function in _functions(tools)]
    if (MARKUP.search(rest) and not _is_document(text)) or any(call.name not in offered for call in tool_calls(text)):
        return True
    names = "|".join(map(re.escape, offered))
    unmarked = rf"""["']name["']\s*:\s*["'](?:{names})["']|\A[\s`\[]*+(?:call:)?(?:{names})[({{]"""
    return bool(re.search(unmarked, rest)) and not tool_calls(rest)


def _functions(tools: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    return [tool["function"] if isinstance(tool.get("function"), Mapping) else tool for tool in tools]


def _typed(call: WrittenCall, schema: Any) -> ToolCall:
    match schema:
        case {"properties": Mapping() as properties}:
            texts = {key: text for key, text in call.unquoted.items() if _is_text(properties.get(key), text)}
            return ToolCall(call.name, {**call.arguments, **texts})
    return ToolCall(call.name, call.arguments)


def _is_text(schema: Any, text: str) -> bool:
    match schema:
        case {"type": "string"}:
            return True
        case {"type": [*kinds]}:
            return "string" in kinds and text not in ("null", "None")
        case {"anyOf": [*options]}:
            return _is_text({"type": [option.get("type") for option in options if isinstance(option, Mapping)]}, text)
    return False
