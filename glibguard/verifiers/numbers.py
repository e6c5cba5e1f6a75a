"""Whether evidence gives or implies a claim's numbers."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import permutations

from glibguard.text.languages import language
from glibguard.text.lexicon import FUNCTION_WORDS
from glibguard.text.quantities import Hedge, Quantity, Unit, Value, find_quantities
from glibguard.text.quantities.implications import implied_values
from glibguard.text.quantities.numerals import round_step
from glibguard.text.quantities.units import BUSINESS_DAY, CALENDAR_DAY, CURRENCIES, DAY
from glibguard.verifiers.labels import Labels

#: The most, as a share of the number, that rounding may change it: "about 100" does not stand for 60.
_ROUNDING = Fraction(1, 6)
#: The same for a number that is converted to another unit and not hedged.
_CONVERSION = Fraction(1, 26)
_MAX_OPERANDS = 12
_NEXT_WORD = re.compile(r"[ -]([^\W\d_]{1,30})")
_PLAIN = Unit("")


class NumberIndex:
    """The quantities of some texts, indexed by value."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.quantities: list[Quantity] = []
        self._stated: set[Value] = set()
        #: Numbers with the nouns that they count. A claim in a language that we misjudge may read these as units.
        self._counted: set[str] = set()
        self._implied: set[Value] = set()
        #: Numbers with no unit or noun, and the currencies that their text names.
        self._bare: dict[Fraction, frozenset[str]] = {}
        #: The numbers as written in each unit, for rounding. `None` holds the bare ones.
        amounts: dict[Unit | None, set[Fraction]] = defaultdict(set)
        languages = [language(text[:2000]) for text in texts]
        self._language = next((name for name, _ in Counter(languages).most_common() if name), None)
        for text, name in zip(texts, languages, strict=True):
            labels = Labels(text)
            for quantity in find_quantities(text, name or self._language, vague=True):
                # Under a title such as "in thousands", a number stands for both.
                for scale in {1, labels.scale} if quantity.is_amount and not quantity.scaled else (1,):
                    scaled = replace(quantity, number=quantity.number * scale, step=quantity.step * scale)
                    for unit, number in self._add(text, scaled, labels):
                        amounts[unit].add(number)
        self._amounts = {unit: sorted(numbers, key=float) for unit, numbers in amounts.items()}

    def _add(self, text: str, quantity: Quantity, labels: Labels) -> Iterator[tuple[Unit | None, Fraction]]:
        """Index a quantity, and yield it in each unit that a claim may round it in."""
        written, following = text[quantity.start : quantity.end], _NEXT_WORD.match(text, quantity.end)
        if not quantity.vague:
            self._stated.update(quantity.values)
        counts = following is not None and following[1].lower() not in FUNCTION_WORDS["en"]
        if following and not quantity.units:
            self._counted.add(written + following[0])
        bare = not (quantity.units or counts or quantity.vague or quantity.ordinal)
        if bare:
            self._implied.add(Value("", quantity.number))
            quantity = labels.labelled(quantity)
            if bare := not quantity.units:
                self._bare[abs(quantity.number)] = labels.currencies
        self._implied.update(implied_values(quantity))
        # "Fell by 5%" restates "-5%".
        if quantity.number < 0 and quantity.dimension != "temperature":
            self._implied.update(implied_values(replace(quantity, number=-quantity.number)))
        if not quantity.vague:
            self.quantities.append(quantity)
            # Evidence of "over $150" is a threshold, which "over $100" does not restate.
            if quantity.is_amount and quantity.hedge in (Hedge.NONE, Hedge.ABOUT):
                units: Sequence[Unit | None] = [None] if bare else quantity.units or [_PLAIN]
                yield from ((unit, quantity.number) for unit in units)

    def read(self, claim: str) -> tuple[Quantity, ...]:
        """A claim's numbers. A claim too short to show its language is read in that of the evidence."""
        return find_quantities(claim, language(claim[:2000]) or self._language)

    def lacking(self, claim: str, also: NumberIndex | None = None) -> list[Quantity]:
        """The claim's numbers that neither these texts nor `also` give or imply."""
        sources = [self] if also is None else [self, also]
        return [
            quantity
            for quantity in self.read(claim)
            if not any(
                source.gives(quantity) or claim[quantity.start : quantity.end] in source._counted for source in sources
            )
        ]

    def gives(self, quantity: Quantity) -> bool:
        """Whether the texts state the number, in any unit or notation, or a number that implies it."""
        # "Calendar days" also read as days, so that they convert to weeks, but business days do not imply them.
        if CALENDAR_DAY in quantity.units and BUSINESS_DAY.of(quantity.number) in self._implied:
            return CALENDAR_DAY.of(quantity.number) in self._implied
        if not self._implied.isdisjoint(quantity.values) or self._gives_bare(quantity):
            return True
        if quantity.units[:1] == (DAY,) and BUSINESS_DAY.of(quantity.number) in self._implied:
            return True
        if quantity.dimension == "date":
            # The day must be stated without a year, or it belongs to another one.
            return (
                bool(quantity.parts) and quantity.parts[0].values[0] in self._stated and self.gives(quantity.parts[1])
            )
        return quantity.is_amount and any(self._rounds(quantity, unit) for unit in quantity.units or [_PLAIN])

    def _gives_bare(self, quantity: Quantity) -> bool:
        if quantity.dimension == "ratio" and 0 < quantity.number < 100 and quantity.values[0].amount in self._bare:
            return True
        named = self._bare.get(abs(quantity.number))
        if named is None or quantity.dimension.startswith(("date", "time", "code")):
            return False
        return not named or quantity.dimension not in CURRENCIES or any(u.dimension in named for u in quantity.units)

    def _rounds(self, quantity: Quantity, unit: Unit) -> bool:
        """Whether the number, read in `unit`, is a rounding or a conversion of one in the texts."""
        rounded = quantity.scaled or quantity.hedge is not Hedge.NONE
        for theirs, numbers in self._amounts.items():
            converted = theirs is not None and theirs != unit
            if (theirs and theirs.dimension != unit.dimension) or not (rounded or converted):
                continue
            ends = _interval(quantity, _ROUNDING if rounded else _CONVERSION)
            low, high = ((unit.of(end).amount - theirs.offset) / theirs.size if theirs else end for end in ends)
            if bisect_left(numbers, low) < bisect_right(numbers, high):
                return True
        return False

    def has_number(self, quantity: Quantity) -> bool:
        """Whether the texts give the number, or its number in any unit."""
        return self.gives(quantity) or any(_holds(numbers, quantity.number) for numbers in self._amounts.values())

    def counts(self, quantity: Quantity) -> bool:
        """Whether the texts have the number's number before a noun that is no unit of ours, and it has a unit."""
        has_unit = bool(quantity.units) and quantity.dimension not in ("ratio", *CURRENCIES)
        return has_unit and _holds(self._amounts.get(_PLAIN, ()), quantity.number)

    def derives(self, quantity: Quantity) -> bool:
        """Whether one step of arithmetic on two of the other numbers, or the sum of them all, gives this one.

        Among many numbers some pair gives nearly any other, so past `_MAX_OPERANDS` none is derived.
        """
        known = list({q.number for q in self.quantities if q.is_amount and q.number} - {quantity.number})
        results = [sum(known)]
        for a, b in permutations(known, 2) if len(known) <= _MAX_OPERANDS else ():
            results += [a + b, a - b, a * b, a / b, a * b / 100, a + a * b / 100, a - a * b / 100]
            results += [100 * a / b, 100 * abs(a - b) / b] * (quantity.dimension == "ratio")
        reach = min(quantity.step / 2, abs(quantity.number) / 100)
        return quantity.is_amount and any(abs(result - quantity.number) <= reach for result in results)


def _holds(ordered: Sequence[Fraction], number: Fraction) -> bool:
    return bisect_left(ordered, number) < bisect_right(ordered, number)


def _interval(quantity: Quantity, most: Fraction) -> tuple[Fraction, Fraction]:
    """The numbers that round to the number at its own precision, and lie within the share `most` of it."""
    number = quantity.number
    # The zeros of "about 2,000" are no digits, but those of "2.0 million" are.
    step = round_step(number) if quantity.step == 1 else quantity.step
    reach = min(step / 2 if quantity.hedge in (Hedge.NONE, Hedge.ABOUT) else step, abs(number) * most)
    return number - reach * (quantity.hedge is not Hedge.ABOVE), number + reach * (quantity.hedge is not Hedge.BELOW)
