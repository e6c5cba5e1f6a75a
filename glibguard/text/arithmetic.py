"""Finding the equations that a reply shows, and recomputing them."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice, pairwise, product
from operator import add, mul, sub, truediv

from glibguard.text.languages import language
from glibguard.text.quantities import Hedge, Quantity
from glibguard.text.quantities.finder import scan
from glibguard.text.quantities.numerals import round_step
from glibguard.text.quantities.units import CURRENCIES

_MAX_TERMS = 100
_OPERATIONS = {ast.Add: add, ast.Sub: sub, ast.Mult: mul, ast.Div: truediv}
#: Each operator's other spellings.
_SPELLINGS = {"*": (r"\times", r"\cdot", "×", "·"), "/": (r"\div", "÷"), "-": ("−", "–"), "=": (r"\approx", "≈")}
_MARKUP = re.compile(r"\\[()\[\],;!]|\\(?=\$)|\\left|\\right|\*\*|\\(?:text|mathbf|boxed)\{([^{}]{0,40})\}")

# The patterns below read a text in which "§" stands for each amount, as in "§ nights x § = §".
_NOUN = re.compile(r"[/ ](?!of[ (]*§)[a-z]{2,20}\b")
_TERM = rf"[( ]{{0,8}}§(?:{_NOUN.pattern}){{0,3}}[) ]{{0,8}}"
_CHAIN = re.compile(rf"{_TERM}(?:(?:[-+*/x=]|of){_TERM})++")
#: What shows that an equation goes on beyond what we read of it: an unknown, a function, a power, another number.
_MORE_BEFORE = re.compile(
    r"(?:[§)\]}!+*/^_√{|]|\S *-|\\[a-z]+|\b[^\W\d]"
    r"|\b(?:of|by|than|from|over|off|plus|minus|times|double|sqrt|log|ln|sin|cos|tan|average|mean)) *\Z"
)
_MORE_AFTER = re.compile(r"[\w!]| *(?:[-+*/^√\\(]\s*[\w(§\\]|[\d§^²³√π]|[b-z]\b)")
_OTHER_RULES = re.compile(r"squared|cubed|remainder|left ?over|\bp?mod(?:ulo)?\b|binary|octal|\bbase\b|\bhex|clock")


@dataclass(frozen=True)
class Calculation:
    """An equation. It is `right` if the operands give the result, as that is rounded."""

    operands: tuple[Quantity, ...]
    #: The number after the equals sign, or the first of them where another expression stands there.
    result: Quantity
    right: bool


@dataclass(frozen=True)
class _Side:
    """One side of an equation, with "§" in `written` for each of its `amounts`."""

    written: str
    amounts: tuple[Quantity, ...]

    def values(self) -> set[Fraction]:
        """Its value with the numbers as written, in base units, and with only percentages converted.

        The set is empty if it has no value, as after a division by zero.
        """
        source = _NOUN.sub("", self.written).replace("x", "*").replace("of", "*").replace("§", "n")
        # A bracket at either end may belong to the sentence, and have no partner.
        unclosed = source.count("(") - source.count(")")
        readings = (
            [amount.number for amount in self.amounts],
            [amount.values[0].amount for amount in self.amounts],
            [amount.values[0].amount if amount.dimension == "ratio" else amount.number for amount in self.amounts],
        )
        with suppress(SyntaxError, ZeroDivisionError):
            tree = ast.parse(("(" * -unclosed + source + ")" * unclosed).strip(), mode="eval").body
            return {_evaluate(tree, iter(numbers)) for numbers in readings}
        return set()


def _evaluate(node: ast.expr, numbers: Iterator[Fraction]) -> Fraction:
    if not isinstance(node, ast.BinOp):
        return next(numbers)
    return Fraction(_OPERATIONS[type(node.op)](_evaluate(node.left, numbers), _evaluate(node.right, numbers)))


def calculations(text: str) -> list[Calculation]:
    """The equations in a text. What is not right, but may mean something else, such as algebra, is left out."""
    if not any(sign in text for sign in ("=", "≈", r"\approx")):
        return []
    rough = "≈" in text or "approx" in text
    masked, amounts = _masked(text)
    found, passed, at = [], 0, 0
    for chain in _CHAIN.finditer(masked):
        passed, at = passed + masked.count("§", at, chain.start()), chain.start()
        own = amounts[passed : passed + chain[0].count("§")]
        left_over = iter(own)
        sides = [_Side(side, tuple(islice(left_over, side.count("§")))) for side in chain[0].split("=")]
        for left, right in pairwise(sides if len(own) <= _MAX_TERMS else ()):
            expression, result = (right, left) if len(left.amounts) == 1 else (left, right)
            if len(expression.amounts) == 1:
                continue
            # "3 + 4 = 7 + 2 = 9" carries a running total.
            correct = _agree(expression, result, rough) or _agree(expression, _Side("§", result.amounts[:1]), rough)
            if correct or (expression is left and _stands_alone(masked, chain) and _is_arithmetic(left, right)):
                found.append(Calculation(expression.amounts, result.amounts[0], correct))
    return found


def _masked(text: str) -> tuple[str, list[Quantity]]:
    """The text with one spelling for each operator and "§" for each amount, and those amounts."""
    text = _MARKUP.sub(lambda found: f" {found[1] or ''} ", text).replace("§", " ")
    for symbol, spellings in _SPELLINGS.items():
        for spelling in spellings:
            text = text.replace(spelling, symbol)
    amounts = [found for found in scan(text, language(text) or "en") if found.is_amount]
    edges = [0, *(edge for amount in amounts for edge in (amount.start, amount.end)), len(text)]
    return "§".join(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)), amounts


def _agree(expression: _Side, result: _Side, rough: bool) -> bool:
    """Whether some reading of both sides makes them equal, after rounding up or down to the digits shown."""
    shown, alone = result.amounts[0], len(result.amounts) == 1
    slack = shown.step if alone else min(amount.step for amount in result.amounts) / 100
    if rough or shown.hedge is not Hedge.NONE:
        slack = max(slack, min(round_step(shown.number), abs(shown.number) / 5), abs(shown.number) / 50)
    return any(
        abs(ours - theirs) < slack * unit and abs(ours - theirs) <= abs(ours) / 2
        for ours, unit in product(expression.values(), {Fraction(1), *(unit.size for unit in shown.units)})
        for theirs in ([shown.number * unit] if alone else result.values())
    )


def _stands_alone(masked: str, chain: re.Match[str]) -> bool:
    """Whether this chain is all there is to its equation, and the usual rules of arithmetic hold."""
    start, end = chain.end() - len(chain[0].lstrip()), chain.start() + len(chain[0].rstrip())
    return not (
        _MORE_BEFORE.search(masked[max(0, start - 30) : start].rpartition("\n")[2])
        or _MORE_AFTER.match(masked[end : end + 30].partition("\n")[0])
        or _OTHER_RULES.search(masked, max(0, start - 40), end + 40)
    )


def _is_arithmetic(left: _Side, right: _Side) -> bool:
    """Whether an equation can only be arithmetic, and no range, price list, discount or conversion."""
    amounts, result = (*left.amounts, *right.amounts), right.amounts[0]
    units = {amount.units[0] for amount in amounts if amount.units and amount.dimension != "ratio"}
    converts = result.dimension not in ("", "ratio", *CURRENCIES) and not any(amount.units for amount in left.amounts)
    # As in "2 adults + 1 child = $50", "3 + 2 = 5 million" and "$200 - 15% = $170".
    nouns = {noun.removesuffix("s") for noun in _NOUN.findall(left.written)}
    kinds = {(amount.scaled, amount.dimension == "ratio") for amount in amounts}
    adds_unlike = any(sign in left.written for sign in "+-") and (len(kinds) > 1 or len(nouns) + len(units) > 1)
    # As in "90-100 = 4 points", "8/2/4 = 1", and "1.200" where it may be 1,200.
    unclear = left.written.strip() in ("§-§", "§/§") or any(amount.step == Fraction(1, 1000) for amount in left.amounts)
    # "3 of 5 = 60%" is a share, where "15% of 200" is a product.
    unclear |= "of" in _NOUN.sub("", left.written) and all(amount.dimension != "ratio" for amount in left.amounts)
    return bool(left.values() and right.values()) and not (len(units) > 1 or converts or adds_unlike or unclear)
