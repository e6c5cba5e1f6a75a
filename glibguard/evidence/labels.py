"""The unit that a JSON key or a column's header gives to a bare number."""

import re
from bisect import bisect
from dataclasses import replace

from glibguard.text.quantities import Quantity, Unit
from glibguard.text.quantities.units import CURRENCIES, scale_names, unit_names

_KEY = re.compile(r"""([^\n:={},"'|]{1,50})["']? ?[:=] *["']?\Z""")
_LINE = re.compile(r"[^\n]+")
_CELL_MARKS = "|\t;,"
_LABEL_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[^\W\d_]+|°[CF]|[^\w\s()\[\]\"'*.,:-]")
_CURRENCY = re.compile(r"""currency\w{0,5}["']? ?[:=] *["']?([a-z]{3})\b""", re.IGNORECASE)


class Labels:
    """The keys and column headers of a text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._starts: list[int] = []
        self._cells: list[tuple[int, str]] = []
        self._index_tables()
        #: The currencies that fields such as `"currency": "EUR"` name.
        self.currencies = frozenset(code.upper() for code in _CURRENCY.findall(text)) & frozenset(CURRENCIES)

    def _index_tables(self) -> None:
        mark, header = "", [""]
        for line in _LINE.finditer(self._text):
            cells = line[0].split(mark) if mark else []
            if len(cells) != len(header):
                mark = next((mark for mark in _CELL_MARKS if mark in line[0]), "")
                # A comma with a space after it is prose.
                mark = "" if mark in ",;" and f"{mark} " in line[0] else mark
                header = line[0].split(mark) if mark else [""]
                continue
            start = line.start()
            for cell, label in zip(cells, header, strict=True):
                self._starts.append(start)
                self._cells.append((start + len(cell), label[:60]))
                start += len(cell) + 1

    def _label(self, number: Quantity) -> str:
        if key := _KEY.search(self._text, max(0, number.start - 56), number.start):
            return key[1]
        index = bisect(self._starts, number.start) - 1
        return self._cells[index][1] if index >= 0 and number.end <= self._cells[index][0] else ""

    def labelled(self, number: Quantity) -> Quantity:
        """The number with its label's unit and scale: "weight_kg", "Dose (mg)", "Sales ($ millions)"."""
        label = re.split(r"(?:\b|_)[Pp]er(?:\b|_)|(?<=[a-z])Per(?=[A-Z])|/(?!h\b)", self._label(number))[0]
        words = _LABEL_WORD.findall(label)
        units: tuple[Unit, ...] = ()
        for place, word in enumerate(words):
            if scales := scale_names().get(word.removesuffix("s"), english=True):
                number = replace(number, number=number.number * scales[0], step=number.step * scales[0])
            # A short name is a unit only at the end: "min_order" and "price_in_store" have none.
            elif word.lower() != "in" and (place == len(words) - 1 > 0 or len(word) > 3 or not word.isalpha()):
                named = unit_names().get(" ".join(words[max(0, place - 1) : place + 1]), english=True)
                units = named or unit_names().get(word, english=True) or units
        return replace(number, units=units)
