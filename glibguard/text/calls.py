"""Tool calls that a reply sets off with markup, in every family's syntax.

    {"name": "sky", "arguments": {"city": "Oslo"}}                   Qwen3, SmolLM3, Llama, Mistral Nemo
    sky{"city": "Oslo"}                                              gpt-oss, Mistral, Gemma 4, DeepSeek V3
    [sky(city="Oslo")]                                               LFM, OLMo
    sky<arg_key>city</arg_key><arg_value>Oslo</arg_value>            GLM
    <function=sky><parameter=city>Oslo</parameter></function>        Qwen3.5, Qwen3-Coder, Nemotron
    <invoke name="sky"><parameter name="city">Oslo</parameter>...    DeepSeek V4, MiniCPM, Muse

transformers' response parser gives no places in the text, which claims need, and few tokenizers ship a template for it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from glibguard.text.literals import MAX_KEY, LiteralReader, ValueSpan

#: The keys under which a call in JSON gives its name, and its arguments.
_NAME_KEYS, _ARGUMENT_KEYS = ("name", "tool_name"), ("arguments", "parameters", "args")

_SPACE = r"(?:\w{1,16}: ?|｜DSML｜ ?)"
_WRAPPER = rf"(?:tool_call|{_SPACE}?function_calls|{_SPACE}calls)"
_OPENER = rf"<{_WRAPPER}>|\[TOOL_CALLS\]|<\|(?:tool_call\|?|tool_call_start\||python_tag\|)>"
_CLOSER = rf"</{_WRAPPER}>|<tool_call\|>|<\|(?:/tool_call|tool_call_end)\|>"
_ELEMENT = rf'<{_SPACE}?(?:function|invoke)(?:=| name=")'
#: A piece of a call's markup.
MARKUP = re.compile(rf"{_OPENER}|{_CLOSER}|{_ELEMENT}|</function>|<arg_key>|<parameter[= ]|\bto=functions\.")
_START = re.compile(rf"{MARKUP.pattern}|\A\s*+(?=\[[\w.-]++\(\s*+\w++=)")
_OPENERS = re.compile(rf"(?:\s*+(?:{_OPENER}|```json))*+\s*+")
_CLOSERS = re.compile(rf"(?:\s*+(?:{_CLOSER}|```(?!\w)))*+")
_NAME = re.compile(r"\s*+(?:call:|function )?(?:functions\.)?([\w.-]++)\s*+(?:\[ARGS\]|```json)?\s*+")
_ANOTHER = re.compile(r"[\s,;]++(?=[\w.-]++\(|\{)")
_FUNCTION = re.compile(rf'{_ELEMENT}([\w.-]++)"?>')
_FUNCTION_END = re.compile(rf"\s*+</{_SPACE}?(?:function|invoke)>")
#: An argument in XML elements, and one in GLM's tags.
_PARAMETER = re.compile(
    rf'\s*+<{_SPACE}?param(?:eter)?(?:=| name=")(?P<key>[^"<>]++)"?(?: string="(?P<text>\w+)")?>'
    rf"(?:<!\[CDATA\[(?P<data>.*?)\]\]>|(?!<!\[CDATA\[)\n?(?P<value>(?:(?!<{_SPACE}?param(?:eter)?[= ]).)*?)\n?)"
    rf"</{_SPACE}?param(?:eter)?>",
    re.DOTALL,
)
_KEY = re.compile(
    r"\s*+<arg_key>(?P<key>[^<>]++)</arg_key>\s*+<arg_value>(?P<value>(?:(?!<arg_key>).)*?)</arg_value>", re.DOTALL
)
_KEYS_END = re.compile(r"\s*+</tool_call>")


@dataclass(frozen=True)
class WrittenCall:
    """A call as it was written."""

    name: str
    arguments: Mapping[str, Any]
    #: The text of each argument that had no quotes. Only the tool's schema says whether `12` is a string.
    unquoted: Mapping[str, str] = field(default_factory=dict)


@dataclass
class MarkedCalls:
    """The calls in a reply, up to the first markup that is no call."""

    calls: list[WrittenCall] = field(default_factory=list)
    #: Their names and arguments, with the paths that they would have in a list of calls in JSON.
    values: list[ValueSpan] = field(default_factory=list)
    #: The reply with a line break for each character of theirs.
    rest: str = ""


def call_in(data: Any) -> WrittenCall | None:
    """The call that a JSON object stands for."""
    if not isinstance(data, dict):
        return None
    name, arguments = (next((data[key] for key in keys if key in data), None) for keys in (_NAME_KEYS, _ARGUMENT_KEYS))
    return WrittenCall(name, arguments) if isinstance(name, str) and isinstance(arguments, dict) else None


def marked_calls(reply: str) -> MarkedCalls:
    """Read a reply's calls."""
    found, pieces, at = MarkedCalls(), [], 0
    while start := _START.search(reply, at):
        reader = _CallReader(reply, start.start())
        try:
            calls = reader.calls(len(found.calls))
        except ValueError:
            break
        found.calls += calls
        found.values += reader.values
        pieces += [reply[at : start.start()], "\n" * (reader.at - start.start())]
        at = reader.at
    found.rest = "".join([*pieces, reply[at:]])
    return found


