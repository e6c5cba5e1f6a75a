"""The text or the list that one cell of a table, or one field of a JSON row, holds."""

import ast
import json
import re
import warnings
from collections.abc import Mapping

from glibguard.errors import InputError
from glibguard.turn.messages import as_texts

_LIST = re.compile(r"""\s*+\[\s*+(?:[\]"'{]|array\(|[\[(]\s*+-?\d|[-\d.,\s]++\]\s*+$)""")
_TOKEN = re.compile(
    r"""(?P<dtype>,\s*+dtype=[^)]*+)|(?P<opening>array\(|[\[({])|(?P<closing>[\])}])|(?P<separator>[,:])"""
    r"""|'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?|[^\s\[\](){},:'"]++""",
    re.DOTALL,
)


def as_text(value: object, name: str) -> str | None:
    """A text or a number, without padding."""
    if value is None:
        return None
    if isinstance(value, int | float):
        value = str(value).removesuffix(".0")
    if not isinstance(value, str):
        raise InputError(f"`{name}` must be text, not {type(value).__name__}.")
    return as_texts(value, name)[0].replace("\r\n", "\n").replace("\xa0", " ").strip()


def as_list(value: object, name: str) -> tuple[str, ...] | None:
    """The items of a list, of a cell that spells one out, or of a cell with bars or line breaks between them."""
    if value is None:
        return None
    value = unpacked(value)
    if isinstance(value, str) and re.match(r"""\s*+\{\s*+["']""", value):
        value = _parsed(value)
    if isinstance(value, Mapping) and "text" in value:  # SQuAD's form
        value = value["text"]
    if isinstance(value, str):
        if re.match(r"""\s*+\[(?:["']|[^,\]]*+,)""", value) and value.rstrip().endswith("]"):
            raise InputError(f"`{name}` looks like a list, but is not a whole one. Write it as Ada|Bo, or as JSON.")
        value = re.split(r"[|\n]", value)
    items = value if isinstance(value, list | tuple) else [value]
    texts = tuple(text for item in items if (text := as_text(item, name)))
    # Blank gold answers are missing ones. Only a list that was written empty marks a question as unanswerable.
    return None if items and not texts else texts


def unpacked(value: object) -> object:
    """The list that a cell spells out, in JSON or as Python or NumPy prints it. Anything else is returned as it is."""
    return _parsed(value) if isinstance(value, str) and _LIST.match(value) else value


def _parsed(text: str) -> object:
    for parse in (json.loads, _literal):
        try:
            return parse(text.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text


def _literal(text: str) -> object:
    """NumPy prints no commas between items, and Python would join ['1969' '1970'] into one."""
    source, after_item = [], False
    for token in _TOKEN.finditer(text):
        kind = token.lastgroup
        if token[0] == "...":
            raise ValueError("NumPy left items out.")
        if after_item and kind in (None, "opening"):
            source.append(",")
        if kind != "dtype":
            source.append("(" if token[0] == "array(" else token[0])
            after_item = kind in (None, "closing")
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval("".join(source))
