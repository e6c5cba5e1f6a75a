"""Reading data with the place of each value. In a tool call, models write it as JSON, as Python, or as a mix."""

import ast
import json
import math
import re
import warnings
from dataclasses import dataclass
from typing import Any

#: Every value's path repeats the keys above it, so they are cut to this many characters.
MAX_KEY = 200
#: A path keeps its first key and at most this many of its last, so that depth times width costs nothing.
_LAST_KEYS = 6
_MAX_DEPTH = 200
_STRING = re.compile(r"""\s*+("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')""", re.DOTALL)
_WORD = re.compile(r"\s*+([\w.+$@-]++)")
_SIGN = re.compile(r"\s*+(\S)")
_CLOSING = {"{": "}", "[": "]", "(": ")"}
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}


@dataclass(frozen=True)
class ValueSpan:
    """A value at characters `start` to `end`, without its quotes, under the keys in `path`."""

    start: int
    end: int
    path: str


class LiteralReader:
    """Reads on from character `at`, and notes the values that it passes. Bad syntax is a `ValueError`."""

    def __init__(self, text: str, at: int = 0, end: int | None = None) -> None:
        self.text, self.at, self.end = text, at, len(text) if end is None else end
        self.values: list[ValueSpan] = []

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """The pattern's match here, if it has one."""
        return pattern.match(self.text, self.at, self.end)

    def skip(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Move past the pattern if it is here."""
        if found := self.peek(pattern):
            self.at = found.end()
        return found

    def take(self, pattern: re.Pattern[str]) -> re.Match[str]:
        """Move past the pattern, which must be here."""
        if found := self.skip(pattern):
            return found
        raise ValueError("unexpected text")

    def sign(self, signs: str, *, required: bool = False) -> str:
        """Move past one of these characters if it is next, and return it."""
        if (found := self.peek(_SIGN)) and found[1] in signs:
            self.at = found.end()
            return found[1]
        if required:
            raise ValueError("unexpected text")
        return ""

    def note(self, start: int, end: int, path: str) -> None:
        """Note a value, unless it is empty."""
        if start < end:
            keys = path.split(".")
            self.values.append(ValueSpan(start, end, ".".join([*keys[:2], *keys[2:][-_LAST_KEYS:]])))

    def literal(self, path: str, depth: int = 0) -> Any:
        """A string, number, constant, list or object. Keyword arguments in brackets are an object."""
        if quoted := self.skip(_STRING):
            self.note(quoted.start(1) + 1, quoted.end(1) - 1, path)
            return _unquoted(quoted[1])
        if word := self.skip(_WORD):
            self.note(*word.span(1), path)
            return _constant(word[1])
        if depth > _MAX_DEPTH:
            raise ValueError("nested too deeply")
        bracket = self.sign("{[(", required=True)
        items: dict[str, Any] = {}
        while not self.sign(_CLOSING[bracket]):
            key = str(len(items)) if bracket == "[" else self._key()
            items[key] = self.literal(f"{path}.{key[:MAX_KEY]}", depth + 1)
            if self.sign("," + _CLOSING[bracket], required=True) != ",":
                break
        return list(items.values()) if bracket == "[" else items

    def _key(self) -> str:
        key = _unquoted(quoted[1]) if (quoted := self.skip(_STRING)) else self.take(_WORD)[1]
        self.sign(":=", required=True)
        # An escape may spell half of a surrogate pair, which no tokenizer takes.
        return key.encode(errors="replace").decode()


def _unquoted(string: str) -> str:
    if string.startswith('"'):
        return str(json.loads(string, strict=False))
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(string.replace("\n", r"\n")))
    except SyntaxError:
        raise ValueError("not a string") from None


def _constant(word: str) -> Any:
    if word.lower() in _CONSTANTS:
        return _CONSTANTS[word.lower()]
    number = json.loads(word)
    if isinstance(number, float) and not math.isfinite(number):
        raise ValueError("not strict JSON")
    return number
