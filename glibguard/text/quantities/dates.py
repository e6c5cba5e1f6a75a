"""Reading dates and times of day."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cache

from glibguard.text.quantities.phrases import locales
from glibguard.text.quantities.quantity import Quantity, Unit, Value

DATE, TIME = Unit("date"), Unit("time")
NAMED_HOURS = {"noon": 12, "midday": 12, "midnight": 0}

_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|º)?"
_MONTH = r"(?P<name>[^\W\d_]{3,12})\b"
_YEAR = r"(?:\.? ?,?(?: del?| of)?[ -](?P<year>[12]\d{3})(?!\d))"
_FROM_DIGIT = [
    re.compile(pattern)
    for pattern in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)(?!\d)",
        r"(?P<month>\d\d?)([-/.])(?P<day>\d\d?)\2(?P<year>[12]\d{3}|(?<=/)\d\d)(?!\d)",
        r"(?:(?P<year>\d{4}) ?[年년] ?)?(?P<month>\d\d?) ?[月월](?: ?(?P<day>\d\d?) ?[日号일])?",
        rf"{_DAY}\.?(?: of| de)?[ \xa0-]{_MONTH}{_YEAR}?",
    )
]
_FROM_MONTH = [
    re.compile(rf"{_MONTH}\.?[ \xa0](?:the )?{_DAY}\b(?![:.,]\d\d?\b|,\d{{3}}\b|%){_YEAR}?"),
    re.compile(_MONTH + _YEAR),
]
_TIME = re.compile(
    r"(?P<hour>\d\d?)(?:(?:[:h]|\.(?=\d\d ?(?:[ap]\.?m|uhr)))(?P<minute>[0-5]\d|0)(?::\d\d?(?:\.\d+)?)?(?!\d))?"
    r"(?:[ \xa0\u202f]?(?:(?P<half>[ap])(?:\. ?m\b\.?|m\b)|(?P<clock>o['’]clock|uhr\b|noon\b|midnight\b)))?",
    re.IGNORECASE,
)


@cache
def month_numbers() -> dict[str, int]:
    """Each month's number by its names, in lower case."""
    months = {"sept": 9}
    for language, locale in locales().items():
        for context in ("format", "stand-alone"):
            for width in ("wide", "abbreviated") if language in ("en", "de") else ("wide",):
                months |= {name.lower().rstrip("."): n for n, name in locale.months[context][width].items()}
    return months


def date(start: int, end: int, year: int, month: int, day: int) -> Quantity:
    """A date, with 0 for a missing year or day."""
    whole = Quantity(start, end, Fraction(year * 10_000 + month * 100 + day), (DATE,))
    if not year:
        return whole
    return replace(whole, parts=(date(start, end, 0, month, day), Quantity(start, end, Fraction(year))))


def coarser_dates(amount: Fraction) -> Iterator[Value]:
    """What a date implies: its month, its month and year, its day and month, and its year and day as numbers."""
    year, month, day = int(amount) // 10_000, int(amount) // 100 % 100, int(amount) % 100
    for fields in ((year, month, 0), (0, month, day), (0, month, 0)):
        yield date(0, 0, *fields).values[0]
    yield from (Value("", Fraction(number)) for number in (year, day) if number)


def read_date(text: str, start: int, english: bool) -> Quantity | None:
    """The date at `start`. In English, "04/09/2031" is more likely in April."""
    for pattern in _FROM_DIGIT if text[start].isdigit() else _FROM_MONTH:
        if not (found := pattern.match(text, start)):
            continue
        fields = found.groupdict()
        year, month, day = (int(fields.get(name) or 0) for name in ("year", "month", "day"))
        if name := fields.get("name"):
            month = 0 if name in ("may", "mar") and not year else month_numbers().get(name.lower(), 0)
        if len(fields.get("year") or "") == 2:
            year += 2000 if year < 50 else 1900
        orders = [(month, day)]
        if pattern is _FROM_DIGIT[1]:
            orders.insert(english and found[2] != ".", (day, month))
        dates = [date(start, found.end(), year, m, d) for m, d in orders if 1 <= m <= 12 and d <= 31]
        if dates:
            return replace(dates[0], alternatives=tuple(other.values[0] for other in dates[1:]))
    return None


def time(start: int, end: int, hour: int, minute: int = 0, either_half: bool = False) -> Quantity:
    """A time of day, which with `either_half` may also be twelve hours later."""
    minutes = hour % 24 * 60 + minute
    later = (Value("time", Fraction((minutes + 720) % 1440)),) if either_half else ()
    return Quantity(start, end, Fraction(minutes), (TIME,), alternatives=later)


def read_time(text: str, start: int) -> Quantity | None:
    """The time of day whose first digit is at `start`."""
    found = _TIME.match(text, start)
    if not found or not (found["minute"] or found["half"] or found["clock"]) or int(found["hour"]) > 24:
        return None
    hour, clock = int(found["hour"]), (found["clock"] or "").lower()
    if found["half"] and hour <= 12:
        hour = hour % 12 + 12 * (found["half"] in "pP")
    # "09:00" and "9:0" come from a 24-hour clock.
    padded = found["hour"][0] == "0" or found["minute"] == "0"
    either_half = hour <= 12 and not (padded or found["half"] or clock in NAMED_HOURS)
    return time(start, found.end(), NAMED_HOURS.get(clock, hour), int(found["minute"] or 0), either_half)
