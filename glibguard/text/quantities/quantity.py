"""A quantity in a text, and the values that it may stand for."""

from dataclasses import dataclass
from enum import Enum, auto
from fractions import Fraction
from typing import NamedTuple

ONE = Fraction(1)


class Value(NamedTuple):
    """An amount in its dimension's base unit. The dimension is such as "mass", "EUR" or "date", and "" for a count."""

    dimension: str
    amount: Fraction


@dataclass(frozen=True, slots=True)
class Unit:
    """`n` of this unit are `n * size + offset` of its dimension's base unit."""

    dimension: str
    size: Fraction = ONE
    offset: Fraction = Fraction(0)

    def of(self, number: Fraction) -> Value:
        return Value(self.dimension, number * self.size + self.offset)


class Hedge(Enum):
    """Where the true value lies, by the words around a number: "about", "over", "nearly"."""

    NONE = auto()
    ABOUT = auto()
    ABOVE = auto()
    BELOW = auto()


@dataclass(frozen=True, slots=True)
class Quantity:
    """A number at characters `start` to `end`, with its currency, scale and unit. Each end of a range is one."""

    start: int
    end: int
    #: As written, times its scale: 7,500,000 for "$7.5M". A date is yyyymmdd, with zeros for what it leaves out, and a
    #: time is the minutes since midnight.
    number: Fraction
    #: What the unit may mean, likeliest first: "pounds" are a mass or money. Empty for a plain number.
    units: tuple[Unit, ...] = ()
    #: The worth of the last digit: 100,000 for "$7.5M".
    step: Fraction = ONE
    hedge: Hedge = Hedge.NONE
    #: It has a word or letter such as "million" or "k".
    scaled: bool = False
    #: It is written in words.
    spelled: bool = False
    ordinal: bool = False
    #: It may be no number at all: the pronoun "one", "First,", the 12 of "B12".
    vague: bool = False
    #: The characters of the number and its scale, without the unit. A date or a time has none.
    numeral: tuple[int, int] | None = None
    #: Other readings: 4 September for "04/09", 21:00 for "9:00".
    alternatives: tuple[Value, ...] = ()
    #: Of a date with a year: its day and month, and its year.
    parts: tuple[Quantity, ...] = ()

    @property
    def values(self) -> tuple[Value, ...]:
        """What it may stand for, likeliest first."""
        own = [unit.of(self.number) for unit in self.units] or [Value("", self.number)]
        return (*own, *self.alternatives)

    @property
    def dimension(self) -> str:
        """The dimension of its likeliest value."""
        return self.units[0].dimension if self.units else ""

    @property
    def is_amount(self) -> bool:
        """Whether it can be rounded and added, which a date, a time of day and a version cannot."""
        return not self.ordinal and not self.dimension.startswith(("date", "time", "code", "era"))
