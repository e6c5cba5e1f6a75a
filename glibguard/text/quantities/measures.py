"""What stands around a number: its sign, currency, scale, unit and hedge."""

import re
from dataclasses import replace
from fractions import Fraction

from glibguard.text.quantities.phrases import is_letter
from glibguard.text.quantities.quantity import Hedge, Quantity, Unit
from glibguard.text.quantities.units import CURRENCIES, PERCENT, SCALE_LETTERS, scale_names, unit_names, unit_prefixes

_PREFIX = re.compile(
    r"(?:(?<![A-Za-z])(?:[A-Z]{2,3}|A\.D\.|Rs|kr)|[A-Z]{0,2}[$£¥€₹₩₪₫₽￥]|公元前?|紀元前)(?=[ \xa0]?\Z)"
)
_MINUS = re.compile(r"(?:(?<![\w)%°.+-])[-−]|\bnegative )\Z")
_GAP = re.compile(r"\*{0,2}\+?[ \xa0\u202f-]?(?:de |an? (?=[a-z]{3})|\\(?=%))?")
_SCALE_LETTER = re.compile(rf" ?({'|'.join(SCALE_LETTERS)})\b", re.IGNORECASE)
_HEDGES = {
    Hedge.ABOUT: r"about|around|approximately|approx\.?|roughly|some|circa|ca?\.|close to|estimated|etwa|rund|ungefähr"
    r"|unos|unas|cerca de|aproximadamente|environ",
    Hedge.ABOVE: r"over|above|more than|greater than|at least|upwards of|exceed(?:s|ed|ing)?|über|mehr als|más de",
    Hedge.BELOW: r"under|below|less than|fewer than|nearly|almost|fast|knapp|casi|menos de|presque",
}
_HEDGE = re.compile(
    "(?:{}|(?P<sign>[~≈约約]) ?)\\**\\Z".format(
        "|".join(rf"\b(?P<{hedge.name}>{words}) (?:an? )?" for hedge, words in _HEDGES.items())
    ),
    re.IGNORECASE,
)
#: The one-letter symbols that are units even after a space.
_LETTER_UNITS = "gmlLhsVWCF"


def measure(text: str, number: Quantity, floor: int, english: bool) -> Quantity:
    """The number with all that belongs to it, none of which starts before `floor`."""
    number = replace(number, numeral=(number.start, number.end))
    if number.ordinal or number.units:
        return number
    found = _with_prefix(text, number, floor)
    if not found.units and found.number % 10 == 0 and found.number >= 1000 and text.startswith("s", found.end):
        # A decade, such as "the 1980s".
        return replace(found, end=found.end + 1, hedge=Hedge.ABOVE)
    found = _with_scale(text, found, english)
    found = _with_unit(text, replace(found, numeral=(number.start if found.units else found.start, found.end)), english)
    if hedge := _HEDGE.search(text, max(floor, found.start - 20), found.start):
        return replace(found, hedge=Hedge.__members__.get(hedge.lastgroup or "", Hedge.ABOUT))
    return replace(found, hedge=Hedge.ABOVE) if text.startswith("+", number.end) else found


def _with_prefix(text: str, found: Quantity, floor: int) -> Quantity:
    prefix = _PREFIX.search(text, max(floor, found.start - 5), found.start)
    if prefix and (units := unit_prefixes().get(prefix[0], english=False)):
        found = replace(found, start=prefix.start(), units=units, vague=False)
    if minus := _MINUS.search(text, max(floor, found.start - 9), found.start):
        found = replace(found, start=minus.start(), number=-found.number)
    if text.endswith("百分之", floor, found.start):
        found = replace(found, start=found.start - 3, units=(PERCENT,), vague=False)
    return found


def _after_gap(text: str, end: int) -> int:
    gap = _GAP.match(text, end)
    return gap.end() if gap else end


def _scaled(found: Quantity, end: int, scale: int) -> Quantity:
    number, step = found.number * scale, found.step * scale
    return replace(found, end=end, number=number, step=step, scaled=scale >= 1000, vague=False, alternatives=())


def _with_scale(text: str, found: Quantity, english: bool) -> Quantity:
    if letter := _SCALE_LETTER.match(text, found.end):
        _, units = unit_names().match(text, _after_gap(text, letter.end()), english)
        money = any(unit.dimension in CURRENCIES for unit in (*found.units, *units))
        if money or letter[0] in ("k", "K", "M", "B"):
            return _scaled(found, letter.end(), SCALE_LETTERS[letter[1].lower()])
    # Two at most, as in "5 hundred thousand".
    for _ in range(2):
        end, scales = scale_names().match(text, _after_gap(text, found.end), english)
        if scales:
            found = _scaled(found, end, scales[0])
    return found


def _with_unit(text: str, found: Quantity, english: bool) -> Quantity:
    start = _after_gap(text, found.end)
    end, units = unit_names().match(text, start, english)
    name = text[start:end]
    # "$5 a month" is a rate, where "half a month" is a duration.
    rate = text.endswith((" a ", " an "), found.end, start) and found.number >= 1
    if not units or rate or _is_ordinary_word(text, found, start, end):
        return found
    if found.units:
        narrowed = tuple(unit for unit in units if unit in found.units)
        return replace(found, end=end, units=narrowed) if narrowed else found
    if name in ("年", "년") and found.number >= 1000:
        return replace(found, end=end, vague=False)
    if name == "m" and start == found.end:
        units = (*units, Unit("", Fraction(10**6)), Unit("duration", Fraction(60)))
    vague = found.vague and found.number == 1 and name in ("day", "second")
    return replace(found, end=end, units=units, vague=vague, alternatives=())


def _is_ordinary_word(text: str, found: Quantity, start: int, end: int) -> bool:
    """Whether a unit's name is something else here: "5 in 10", "3 A-levels", "2 ad campaigns"."""
    name, following = text[start:end], text[end : end + 2]
    if not is_letter(name[0]):
        return False
    if name.lower() in ("ad", "ce", "bc") and not name.isupper():
        return name.lower() != "bc"
    if start == found.end:
        return False
    if name.lower() == "in":
        return following[:1] not in (")", ",", ".", "") and following not in (" x", " ×", " (")
    if len(name) == 1:
        return found.spelled or name not in _LETTER_UNITS or (following[:1] in "-'’.&" and following[1:].isalpha())
    return False
