"""What follows from a quantity."""

from collections.abc import Iterator
from fractions import Fraction

from glibguard.text.quantities.dates import coarser_dates
from glibguard.text.quantities.quantity import Quantity, Value


def implied_values(quantity: Quantity) -> Iterator[Value]:
    """A quantity's values, and the less specific ones that follow from it."""
    yield from quantity.values
    if quantity.dimension == "date":
        for value in quantity.values:
            yield from coarser_dates(value.amount)
    elif quantity.dimension == "time":
        yield from (Value("", Fraction(hour)) for hour in (quantity.number // 60, quantity.number // 60 % 12))
    elif not quantity.dimension.startswith("code"):
        yield Value("", quantity.number)
