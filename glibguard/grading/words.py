"""The grader's view of a text: words and numbers, each in one spelling."""

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth fourteenth"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_CARDINAL = {word: n for n, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())}
_CARDINAL |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_LATER_ORDINALS = "fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
_ORDINAL = {word: n for n, word in enumerate(f"{_ORDINALS} {_LATER_ORDINALS}".split(), 1)}
_ORDINAL |= {"once": 1, "twice": 2}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

_MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = tuple(_MONTH_NAMES.split())
_SPELLINGS = {month[:3]: month for month in MONTHS} | {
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
_ABBREVIATIONS = {
    re.compile(r"\b(?:USA?|U\.S\.(?:A\.)?)(?!\w)"): "United States",
    re.compile(r"\b(?:UK|U\.K\.|(?:Great )?Britain)(?!\w)"): "United Kingdom",
}
_TOKEN = re.compile(
    r"(?P<number>(?:(?<![\w)\-])(?<![\d)] )-)?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d{1,100})(?:\.\d{1,100})?)(?:st|nd|rd|th)?"
    # Chinese and Japanese have no spaces, so each character stands as a word.
    r"|[\u3040-\u30ff\u4e00-\u9fff]|[^\W\d_\u3040-\u30ff\u4e00-\u9fff]+|[=.,;:!?\n]"
)
# A lone letter is a numeral only after a word, and not as an initial or the pronoun.
_ROMAN = re.compile(r"\b[IVX]{2,6}\b|(?<=[a-z] )[IV]\b(?!\. [A-Z]|['’](?!s)| (?:do|can|am|have|think))")
_ISO_DATE = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-(\d\d)\b")
_LETTERS = str.maketrans({"’": "'", "‘": "'", "`": "'", "−": "-", "ø": "o", "ł": "l", "đ": "d", "æ": "ae", "ı": "i"})

#: A number, a word, or a mark that ends a clause.
Token = Decimal | str


def tokens(text: str) -> list[Token]:
    """The text without case, accents or possessives. "Twenty-one", "21st" and "21.0" are all the number 21."""
    text = _ROMAN.sub(_from_roman, re.sub(r"(?<=[a-z]{3})(?=[A-Z][a-z])", " ", text))
    text = re.sub(r"\b(1\d|20)(\d\d)[-–](\d\d)\b(?!-)", r"\1\2 to \1\3", text)
    for pattern, name in _ABBREVIATIONS.items():
        text = pattern.sub(name, text)
    text = "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))
    text = text.translate(_LETTERS).replace("n't", " not").replace("cannot", "can not")
    text = re.sub(r"'s\b|'", "", text)
    text = _ISO_DATE.sub(lambda date: f"{date[3]} {MONTHS[int(date[2]) - 1]} {date[1]}", text)
    found: list[Token] = [
        Decimal(match["number"].replace(",", "")) if match["number"] else match[0] for match in _TOKEN.finditer(text)
    ]
    return [_spelling(token) if isinstance(token, str) else token for token in _join_numbers(found)]


def _from_roman(numeral: re.Match[str]) -> str:
    values = [{"I": 1, "V": 5, "X": 10}[letter] for letter in numeral[0]]
    return str(sum(-value if value < after else value for value, after in pairwise([*values, 0])))


def _spelling(word: str) -> str:
    return _SPELLINGS.get(word) or (_SPELLINGS.get(word[:-1], word) if word.endswith("s") and word != "mars" else word)


def _join_numbers(found: list[Token]) -> list[Token]:
    joined: list[Token] = []
    # The next number word continues the last number if it is below this: 10 after "twenty", 100 after "hundred".
    room = 0
    for i, token in enumerate(found):
        last = joined[-1] if joined else None
        value = _CARDINAL.get(str(token), _ORDINAL.get(str(token)))
        if token == "and" and room >= 100 and found[i + 1 : i + 2] and found[i + 1] in _CARDINAL:
            continue
        if token in _SCALES:
            room = _SCALES[str(token)]
            # A model that loops on "trillion" would otherwise outgrow Decimal's precision.
            if isinstance(last, Decimal) and abs(last) < 10**15:
                group = last % (10 * room if room == 100 else 1000) if found[i - 1] in _CARDINAL else last
                joined[-1] = last - group + group * room
            else:
                joined.append(Decimal(room))
        elif value is None:
            joined.append(token)
            room = 0
        else:
            if isinstance(last, Decimal) and value < room:
                joined[-1] = last + value
            else:
                joined.append(Decimal(value))
            room = 10 if value >= 20 else 0
    return joined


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
    word = re.sub(r"(?<=...)(?:ies|ied|y|es|(?<!s)s)$", "", word)
    return re.sub(r"(?<=....)(?:ing|ed|er|ation|ion|ical|ic|al|ian|an|ish|l|e|a)$", "", word)
