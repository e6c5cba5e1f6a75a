"""Reading a number, without its unit, from digits, words or Chinese numerals."""

import re
import unicodedata
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import takewhile

from text_to_num import Token, find_numbers

from glibguard.text.quantities.quantity import ONE, Quantity, Unit, Value

HAN_NUMERALS = "零〇一二两三四五六七八九十百千万亿億"
VULGAR_FRACTIONS = "¼-¾⅐-⅞"

_MAX_DIGITS = 40
_MAX_WORDS = 16
_DIGITS = re.compile(
    r"(?P<spaced>[1-9]\d{0,2}(?:[ \xa0\u202f\u2009'’]\d{3}){1,6}(?:[.,]\d+)?(?!\d))|\d+(?:(?:[.,]|\{,\})\d+){0,14}"
)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:(?:,\d{3})+|(?:,\d\d)+,\d{3})(?:\.\d+)?")
_SWAP_MARKS = str.maketrans(",.", ".,")
_WITHOUT_SPACING = str.maketrans("", "", " '’")
_FRACTION = re.compile(
    rf"(?:(\d{{1,9}})[ -])?([1-9]\d?)[/⁄]([1-9]\d{{0,2}})(?![\d/]|[.,]\d)|(\d{{0,9}}) ?([{VULGAR_FRACTIONS}])"
)
_NEXT_WORD = re.compile(r"[ -]?([^\W\d_]{1,60})")
_LINKS = ("and", "point", "und", "komma", "y", "coma")
_HAN_DIGITS = {digit: n for n, digit in enumerate("零一二三四五六七八九")} | {"〇": 0, "两": 2}
_HAN_SCALES = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8, "億": 10**8}


def read_digits(text: str, start: int, decimal_comma: bool) -> Quantity:
    """The number whose first digit is at `start`. `decimal_comma` decides only "1,500" and "1.500"."""
    if (found := _FRACTION.match(text, start)) and (share := _proper_fraction(found)):
        return _fraction(start, found.end(), share + int(found[1] or found[4] or 0))
    found = _DIGITS.match(text, start)
    assert found
    written, end = unicodedata.normalize("NFKC", found[0]).replace("{,}", ","), found.end()
    if found["spaced"]:
        # English has "in 5 100-metre races" more often than it groups digits with a plain space.
        if " " in found[0] and not decimal_comma and not found[0].endswith("000"):
            written = written.split(" ")[0]
            end = start + len(written)
        written = written.translate(_WITHOUT_SPACING)
    if text[start - 1 : start] == "." and written.isdigit() and text[max(0, start - 2) : start - 1] in " ($":
        start, written = start - 1, f"0.{written}"
    plain = _plain(written, decimal_comma) if len(written) <= _MAX_DIGITS else None
    if plain is None and "," in written[:_MAX_DIGITS]:
        # A list such as "1,2,3", whose other members are read in their turn.
        written = written[: written.index(",")]
        plain, end = _plain(written, False), start + len(written)
    if plain is None:
        return Quantity(start, end, ONE, (Unit(f"code {written}"),))
    whole, _, decimals = plain.partition(".")
    step = Fraction(1, 10 ** len(decimals))
    ordinal = text[end : end + 2].lower() in ("st", "nd", "rd", "th") and not text[end + 2 : end + 3].isalnum()
    return Quantity(start, end + 2 * ordinal, int(whole + decimals) * step, step=step, ordinal=ordinal)


def _proper_fraction(found: re.Match[str]) -> Fraction | None:
    """Its value, unless it is such as "24/7" or "5/5"."""
    if found[5]:
        return Fraction(unicodedata.numeric(found[5])).limit_denominator(10)
    above, below = int(found[2]), int(found[3])
    return Fraction(above, below) if above < below and below in (2, 3, 4, 8, 16) else None


def _fraction(start: int, end: int, number: Fraction, spelled: bool = False) -> Quantity:
    ratio = (Value("ratio", number),) if number < 1 else ()
    return Quantity(start, end, number, step=Fraction(1, 10), spelled=spelled, alternatives=ratio)


def _plain(written: str, decimal_comma: bool) -> str | None:
    """The digits with a decimal point and no grouping."""
    forms = [written, written.translate(_SWAP_MARKS)]
    if decimal_comma and not (_is_decimal(written) and not _GROUPED.fullmatch(forms[1])):
        forms.reverse()
    for form in forms:
        if _GROUPED.fullmatch(form) or _is_decimal(form):
            return form.replace(",", "")
    return None


def _is_decimal(written: str) -> bool:
    return all(part.isdecimal() for part in written.split(".", 1))


class _Word(Token):  # type: ignore[misc]
    def __init__(self, word: str) -> None:
        self._word = word

    def text(self) -> str:
        return self._word


@lru_cache(maxsize=50_000)
def _leading_number(words: tuple[str, ...], language: str) -> tuple[int, Fraction, bool] | None:
    """How many of the words make a number, its value, and whether it is an ordinal."""
    for found in find_numbers([_Word(word) for word in words], language, 0)[:1]:
        if found.start == 0 and len(words[0]) > 1 and abs(found.value) < 10**_MAX_DIGITS:
            return found.end, Fraction(str(found.value)), found.is_ordinal
    return None


def read_words(text: str, start: int, first: str, language: str) -> Quantity | None:
    """The number that begins with the lower-case word `first`, at `start`."""
    if first == "half":
        return replace(_fraction(start, start + 4, Fraction(1, 2), spelled=True), vague=True)
    if not _leading_number((first,), language) or (language == "en" and first.endswith("s")):
        return None
    words: list[str] = []
    ends = [start]
    while len(words) < _MAX_WORDS and (found := _NEXT_WORD.match(text, ends[-1])):
        word = found[1].lower()
        # "A thirty-second clip" is commoner than the ordinal.
        seconds = words and word in ("second", "seconds") and words[-1] != "twenty"
        if seconds or not (word in _LINKS or _leading_number((word,), language)):
            break
        words.append(word)
        ends.append(found.end())
    if not words or not (leading := _leading_number(tuple(words), language)):
        return None
    count, number, ordinal = leading
    vague = number == 1 or (ordinal and (number < 4 or text.startswith(",", ends[count])))
    scaled = number >= 10**6
    step = round_step(number) if scaled or number.denominator > 1 else ONE
    return Quantity(start, ends[count], number, step=step, scaled=scaled, spelled=True, ordinal=ordinal, vague=vague)


def round_step(number: Fraction) -> Fraction:
    """The worth of the last digit that is not zero: 100 for 2,500."""
    digits, _, exponent = f"{float(number):.14e}".partition("e")
    return Fraction(10) ** (int(exponent) - len(digits.partition(".")[2].rstrip("0")))


def read_han(text: str, start: int) -> Quantity:
    """The Chinese or Japanese numeral at `start`."""
    written = "".join(takewhile(HAN_NUMERALS.__contains__, text[start : start + 24]))
    total = group = digits = 0
    for character in written:
        scale = _HAN_SCALES.get(character)
        if scale is None:
            digits = 10 * digits + _HAN_DIGITS[character]
        elif scale < 10**4:
            group, digits = group + (digits or 1) * scale, 0
        else:
            higher, lower = (total, group + digits) if total > scale else (0, total + group + digits)
            total, group, digits = higher + (lower or 1) * scale, 0, 0
    # Many ordinary words hold one numeral, or begin with a scale.
    vague = len(written) == 1 or written[0] in "百千万亿億"
    return Quantity(start, start + len(written), Fraction(total + group + digits), spelled=True, vague=vague)
