"""Gold answers as they were before a spreadsheet or an export rewrote them. What would take a guess is refused."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from string import ascii_uppercase

from babel.numbers import NumberFormatError, get_group_symbol, parse_decimal

from glibguard.errors import InputError
from glibguard.evaluation.cells import as_list, unpacked
from glibguard.grading.grader import is_choice
from glibguard.grading.words import MONTHS

_AS_DATE = "Write a date as year-month-day, such as 1969-07-20"
_MONTH = f"(?:{'|'.join(MONTHS)}|{'|'.join(month[:3] for month in MONTHS)})"
_MIDNIGHT = re.compile(r"(?<=\d)[ T](?:0?0:00(?::00(?:\.0+)?)?(?:Z|\+00:00)?|12:00(?::00)? AM)$")
#: A number in scientific notation, or one of a spreadsheet's errors.
_LOST = re.compile(r"-?\d[.,]\d+E\+\d\d|#(?:[A-Z/0]+[!?]|N/A|#{2,})")
_SHORTENED_DATE = re.compile(rf"(?i)\d\d?[-/ ]{_MONTH}[-/ ]\d\d|\d\d?-{_MONTH}|{_MONTH}-\d\d(?:-\d\d)?")
_ASKS_FOR_DATE = re.compile(
    r"(?i)(?:^|[.!?]\s)when\b(?![^.!?]*\b(?:how|what|which)\b)|\b(?:what|which)(?: \w+){0,2} date\b"
)
_LAST_PLAIN_YEAR = 2100
#: One numeral, with perhaps a currency before it and a unit after it.
_QUANTITY = re.compile(r"([^\w.,]{0,3}|[A-Z]{3} )(\d(?:[., \u202f]?\d){0,24}+)((?![-\w])\D*+)")


def gold_answers(
    value: object, question: str, choices: Sequence[str] | None, *, decimal_comma: bool = False
) -> tuple[str, ...] | None:
    """The accepted answers in a cell or field. `decimal_comma` says that the file's writer may spell 1.5 as 1,5."""
    answers = as_list(value, "answers")
    if not answers:
        return answers
    if choices:
        return _chosen(answers, choices)
    if len(answers) > 1:
        # A spreadsheet leaves such a cell alone, and a list of aliases has odd spellings on purpose.
        return tuple(_number(answer, decimal_comma) for answer in answers) if decimal_comma else answers
    answer, digits = answers[0], answers[0].removeprefix("-").removesuffix(".0")
    if _LOST.fullmatch(answer):
        raise InputError(f"A spreadsheet has rounded or lost the answer: {answer}. Format it as text and retype it.")
    is_large = digits.isdecimal() and float(digits) > _LAST_PLAIN_YEAR
    if is_large and not isinstance(unpacked(value), list | tuple) and _ASKS_FOR_DATE.search(question):
        raise InputError(
            f"The answer {answer} may be a date that was saved as a serial number. {_AS_DATE}, "
            f'or write ["{answer}"] if the number is meant.'
        )
    return (_date(answer) or _number(answer, decimal_comma),)


def _chosen(answers: tuple[str, ...], choices: Sequence[str]) -> tuple[str, ...]:
    """Answers that the grader can match to a choice. A letter names the choice in its place."""
    if is_choice(answers, choices):
        return answers
    lettered = dict(zip(ascii_uppercase, choices, strict=False))
    letters = [answer.strip("().").upper() for answer in answers]
    if all(letter in lettered for letter in letters):
        return tuple(lettered[letter] for letter in letters)
    cause = "may count the choices from 0 or from 1" if answers[0].isdecimal() else "is not one of the choices"
    raise InputError(f"The answer {answers[0][:40]!r} {cause}. Write the choice itself, or its letter.")


def _date(answer: str) -> str | None:
    """The answer as an ISO date, if it is a date in digits."""
    answer = _MIDNIGHT.sub("", answer)

    def readings(*formats: str) -> set[str]:
        found = set()
        for spelling in formats:
            with suppress(ValueError):
                found.add(datetime.strptime(answer.replace("/", "-").replace(".", "-"), spelling).date().isoformat())
        return found

    # Without slashes or leading zeros it may be a version or a score, such as 3.2.11.
    is_padded = "/" in answer or len(answer) == len("20.07.69")
    if _SHORTENED_DATE.fullmatch(answer) or (is_padded and readings("%d-%m-%y", "%m-%d-%y")):
        raise InputError(f"The date {answer} lacks its year or century. {_AS_DATE}.")
    if len(dates := readings("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y")) > 1:
        raise InputError(f"The date {answer} can be read two ways. Write it as year-month-day.")
    return next(iter(dates), None)


def _number(answer: str, decimal_comma: bool) -> str:
    """The answer with its numeral spelled as the grader reads one: with a decimal point, and no spaces."""
    if not (found := _QUANTITY.fullmatch(answer)):
        return answer
    before, numeral, after = found.groups()

    def reading(locale: str) -> Decimal | None:
        with suppress(NumberFormatError):
            return parse_decimal(get_group_symbol(locale).join(numeral.split()), locale, strict=True)
        return None

    english, german, spaced = reading("en"), reading("de"), len(numeral.split()) > 1
    if decimal_comma and english and german and english != german:
        whole, fraction = max(english, german), min(english, german)
        raise InputError(
            f"In a file with semicolons, the answer {answer} can be read two ways. Write {whole} or {fraction}0."
        )
    if english is not None:
        return f"{before}{english:f}{after}" if spaced else answer
    if german is not None and (decimal_comma or spaced):
        return f"{before}{german:f}{after}"
    if german is not None and "," in numeral:
        raise InputError(f"The answer {answer} may be one number or two. Write a decimal point, or | between answers.")
    return answer
