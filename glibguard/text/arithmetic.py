"""Finding the arithmetic that a reply shows, and recomputing it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from glibguard.text.expressions import Term, evaluate
from glibguard.text.languages import language
from glibguard.text.quantities import Hedge, Quantity
from glibguard.text.quantities.finder import scan
from glibguard.text.quantities.numerals import round_step
from glibguard.text.quantities.units import CURRENCIES

_MAX_TERMS = 100
_OPERATORS = {
    "+": r"\+|plus",
    "-": r"[-−–]|minus",
    "*": r"[*×·x]|\\times|\\cdot|times|multiplied by",
    "/": r"[/÷]|\\div|divided by",
    "of": "of",
    "=": r"(?:=|≈|\\approx|equals|is equal to|is)(?: (?:about|approximately|roughly|around))?",
}
_ANY_OPERATOR = "|".join(_OPERATORS.values())
_NOUN = rf"(?:(?:/| +)(?!(?:{_ANY_OPERATOR}|and|or|but|then|than|from|off|not|the)\b)[a-z]{{3,20}}\b){{0,3}}"
_LINK = re.compile(
    rf"(?P<noun>{_NOUN})(?P<closed>[ )]*)(?:(?<![a-z])|(?![a-z]))(?P<sign>{_ANY_OPERATOR})(?P<opened>[ (]*)"
)
_MARKUP = re.compile(r"\\[()\[\],;!]|\\(?=\$)|\\left|\\right|\*\*|\\(?:text|mathbf|boxed)\{([^{}]{0,40})\}")
_OPENED = re.compile(r"[ (]*\Z")
_CLOSED = re.compile(rf"(?P<noun>{_NOUN})(?P<closed>[ )]*)")
# What shows that a side goes on beyond what we read of it: an unknown, a function, a power, another number.
_MORE_BEFORE = re.compile(
    r"(?:[\w)\]}!]|(?:[\d)\]}%+*×·/÷^_√{|½]|\S *[-−–]|\\[a-z]+|\b[^\W\d]|\b(?:of|by|than|from|over|off|plus|minus|times"
    r"|twice|double|half|root|sqrt|log|ln|sin|cos|tan|sum|average|mean)) *|\d[.,:])\Z"
)
_MORE_AFTER = re.compile(
    r"[^\W\d]|[!:.,]\d|! *[-+=]| *(?:[-−–+*×·/÷^²³√\\(]\s*[\w($\\]|[\d^²³√π]|[b-z]\b"
    r"|(?:and|with|or|to|out of|in) +(?:[\d$]|a\b)"
    r"|(?:plus|minus|times|over|squared|cubed|halves|thirds|more|less|short)\b)"
)
_OTHER_RULES = re.compile(r"remainder|left ?over|\bR ?\d|\\?p?mod(?:ulo)?\b|binary|octal|\bbase[ -]\d|\bhex|clock")


@dataclass(frozen=True)
class Calculation:
    """A sum at characters `start` to `end`. It is `right` if the operands give the result, as that is rounded."""

    start: int
    end: int
    operands: tuple[Quantity, ...]
    #: The number after the equals sign, or the first of them where another expression stands there.
    result: Quantity
    right: bool


def calculations(text: str) -> list[Calculation]:
    """The arithmetic in a text. What is not right, but may mean something else, such as algebra, is left out."""
    plain = _MARKUP.sub(lambda found: (found[1] or "").rjust(len(found[0]) - 1) + " ", text)
    found = []
    for chain in _chains(plain):
        starts = [index for index, term in enumerate(chain) if not index or term.operator == "="]
        sides = [chain[start:end] for start, end in pairwise([*starts, len(chain)])]
        for left, right in pairwise(sides if len(chain) <= _MAX_TERMS else ()):
            if len(left) == 1 and len(right) == 1:
                continue
            start, end = left[0].quantity.start, right[-1].quantity.end
            expression, result = (right, left) if len(left) == 1 else (left, right)
            # "3 + 4 = 7 + 2 = 9" carries a running total.
            correct = _agree(expression, result) or (len(right) > 1 and _agree(left, right[:1]))
            # In "10 + 5 = 15 = 3 x 5" the 15 may be a step of its own, but a lone first number is often a label.
            if correct or (len(left) > 1 and _is_whole(plain, left, right) and _is_plain(plain, left, right)):
                operands = tuple(term.quantity for term in expression)
                found.append(Calculation(start, end, operands, result[0].quantity, correct))
    return found


def _chains(text: str) -> Iterator[list[Term]]:
    """Runs of numbers with an operator or an equals sign between each two."""
    chain: list[Term] = []
    for quantity in scan(text, language(text[:2000]) or "en"):
        gap = text[chain[-1].quantity.end : quantity.start] if chain else ""
        link = _LINK.fullmatch(gap) if len(gap) < 80 and quantity.is_amount else None
        operator = next((name for name, signs in _OPERATORS.items() if link and re.fullmatch(signs, link["sign"])), "")
        if link and (operator != "of" or "ratio" in dict(chain[-1].quantity.values)):
            chain[-1].close(link)
            chain.append(Term(quantity, operator, link["sign"], link["opened"].count("(")))
            continue
        yield from _finished(text, chain)
        opened = _OPENED.search(text, max(0, quantity.start - 8), quantity.start)
        chain = [Term(quantity, opened=opened[0].count("(") if opened else 0)] if quantity.is_amount else []
    yield from _finished(text, chain)


def _finished(text: str, chain: list[Term]) -> Iterator[list[Term]]:
    if len(chain) > 2 and (rest := _CLOSED.match(text, chain[-1].quantity.end, chain[-1].quantity.end + 80)):
        chain[-1].close(rest)
        yield chain


def _agree(expression: Sequence[Term], result: Sequence[Term]) -> bool:
    """Whether some reading of both sides makes them equal, after rounding up or down to the digits shown."""
    shown = result[0].quantity
    rough = shown.hedge is not Hedge.NONE or "≈" in result[0].sign or "approx" in result[0].sign
    step = shown.step if len(result) == 1 else min(term.quantity.step for term in result) / 100
    for ours, unit in (
        (value, unit) for value in evaluate(expression) for unit in {Fraction(1), *(u.size for u in shown.units)}
    ):
        for theirs in evaluate(result) if len(result) > 1 else [shown.number * unit]:
            slack = max(step, min(round_step(shown.number), abs(shown.number) / 5), abs(shown.number) / 50)
            if abs(ours - theirs) < (slack if rough else step) * unit and abs(ours - theirs) <= abs(ours) / 2:
                return True
    return False


def _is_whole(text: str, left: Sequence[Term], right: Sequence[Term]) -> bool:
    """Whether the two sides are all there is to the equation."""
    start, end = left[0].quantity.start, right[-1].quantity.end
    before = text[max(0, start - 30) : start].rpartition("\n")[2]
    before = before[: before.rindex("(")] if left[0].opened and "(" in before else before
    return not (
        _MORE_BEFORE.search(before)
        or _MORE_AFTER.match(text[end : end + 30].partition("\n")[0].lstrip(")"))
        or _OTHER_RULES.search(text, max(0, start - 40), end + 40)
        or not (evaluate(left) and evaluate(right))
    )


def _is_plain(text: str, left: Sequence[Term], right: Sequence[Term]) -> bool:
    """Whether the equation can only be arithmetic, and no range, size, price list or conversion."""
    terms, result = [*left, *right], right[0]
    written = text[left[0].quantity.start : right[-1].quantity.end]
    units = {term.quantity.units[0] for term in terms if term.quantity.units and term.quantity.dimension != "ratio"}
    converts = len({unit.dimension for unit in units}) > 1 or (
        result.quantity.dimension not in ("", "ratio", *CURRENCIES) and not any(term.quantity.units for term in left)
    )
    adds = all(term.operator in ("+", "-") for term in left[1:])
    nouns = {term.noun.removesuffix("s") for term in terms if term.noun}
    unlike = adds and (len({term.quantity.scaled for term in terms}) > 1 or (len(nouns) > 1 and not units))
    counted = adds and any(term.noun and not term.quantity.units for term in left) and bool(units)
    # "10% of 500 people is 65 or older", "the 2 x 4 is 8 feet long"
    describes = result.sign.startswith("is") and result.sign != "is equal to"
    describes &= any(term.noun or term.sign in ("x", "-", "–", "/") for term in terms) or result.quantity.spelled
    # "90-100 = 4 points", "5-1/2", "8/2/4", and "1.200" where it may be 1,200
    unclear = re.search(r"\A\d+[-–]\d+ |\d[-/]\d+/\d", written) or (
        re.search(r"\d\.\d{3}\b", written) and language(text[:2000]) != "en"
    )
    return not (converts or unlike or counted or describes or unclear or (len(units) > 1 and not adds))