class _CallReader(LiteralReader):
    def calls(self, number: int) -> list[WrittenCall]:
        """The calls within one piece of markup, the first of which has this number in its reply."""
        self.skip(_OPENERS)
        listed = self.sign("[")
        calls = [self._call(number)]
        while self.skip(_ANOTHER):
            calls.append(self._call(number + len(calls)))
        if listed:
            self.sign("]", required=True)
        self.skip(_CLOSERS)
        return calls

    def _call(self, number: int) -> WrittenCall:
        name = self.skip(_NAME)
        # A message's recipient may stand before a call that names it again.
        if name and self.peek(MARKUP) and not (self.peek(_KEY) or self.peek(_KEYS_END)):
            self.skip(_OPENERS)
            name = None
        if name is None and not self.peek(_FUNCTION):
            return self._object(number)
        named = name or self.take(_FUNCTION)
        self.note(*named.span(1), f"{number}.name")
        path = f"{number}.arguments"
        if name is None:
            return self._tagged(named[1], path, _PARAMETER, _FUNCTION_END)
        if self.text.startswith(("{", "("), self.at):
            return WrittenCall(named[1], self.literal(path))
        return self._tagged(named[1], path, _KEY, _KEYS_END)

    def _object(self, number: int) -> WrittenCall:
        first = len(self.values)
        if (call := call_in(self.literal(str(number)))) is None:
            raise ValueError("not a call")
        # An id is random, and no argument.
        kept = (*_NAME_KEYS, *_ARGUMENT_KEYS)
        self.values[first:] = [value for value in self.values[first:] if value.path.split(".")[1] in kept]
        return call

    def _tagged(self, name: str, path: str, argument: re.Pattern[str], end: re.Pattern[str]) -> WrittenCall:
        arguments, unquoted = {}, {}
        while not self.skip(end):
            given = self.take(argument)
            tag = given.groupdict()
            span, its_path = given.span(given.lastgroup or 0), f"{path}.{tag['key'][:MAX_KEY]}"
            text = unquoted[tag["key"]] = self.text[slice(*span)]
            arguments[tag["key"]] = self._typed(*span, its_path, is_text=tag.get("text") == "true" or text[:1] in "'\"")
        return WrittenCall(name, arguments, unquoted)

    def _typed(self, start: int, end: int, path: str, *, is_text: bool) -> Any:
        """What a text without quotes spells: a number, a constant, a list or an object, and otherwise itself."""
        inner = LiteralReader(self.text, start, end)
        try:
            data = inner.literal(path)
        except ValueError:
            is_text = True
        if is_text or self.text[inner.at : end].strip():
            self.note(start, end, path)
            return self.text[start:end]
        self.values += inner.values
        return data
