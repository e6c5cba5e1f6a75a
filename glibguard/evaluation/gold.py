"""Gold answers as they were before a spreadsheet or an export rewrote them. What would take a guess is refused."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from string import ascii_uppercase

from glibguard.errors import InputError
from glibguard.evaluation.cells import as_list, unpacked
from glibguard.grading.grader import is_choice
from glibguard.grading.words import MONTHS

_AS_DATE = "Write a date as year-month-day, such as 1969-07-20"
_MIDNIGHT = re.compile(r"(?<=\d)[ T](?:0?0:00(?::00(?:\.0+)?)?(?:Z|\+00:00)?|12:00(?::00)? AM)$")
_MONTH = f"(?:{'|'.join(MONTHS)}|{'|'.join(month[:3] for month in MONTHS)})"
_SHORTENED_DATE = re.compile(rf"\d\d?[-/ ]{_MONTH}[-/ ]\d\d|\d\d?-{_MONTH}|{_MONTH}-\d\d(?:-\d\d)?", re.IGNORECASE)
_ASKS_FOR_DATE = re.compile(r"^when\b(?!.*\b(?:how|what|which)\b)|\b(?:what|which)(?: \w+){0,2} date\b", re.IGNORECASE)
_LAST_PLAIN_YEAR = 2100
#: One numeral, with perhaps a currency before it and a unit after it.
_QUANTITY = re.compile(r"([^\w.,]{0,3}|[A-Z]{3} )(\d(?:[\d.,]|[ \u202f](?=\d))*+)((?![-\w])\D*+)")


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
    answer = answers[0]
    if re.fullmatch(r"-?\d[.,]\d+E\+\d\d", answer):
        raise InputError(f"A spreadsheet has rounded the answer {answer}. Format the column as text and retype it.")
    if re.fullmatch(r"#(?:[A-Z/0]+[!?]|N/A|#{2,})", answer):
        raise InputError(f"The answer is a spreadsheet's error, {answer}. Format the column as text and retype it.")
    if not isinstance(unpacked(value), list | tuple) and _may_be_serial(answer, question):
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


def _may_be_serial(answer: str, question: str) -> bool:
    if not re.fullmatch(r"-?\d{4,19}(?:\.0)?", answer) or abs(float(answer)) <= _LAST_PLAIN_YEAR:
        return False
    return bool(_ASKS_FOR_DATE.search(re.split(r"[.!?]\s+(?=[A-Z]\w+ )", question)[-1]))


def _date(answer: str) -> str | None:
    """The answer as an ISO date, if it is a date in figures."""
    answer = _MIDNIGHT.sub("", answer)
    shortened = InputError(f"The date {answer} lacks its year or century. {_AS_DATE}.")
    if _SHORTENED_DATE.fullmatch(answer):
        raise shortened
    if found := re.fullmatch(r"(\d{4})[/.-](\d\d?)[/.-](\d\d?)", answer):
        year, month, day = map(int, found.groups())
    elif found := re.fullmatch(r"(\d\d?)[/.-](\d\d?)[/.-](\d{4})", answer):
        year, (month, day) = int(found[3]), sorted((int(found[1]), int(found[2])))
        if month != day and day <= 12:
            raise InputError(f"The date {answer} can be read two ways. Write it as year-month-day.")
    elif re.fullmatch(r"\d\d?/\d\d?/\d\d|\d\d([.-])\d\d\1\d\d", answer):
        if 1 <= min(map(int, re.split(r"\D", answer)[:2])) <= 12:
            raise shortened
        return None
    else:
        return None
    with suppress(ValueError):
        return date(year, month, day).isoformat()
    return None


def _number(answer: str, decimal_comma: bool) -> str:
    """The answer with its numeral spelled as the grader reads one: with a decimal point, and no spaces."""
    if not (found := _QUANTITY.fullmatch(answer)):
        return answer
    before, numeral, after = found.groups()
    if re.fullmatch(r"\d{1,3}(?:[ \u202f]\d{3})+(?:[.,]\d+)?", numeral):
        return before + re.sub(r"\s", "", numeral).replace(",", ".") + after
    thousands = re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}", numeral)
    continental = not thousands and re.fullmatch(r"\d+,\d+|\d{1,3}(?:\.\d{3})+,\d+", numeral)
    if decimal_comma and (continental or re.fullmatch(r"[1-9]\d{0,2}(?:\.\d{3}){2,}", numeral)):
        return before + numeral.replace(".", "").replace(",", ".") + after
    if continental:
        raise InputError(f"The answer {answer} may be one number or two. Write a decimal point, or | between answers.")
    if decimal_comma and thousands:
        whole, fraction = numeral.replace(thousands[1], ""), numeral.replace(",", ".")
        raise InputError(
            f"In a file with semicolons, the answer {answer} can be read two ways. Write {whole} or {fraction}0."
        )
    return answer
