"""Evaluating a written expression, exactly, in each way that it may be meant."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from operator import add, mul, sub, truediv

from glibguard.text.quantities import Quantity

_OPERATIONS = {"+": add, "-": sub, "*": mul, "/": truediv, "of": mul}
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "of": 3}


@dataclass
class Term:
    """A number in an expression, with the operator before it and the brackets around it."""

    quantity: Quantity
    operator: str = ""
    #: The operator as written.
    sign: str = ""
    opened: int = 0
    closed: int = 0
    #: What it counts: the "apples" of "3 apples".
    noun: str = ""

    def close(self, following: re.Match[str]) -> None:
        self.noun, self.closed = following["noun"].strip(), following["closed"].count(")")


def evaluate(terms: Sequence[Term]) -> set[Fraction]:
    """An expression's values: with and without its units, and with "- 15%" as a discount. Empty if it has none."""
    written = [term.quantity.number for term in terms]
    converted = [term.quantity.values[0].amount for term in terms]
    shares = [
        c if term.quantity.dimension == "ratio" else w for term, w, c in zip(terms, written, converted, strict=True)
    ]
    # "2 plus 3 times 4" and "$200 - $20 - 15%" are worked from left to right.
    spoken = any(term.sign.isalpha() and term.sign != "x" for term in terms[1:])
    try:
        values = {_value(terms, numbers, _PRECEDENCE) for numbers in (written, converted, shares)}
        if spoken or any(term.quantity.dimension == "ratio" and term.operator in ("+", "-") for term in terms):
            values.add(_value(terms, shares, dict.fromkeys(_PRECEDENCE, 1) | {"of": 2}, discounts=True))
    except ZeroDivisionError:
        return set()
    return {value for value in values if value is not None}


def _value(
    terms: Sequence[Term], numbers: Sequence[Fraction], precedence: dict[str, int], discounts: bool = False
) -> Fraction | None:
    """Dijkstra's shunting yard. Brackets at either end may belong to the sentence, so they need not be paired."""
    values: list[Fraction] = []
    pending: list[str] = []

    def reduce(level: int) -> None:
        while pending and pending[-1] != "(" and precedence[pending[-1]] >= level:
            values[-2:] = [_OPERATIONS[pending.pop()](*values[-2:])]

    for index, (term, number) in enumerate(zip(terms, numbers, strict=True)):
        if index:
            reduce(precedence[term.operator])
            pending.append(term.operator)
            if discounts and term.quantity.dimension == "ratio" and term.operator in ("+", "-"):
                number *= values[-1]
        pending += ["("] * term.opened
        values.append(number)
        for _ in range(term.closed):
            reduce(0)
            if not pending and index < len(terms) - 1:
                return None
            del pending[-1:]
    reduce(0)
    return values[0] if len(values) == 1 else None
