"""The text or the list that one cell of a table, or one field of a JSON row, holds."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress

from glibguard.errors import InputError
from glibguard.turn.messages import as_texts

_LITERAL_TOKEN = re.compile(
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


def as_items(value: object, name: str) -> Sequence[object]:
    """The items of a list, of a cell that spells one out, or of a cell with bars or line breaks between them."""
    value = unpacked(value, "[{")
    if isinstance(value, Mapping) and "text" in value:  # SQuAD's form
        value = value["text"]
    if not isinstance(value, str):
        return value if isinstance(value, list | tuple) else [value]
    text = value.strip()
    if text[:1] + text[-1:] == "[]" and (text[1] in "\"'" or "," in text.partition("]")[0]):
        raise InputError(f"`{name}` looks like a list, but is not a whole one. Write it as Ada|Bo, or as JSON.")
    return [item.strip() for item in text.replace("\n", "|").split("|")]


def as_list(value: object, name: str) -> tuple[str, ...] | None:
    """The texts in a cell or field. Only a list that was written empty gives `()`; a blank one gives `None`."""
    items = as_items(value, name)
    texts = tuple(text for item in items if (text := as_text(item, name)))
    return None if items and not texts else texts


def unpacked(value: object, openings: str = "[") -> object:
    """The list that a cell spells out, in JSON or as Python or NumPy prints it. Anything else is returned as it is."""
    if isinstance(value, str) and value.lstrip().startswith(tuple(openings)):
        for parse in (json.loads, _literal):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                if isinstance(parsed := parse(value.strip()), list | dict):
                    return parsed
    return value


def _literal(text: str) -> object:
    """NumPy prints no commas between items, and Python would join ['1969' '1970'] into one."""
    source, after_item = [], False
    for token in _LITERAL_TOKEN.finditer(text):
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
