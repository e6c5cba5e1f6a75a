"""Numbers, measures, sums of money, dates and times, read as values."""

from glibguard.text.quantities.finder import find_quantities
from glibguard.text.quantities.quantity import Hedge, Quantity, Unit, Value

__all__ = ["Hedge", "Quantity", "Unit", "Value", "find_quantities"]
