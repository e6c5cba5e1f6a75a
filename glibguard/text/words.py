"""Splitting text into words that can be compared, and into sentences."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Context
from enum import Enum, auto
from fractions import Fraction
from functools import lru_cache
from itertools import takewhile

from glibguard.text.languages import WORD, language
from glibguard.text.languages import fold as fold
from glibguard.text.lexicon import ABBREVIATIONS, FUNCTION_WORDS, NEGATIONS
from glibguard.text.quantities import Quantity, find_quantities

_SENTENCE_END = re.compile(
    r"""(?<![.!?])[.!?]+["'”’)*]*(?=\s+(?P<next>\S))|[。！？]+|\n"""
    r"|(?P<typed>[؟।]|[]}](?= [A-Z]))|(?P<colon>:(?=\s)|：)"
)
_CLAUSE_ENDS = frozenset(",;:.!?()，；。\n")
_EXACT = Context(prec=60)

#: A word's characters, its value if it is a number, and the quantity that it is part of.
_Token = tuple[int, int, str | None, Quantity | None]


class Kind(Enum):
    """What a word is."""

    FUNCTION = auto()
    NUMBER = auto()
    #: Capitalised. At the start of a sentence that says little.
    CAPITAL = auto()
    PLAIN = auto()


@dataclass(frozen=True, slots=True)
class Word:
    """A word at characters `start` to `end`. Spellings of one word or number have the same `key`."""

    start: int
    end: int
    key: str
    kind: Kind
    #: A negation stands shortly before it in its clause.
    negated: bool = False
    #: The measure, sum of money, date or time that it is part of.
    quantity: Quantity | None = field(default=None, compare=False)


def reply_language(reply: str, question: str) -> str | None:
    """A reply's language. Its question counts too, since a short reply may have no function word."""
    return language(f"{reply[:1000]} {question}")


@lru_cache(maxsize=256)
def split_words(text: str, lang: str | None = None) -> tuple[Word, ...]:
    """The words of a text in the language `lang`. Each Chinese or Japanese character counts as one."""
    lang = lang or "en"
    function_words = FUNCTION_WORDS.get(lang, FUNCTION_WORDS["en"]) | FUNCTION_WORDS["zh"]
    words: list[Word] = []
    reach = 0
    for start, end, number, quantity in _tokens(text, lang):
        raw, folded = text[start:end], fold(text[start:end])
        gap = text[words[-1].end : start] if words else ""
        if not _CLAUSE_ENDS.isdisjoint(gap) or folded in ("but", "only", "sondern", "sino"):
            reach = 0
        if number is not None:
            key, kind = number, Kind.NUMBER
        elif folded in function_words and not _is_name(raw, gap, first=not words):
            key, kind = folded, Kind.FUNCTION
        else:
            key, kind = _stem(folded), Kind.CAPITAL if raw[0].isupper() else Kind.PLAIN
        words.append(Word(start, end, key, kind, reach > 0, quantity))
        if folded in NEGATIONS or folded.endswith("n't"):
            reach = 2
        elif kind is not Kind.FUNCTION:
            reach -= 1
    return tuple(words)


def _is_name(raw: str, gap: str, first: bool) -> bool:
    """Whether a function word is a name here: "US", "Vitamin A", "in May"."""
    inside = not first and gap == " "
    return (raw.isupper() and raw not in ("I", "OK") and (len(raw) > 1 or inside)) or (
        inside and raw in ("May", "Will")
    )


def _tokens(text: str, language: str) -> Iterator[_Token]:
    at = 0
    for quantity in find_quantities(text, language, vague=True):
        yield from _plain_tokens(text, at, quantity.start, None)
        at = quantity.start
        # "First" and "half" are more often words than numbers.
        wordy = quantity.spelled and (quantity.ordinal or (quantity.vague and not 1 <= quantity.number <= 10))
        if quantity.numeral and not wordy and not quantity.dimension.startswith("code"):
            yield from _plain_tokens(text, at, quantity.numeral[0], quantity)
            yield *quantity.numeral, _decimal(quantity.number), quantity
            at = quantity.numeral[1]
        yield from _plain_tokens(text, at, quantity.end, quantity)
        at = quantity.end
    yield from _plain_tokens(text, at, len(text), None)


def _plain_tokens(text: str, start: int, end: int, quantity: Quantity | None) -> Iterator[_Token]:
    for found in WORD.finditer(text, start, end):
        digits = found["number"] and (fold(found["number"]).lstrip("0") or "0")
        yield found.start(), found.end(), digits, quantity


def _decimal(number: Fraction) -> str:
    return f"{_EXACT.divide(number.numerator, number.denominator).normalize(_EXACT):f}"


def _stem(word: str) -> str:
    word = word.removesuffix("'s").replace(".", "")
    for suffix, replacement in (("ies", "y"), ("ss", "ss"), ("ing", ""), ("ed", ""), ("es", ""), ("s", ""), ("e", "")):
        if word.endswith(suffix) and len(word) - len(suffix) >= 3:
            stem = word.removesuffix(suffix) + replacement
            return stem[:-1] if suffix in ("ing", "ed") and stem[-1] == stem[-2] and len(stem) > 4 else stem
    return word


def first_word(text: str) -> int | None:
    """Where the first word, number or emoji starts. `None` if the text is empty or only punctuation."""
    return found.start() if (found := WORD.search(text)) else None


def content_keys(text: str, lang: str | None = None) -> frozenset[str]:
    """The keys of the words that carry meaning."""
    return frozenset(word.key for word in split_words(text, lang) if word.kind is not Kind.FUNCTION)


def split_sentences(text: str, *, typed: bool = False, colons: bool = False) -> list[tuple[int, int]]:
    """Each sentence's characters. A line is at most one sentence, and a list item's number is not part of it.

    In text that a person `typed`, a sentence may start in lower case. With `colons`, a colon ends one too.
    """
    ends = []
    for found in _SENTENCE_END.finditer(text):
        only_typed = found["typed"] or "a" <= (found["next"] or "") <= "z"
        abbreviates = found[0] == "." and _ends_abbreviated(text[max(0, found.start() - 8) : found.start()])
        if (typed or not only_typed) and (colons or not found["colon"]) and not abbreviates:
            ends.append(found.end())
    sentences = []
    for start, end in zip([0, *ends], [*ends, len(text)], strict=True):
        sentence = text[start:end]
        if sentence.strip() and not (text.startswith(" ", end) and _is_numbering(sentence)):
            sentences.append((end - len(sentence.lstrip()), start + len(sentence.rstrip())))
    return sentences


def _is_numbering(text: str) -> bool:
    """Whether it is only a list item's number, such as "2." or "**12.**"."""
    number = text.lstrip().strip("*")
    return len(number) <= 3 and number.endswith(".") and number[:-1].isdecimal()


def _ends_abbreviated(text: str) -> bool:
    """Whether the last word is an initial or an abbreviation, such as "J" or "Dr"."""
    word = "".join(takewhile(lambda character: character.isalnum() or character == "_", reversed(text)))[::-1]
    return (len(word) == 1 and word.isalpha()) or (
        word.lower() in ABBREVIATIONS and word != "no" and not word.isupper()
    )
