"""Finding the quantities of a text in one pass."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import pairwise

from glibguard.text import languages
from glibguard.text.quantities import dates, numerals
from glibguard.text.quantities.measures import measure
from glibguard.text.quantities.phrases import has_decimal_comma, is_letter
from glibguard.text.quantities.quantity import Quantity

_VULGAR = numerals.VULGAR_FRACTIONS
_TOKEN = re.compile(rf"(?P<digit>[\d{_VULGAR}])|(?P<han>[{numerals.HAN_NUMERALS}])|[^\W\d_{_VULGAR}{languages.HAN}〇]+")
_POINTER = re.compile(r"\b(?:passage|source|document|excerpt|step)s? (?:\d\d?(?:,|,? and|,? or| &) ){0,3}\Z", re.I)
_RANGE_LINKS = ("-", "–", "—", "~", "到", "至", "to", "and", "or", "bis", "a")
_HALF_DAY, _ONE_PM = 12 * 60, 13 * 60
_ARTICLES = {"a": 1, "an": 1, "single": 1, "twice": 2, "both": 2}


def find_quantities(text: str, language: str | None = None, *, vague: bool = False) -> tuple[Quantity, ...]:
    """A text's quantities in order, and with `vague` also those that may be none, such as the pronoun "one".

    `language` decides the number words and whether "1.500" is 1,500. It is guessed by default.
    """
    found = list(scan(text, language or languages.language(text) or "en"))
    for place, (left, right) in enumerate(pairwise(found)):
        if text[left.end : right.start].strip() in _RANGE_LINKS:
            found[place] = _range_start(left, right)
    return tuple(quantity for quantity in found if vague or not quantity.vague)


def scan(text: str, language: str) -> Iterator[Quantity]:
    """Each quantity on its own, vague ones too, and with nothing taken from the other end of a range."""
    # `floor` is where the last quantity ended. The next one's sign or hedge cannot start before it.
    at = floor = 0
    while token := _TOKEN.search(text, at):
        found: Quantity | None = None
        if token["digit"]:
            found = _from_digit(text, token.start(), floor, language)
        elif not token["han"]:
            found = _from_word(text, token, floor, language)
        elif not text.startswith("百分之", token.start()):
            found = measure(text, numerals.read_han(text, token.start()), floor, english=False)
        if found:
            yield found
            floor = found.end
        at = max(floor, token.end())


def _from_digit(text: str, start: int, floor: int, language: str) -> Quantity:
    english = language == "en"
    if found := dates.read_date(text, start, english) or dates.read_time(text, start):
        return found
    number = numerals.read_digits(text, start, decimal_comma=has_decimal_comma(language))
    quantity = measure(text, number, floor, english)
    before = text[max(floor, quantity.start - 2) : quantity.start]
    named = is_letter(before[-1:]) or (before[1:] == "-" and before[0].isupper() and not quantity.units)
    # The digits of an order's or a part's number matter, where those of "B12" and "3D" are part of a name.
    if (named or is_letter(text[quantity.end : quantity.end + 1])) and number.end - start < 4:
        return replace(number, vague=True, numeral=(number.start, number.end))
    points = _POINTER.search(text, max(0, start - 30), start)
    return replace(quantity, vague=True) if points and not quantity.units else quantity


def _from_word(text: str, token: re.Match[str], floor: int, language: str) -> Quantity | None:
    word, (start, end), english = token[0].lower(), token.span(), language == "en"
    if word in dates.month_numbers():
        return dates.read_date(text, start, english)
    if word in dates.NAMED_HOURS:
        return dates.time(start, end, dates.NAMED_HOURS[word])
    if english and word in _ARTICLES:
        found = measure(text, Quantity(start, end, Fraction(_ARTICLES[word]), spelled=True), floor, english)
        if found.end == end and len(word) < 3:
            return None
        return replace(found, vague=found.number < 3, numeral=None if found.number < 3 else found.numeral)
    number = numerals.read_words(text, start, word, language if language in ("de", "es") else "en")
    return number and measure(text, number, floor, english)


def _range_start(left: Quantity, right: Quantity) -> Quantity:
    """The start of a range, with the scale and unit that only its end gives: "$5-10 million", "5 to 10 mg"."""
    if left.dimension == right.dimension == "time" and _ONE_PM < right.number < left.number + _HALF_DAY:
        # In "9:00-17:00" the start cannot be 9 pm.
        return replace(left, alternatives=())
    is_year = 1000 < left.number < 2100
    if not (left.is_amount and right.is_amount and 0 < left.number < right.number) or is_year:
        return left
    if right.scaled and not left.scaled:
        scale = Fraction(1000) ** ((len(str(int(right.number))) - 1) // 3)
        if left.number * scale < right.number:
            left = replace(left, number=left.number * scale, step=left.step * scale, scaled=True)
    return replace(left, units=right.units, vague=False, alternatives=()) if right.units and not left.units else left
