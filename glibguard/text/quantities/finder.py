"""Finding the quantities of a text in one pass."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from glibguard.text import languages
from glibguard.text.quantities import dates, numerals
from glibguard.text.quantities.measures import measure
from glibguard.text.quantities.phrases import is_letter
from glibguard.text.quantities.quantity import ONE, Hedge, Quantity
from glibguard.text.quantities.units import CURRENCIES

_VULGAR = numerals.VULGAR_FRACTIONS
_TOKEN = re.compile(rf"(?P<digit>[\d{_VULGAR}])|(?P<han>[{numerals.HAN_NUMERALS}])|[^\W\d_{_VULGAR}{languages.HAN}〇]+")
_NUMBERING = re.compile(r"\d\d?[.)]\**[ \t]")
_CITATION = re.compile(r"\[\^?\d\d?\]")
_POINTER = re.compile(r"\b(?:passage|source|document|excerpt|step)s? (?:\d\d?(?:,|,? and|,? or| &) ){0,3}\Z", re.I)
_RANGE = re.compile(r" ?(?:[-–—~〜到至]|to|and|or|through|bis|und|a|y|à) ?|-? to |-to-")
_COMPOUND = re.compile(r",? ?|,? and ")
_ARTICLES = {"a": 1, "an": 1, "single": 1, "twice": 2, "both": 2}


def find_quantities(text: str, language: str | None = None, *, vague: bool = False) -> tuple[Quantity, ...]:
    """A text's quantities in order, and with `vague` also those that may be none, such as the pronoun "one".

    `language` decides the number words and whether "1.500" is 1,500. It is guessed by default.
    """
    found: list[Quantity] = []
    for quantity in scan(text, language or languages.language(text[:2000]) or "en"):
        if found and quantity.start - found[-1].end <= 9:
            found[-1:] = _join(text, found[-1], quantity)
        else:
            found.append(quantity)
    return tuple(quantity for quantity in found if vague or not quantity.vague)


def scan(text: str, language: str) -> Iterator[Quantity]:
    """Each quantity on its own, vague ones too, with no ranges or compounds made of neighbours."""
    at = floor = 0
    while token := _TOKEN.search(text, at):
        if token["digit"]:
            found = _from_digit(text, token.start(), floor, language)
        elif text.startswith("百分之", token.start()):
            found = []
        elif token["han"]:
            found = [measure(text, numerals.read_han(text, token.start()), floor, english=False)]
        else:
            found = _from_word(text, token, floor, language)
        yield from found
        floor = found[-1].end if found else floor
        at = max(floor, token.end())


def _from_digit(text: str, start: int, floor: int, language: str) -> list[Quantity]:
    english = language == "en"
    if found := dates.read_dates(text, start, english):
        return found
    if time := dates.read_time(text, start):
        return [time]
    number = numerals.read_digits(text, start, decimal_comma=language in ("de", "es"))
    if _NUMBERING.match(text, start) and _opens_line(text, start):
        return [replace(number, vague=True, numeral=(number.start, number.end))]
    quantity = measure(text, number, floor, english)
    before = text[max(floor, quantity.start - 2) : quantity.start]
    named = is_letter(before[-1:]) or (before[1:] == "-" and before[0].isupper() and not quantity.units)
    # The digits of an order's or a part's number matter, where those of "B12" and "3D" are part of a name.
    if (named or is_letter(text[quantity.end : quantity.end + 1])) and number.end - start < 4:
        return [replace(number, vague=True, numeral=(number.start, number.end))]
    cited = (start and _CITATION.match(text, start - 1)) or _POINTER.search(text, max(0, start - 30), start)
    return [replace(quantity, vague=True) if cited and not quantity.units else quantity]


def _opens_line(text: str, start: int) -> bool:
    return not text[max(0, start - 9) : start].rpartition("\n")[2].strip(" \t#*(")


def _from_word(text: str, token: re.Match[str], floor: int, language: str) -> list[Quantity]:
    word, (start, end), english = token[0].lower(), token.span(), language == "en"
    if word in dates.month_numbers():
        return dates.read_dates(text, start, english)
    if word in dates.NAMED_HOURS:
        return [dates.time(start, end, dates.NAMED_HOURS[word])]
    if english and word in _ARTICLES:
        found = measure(text, Quantity(start, end, Fraction(_ARTICLES[word]), spelled=True), floor, english)
        if found.end == end and len(word) < 3:
            return []
        return [replace(found, vague=found.number < 3, numeral=None if found.number < 3 else found.numeral)]
    number = numerals.read_words(text, start, word, language if language in ("de", "es") else "en")
    if number and (time := dates.read_hour(text, number)):
        return [time]
    return [measure(text, number, floor, english)] if number else []


def _join(text: str, left: Quantity, right: Quantity) -> list[Quantity]:
    """Two neighbours, as the ends of a range, as one compound measure, or as they are."""
    gap = text[left.end : right.start]
    ranged = _RANGE.fullmatch(gap) and (left.spelled or not left.vague)
    if ranged and (ends := _range(left, right, dashed=not gap.strip().isalpha())):
        return ends
    measured = bool(left.units) and left.dimension in ("duration", "length", "mass") and len(left.parts) < 3
    if measured and left.dimension == right.dimension and _COMPOUND.fullmatch(gap):
        last, unit = (left.parts or (left,))[-1].units[0], right.units[0]
        if 0 < right.number * unit.size < last.size and unit.size < last.size:
            number = left.number * left.units[0].size / unit.size + right.number
            parts = (*(left.parts or (left,)), right)
            return [replace(right, start=left.start, number=number, units=(unit,), hedge=left.hedge, parts=parts)]
    # As in "1億2000万円".
    if not gap and left.scaled and not left.units and 0 < right.number < left.step:
        number, numeral = left.number + right.number, right.numeral and (left.start, right.numeral[1])
        return [replace(right, start=left.start, number=number, numeral=numeral, hedge=left.hedge)]
    return [left, right]


def _range(left: Quantity, right: Quantity, dashed: bool) -> list[Quantity]:
    """The ends of a range, each with what only the other says: "$5-10 million", "9-12 April", "1984-85"."""
    whole = not left.units and left.number.denominator == 1
    if right.dimension == "date":
        year, month, day = dates.date_fields(right.number)
        if whole and 0 < left.number < day:
            return [dates.date(left.start, left.end, year, month, int(left.number)), right]
    elif right.dimension == "time":
        if whole and 0 < left.number <= 24:
            return [dates.time(left.start, left.end, int(left.number), either_half=left.number <= 12), right]
        if left.dimension == "time" and right.number > 780 and left.number + 720 > right.number:
            return [replace(left, alternatives=()), right]
    elif whole and dashed and 1000 < left.number < 2100 and right.end - right.start == 2 and not right.units:
        if right.number > left.number % 100:
            return [left, replace(right, number=left.number // 100 * 100 + right.number)]
    elif left.is_amount and not right.ordinal and (not left.units or not right.units or left.units == right.units):
        return _share_unit(left, right, dashed)
    return []


def _share_unit(left: Quantity, right: Quantity, dashed: bool) -> list[Quantity]:
    if right.scaled and not left.scaled and right.number > 0:
        scale = Fraction(1000) ** ((len(str(int(right.number))) - 1) // 3)
        if left.number * scale < right.number:
            left = replace(left, number=left.number * scale, step=left.step * scale, scaled=True)
    year = not left.units and left.step == ONE and 1000 < left.number < 2100 and not dashed
    if right.units and not left.units and not year and (dashed or left.number < right.number or not right.is_amount):
        left = replace(left, units=right.units, vague=False, alternatives=())
    elif left.dimension in CURRENCIES and not right.units and left.number < right.number and (dashed or right.scaled):
        right = replace(right, units=left.units)
    hedge = Hedge.ABOUT if left.hedge is Hedge.ABOUT else right.hedge
    return [left, replace(right, hedge=hedge)]
