"""The unit that a JSON key or a column's header gives to a bare number."""

import re
from dataclasses import replace

from glibguard.text.quantities import Quantity, Unit
from glibguard.text.quantities.units import CURRENCIES, scale_names, unit_names

_KEY = re.compile(r"""([^\n:;={},"'|]{1,60})["']? ?[:=] *["']?\Z""")
_SCALE = re.compile(r"(?:\bin |[($€£] ?)([A-Za-z]{6,9})s\b")
_LABEL_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[^\W\d_]+|°[CF]|[^\w\s()\[\]\"'*.,:-]")
_CURRENCY = re.compile(r"""currency\w{0,5}["']? ?[:=] *["']?([a-z]{3})\b""", re.IGNORECASE)


class Labels:
    """The keys of a text, in which a table's cells stand after the names of their columns."""

    def __init__(self, text: str) -> None:
        self._text = text
        #: The currencies that fields such as `"currency": "EUR"` name.
        self.currencies = frozenset(code.upper() for code in _CURRENCY.findall(text)) & frozenset(CURRENCIES)
        scales = (scale_names().get(word.lower(), english=True) for word in _SCALE.findall(text))
        #: The factor that a title such as "($ millions)" gives to the numbers under it, or 1.
        self.scale = next((found[0] for found in scales if found), 1)

    def _label(self, number: Quantity) -> str:
        key = _KEY.search(self._text, max(0, number.start - 66), number.start)
        return key[1] if key else ""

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
