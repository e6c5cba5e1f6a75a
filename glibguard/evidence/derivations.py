"""What one step of arithmetic makes of two figures."""

import datetime
from collections.abc import Iterator
from fractions import Fraction

from glibguard.text.quantities import Hedge, Quantity, Value
from glibguard.text.quantities.dates import date, date_fields
from glibguard.text.quantities.units import CURRENCIES, DAY, YEAR

#: The most, as a share of the result, that rounding it may change it.
_ROUNDING = Fraction(1, 100)


def follows(result: Quantity, first: Quantity, second: Quantity) -> bool:
    """Whether one step on the two figures, in this order and with units that fit, gives the result as it is rounded."""
    most = _ROUNDING if result.hedge is Hedge.NONE else 5 * _ROUNDING
    for dimension, amount in _results(first, second):
        for unit in result.units or [None]:
            if dimension == (unit.dimension if unit else ""):
                number = (amount - unit.offset) / unit.size if unit else amount
                error = abs(number - result.number)
                if error <= abs(number) * most and (result.hedge is not Hedge.NONE or error <= result.step / 2):
                    return result.is_amount or not error
    return False


def _results(first: Quantity, second: Quantity) -> Iterator[Value]:
    (ours, a), (theirs, b) = first.values[0], second.values[0]
    if ours in ("date", "time"):
        yield from _elapsed(first.values[0], second.values[0])
    if not (first.is_amount and second.is_amount and a and b):
        return
    if _is_year(first) or _is_year(second):
        if _is_year(first) and _is_year(second):
            yield from (YEAR.of(a - b), Value("", a - b))
        elif second.units[:1] == (YEAR,):
            yield from (Value("", a + second.number), Value("", a - second.number))
    elif ours == theirs:
        yield from (Value(ours, a + b), Value(ours, a - b))
        if ours != "ratio":
            yield from (Value("ratio", a / b), Value("ratio", abs(a - b) / b))
    if theirs == "ratio" and ours != "ratio":
        yield from (Value(ours, a * b), Value(ours, a * (1 + b)), Value(ours, a * (1 - b)))
    # A price is often for each month or kilogram.
    elif (not theirs and not _is_year(second)) or (ours in CURRENCIES and theirs and theirs not in CURRENCIES):
        yield from (Value(ours, a * second.number), Value(ours, a / second.number)) if second.number > 1 else ()


def _is_year(quantity: Quantity) -> bool:
    return not quantity.units and quantity.step == 1 and 1500 < quantity.number < 2100 and quantity.number % 100 != 0


def _elapsed(moment: Value, other: Value) -> Iterator[Value]:
    """The time between two dates or times, or the one that lies a duration away."""
    if moment.dimension == "time":
        if other.dimension == "time":
            yield Value("duration", (moment.amount - other.amount) * 60)
        elif other.dimension == "duration":
            yield from (Value("time", (moment.amount + sign * other.amount / 60) % 1440) for sign in (1, -1))
        return
    year, month, day = date_fields(moment.amount)
    try:
        start = datetime.date(year or 2001, month, day)
        if other.dimension == "date":
            their_year, their_month, their_day = date_fields(other.amount)
            end = datetime.date((year and their_year) or start.year, their_month, their_day)
            yield DAY.of(Fraction((start - end).days))
            yield YEAR.of(Fraction(start.year - end.year - ((month, day) < (their_month, their_day))))
        elif other.dimension == "duration":
            months, days = other.amount * 12 / YEAR.size, other.amount / DAY.size
            if months.denominator == 1:
                years, index = divmod(month - 1 + int(months), 12)
                end = start.replace(year=start.year + years, month=index + 1)
            else:
                end = start + datetime.timedelta(days=int(days))
            yield from (date(0, 0, y, end.month, end.day).values[0] for y in (0, year and end.year))
    except (ValueError, OverflowError):
        # No calendar has that day.
        return
