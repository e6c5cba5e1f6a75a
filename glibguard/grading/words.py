"""The grader's view of a text: words and numbers, each in one spelling."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise

from text_to_num import alpha2digit

#: A number, a word, or a mark that ends a clause.
Token = Decimal | str

_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALED = re.compile(rf"(?<![\d.,])(\d{{1,6}}(?:\.\d{{1,6}})?) ({'|'.join(_SCALES)})\b")

_MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = tuple(_MONTH_NAMES.split())
_SPELLINGS: dict[str, Token] = {
    **{month[:3]: month for month in MONTHS},
    "once": Decimal(1),
    "twice": Decimal(2),
    "sept": "september",
    "km": "kilometre",
    "kilometer": "kilometre",
    "meter": "metre",
    "cm": "centimetre",
    "centimeter": "centimetre",
    "kg": "kilogram",
    "ft": "foot",
    "feet": "foot",
    "lb": "pound",
    "mi": "mile",
    "st": "saint",
    "mt": "mount",
    "bce": "bc",
    "ce": "ad",
}
_UNIT_NAMES = "kilometre metre centimetre mile foot inch yard kilogram gram pound ton minute hour day week month year"
UNITS = frozenset(unit + ending for unit in _UNIT_NAMES.split() for ending in ("", "s", "es"))
_COUNTRY = re.compile(r"\b(?:(?P<states>USA?|U\.S\.(?:A\.)?)|UK|U\.K\.|(?:Great )?Britain)(?!\w)")
_TOKEN = re.compile(
    r"(?P<number>(?:(?<![\w)\-])(?<![\d)] )-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,100})(?:\.\d{1,100})?)(?:st|nd|rd|th)?"
    # Chinese and Japanese have no spaces, so each character stands as a word.
    r"|[\u3040-\u30ff\u4e00-\u9fff]|[^\W\d_\u3040-\u30ff\u4e00-\u9fff]+|[=.,;:!?\n]"
)
# A lone letter is a numeral only after a word, and not as an initial or the pronoun.
_ROMAN = re.compile(r"\b[IVX]{2,6}\b|(?<=[a-z] )[IV]\b(?!\. [A-Z]|['’](?!s)| (?:do|can|am|have|think))")
_ISO_DATE = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-(\d\d)\b")
_INFLECTIONS = ("ies", "ied", "y", "es", "s")
_SUFFIXES = ("ing", "ed", "er", "ation", "ion", "ical", "ic", "al", "ian", "an", "ish", "l", "e", "a")
_LETTERS = str.maketrans({"’": "'", "‘": "'", "`": "'", "−": "-", "ø": "o", "ł": "l", "đ": "d", "æ": "ae", "ı": "i"})


def tokens(text: str) -> list[Token]:
    """The text without case, accents or possessives. "Twenty-one", "21st" and "21.0" are all the number 21."""
    text = _ROMAN.sub(_from_roman, re.sub(r"(?<=[a-z]{3})(?=[A-Z][a-z])|(?<=[a-z])-(?=[a-z])", " ", text))
    text = re.sub(r"\b(1\d|20)(\d\d)[-–](\d\d)\b(?!-)", r"\1\2 to \1\3", text)
    text = _COUNTRY.sub(lambda country: "United States" if country["states"] else "United Kingdom", text)
    text = "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))
    text = text.translate(_LETTERS).replace("n't", " not").replace("cannot", "can not")
    text = re.sub(r"'s\b|'", "", text)
    text = _ISO_DATE.sub(lambda date: f"{date[3]} {MONTHS[int(date[2]) - 1]} {date[1]}", text)
    text = _SCALED.sub(lambda scaled: str(Decimal(scaled[1]) * _SCALES[scaled[2]]), text)
    found = _TOKEN.finditer(alpha2digit(text, "en", threshold=0))
    return [Decimal(one["number"].replace(",", "")) if one["number"] else _spelling(one[0]) for one in found]


def _from_roman(numeral: re.Match[str]) -> str:
    values = [{"I": 1, "V": 5, "X": 10}[letter] for letter in numeral[0]]
    return str(sum(-value if value < after else value for value, after in pairwise([*values, 0])))


def _spelling(word: str) -> Token:
    return _SPELLINGS.get(word) or (_SPELLINGS.get(word[:-1], word) if word.endswith("s") and word != "mars" else word)


def same_word(a: Token, b: Token) -> bool:
    """Whether two tokens are equal but for an ending or, in a long word, one letter."""
    if a == b or isinstance(a, Decimal) or isinstance(b, Decimal):
        return a == b
    if _stem(a) == _stem(b):
        return True
    a, b = sorted((a, b), key=len)
    # Shorter names that differ in one letter are often different things: Iceland and Ireland.
    if len(a) < (8 if len(a) == len(b) else 6) or a[0] != b[0]:
        return False
    shared = next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), len(a))
    return a[shared + (len(a) == len(b)) :] == b[shared + 1 :]


@lru_cache(maxsize=10_000)
def _stem(word: str) -> str:
    word = word if word.endswith("ss") else _without_ending(word, _INFLECTIONS, keep=3)
    return _without_ending(word, _SUFFIXES, keep=4)


def _without_ending(word: str, endings: tuple[str, ...], keep: int) -> str:
    """The word without the longest of these endings that leaves it `keep` letters."""
    return min((stem for stem in map(word.removesuffix, endings) if len(stem) >= keep), key=len, default=word)
