"""Splitting text into words that can be compared, and into sentences."""

import re
import unicodedata
from dataclasses import dataclass, replace
from decimal import Context, Decimal
from enum import Enum, auto
from functools import lru_cache

from glibguard.text.languages import WORD
from glibguard.text.languages import fold as fold
from glibguard.text.languages import language as language
from glibguard.text.lexicon import ABBREVIATIONS, FUNCTION_WORDS, NEGATIONS, NUMBER_WORDS, SCALES

_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_SENTENCE_END = re.compile(r"""(?<![.!?])[.!?]+["'”’)*]*(?=\s+[^\sa-z])|[。！？]+|\n""")
_CLAUSE_END = re.compile(r"[,;:.!?()，；。\n]")
_EXACT = Context(prec=200)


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


def reply_language(reply: str, question: str) -> str | None:
    """A reply's language. Its question counts too, since a short reply may have no function word."""
    return language(f"{reply[:1000]} {question}")


@lru_cache(maxsize=256)
def split_words(text: str, tongue: str | None = None) -> tuple[Word, ...]:
    """The words of a text in the language `tongue`. Each Chinese or Japanese character counts as one."""
    tongue = tongue or "en"
    function_words = FUNCTION_WORDS[tongue] | FUNCTION_WORDS["zh"]
    words: list[Word] = []
    reach = 0
    for found in WORD.finditer(text):
        raw, folded = found[0], fold(found[0])
        gap = text[words[-1].end : found.start()] if words else ""
        if _CLAUSE_END.search(gap) or folded in ("but", "only", "sondern", "sino"):
            reach = 0
        value = _number(found["number"], tongue) if found["number"] else NUMBER_WORDS[tongue].get(folded)
        if words and words[-1].kind is Kind.NUMBER and gap in (" ", "-") and not found["number"]:
            whole = _compound(words[-1].key, folded, value)
            if whole is not None:
                words[-1] = replace(words[-1], end=found.end(), key=whole)
                continue
        if value is not None:
            key, kind = str(value), Kind.NUMBER
        elif folded in function_words and not _is_name(raw, gap, first=not words):
            key, kind = folded, Kind.FUNCTION
        else:
            key, kind = _stem(folded), Kind.CAPITAL if raw[0].isupper() else Kind.PLAIN
        words.append(Word(found.start(), found.end(), key, kind, reach > 0))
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


def _number(digits: str, tongue: str) -> str:
    digits = unicodedata.normalize("NFKC", digits).replace("−", "-")
    if tongue in ("de", "es") and not re.fullmatch(r"-?\d+\.(?:\d{1,2}|\d{4,})", digits):
        digits = digits.translate({ord(","): ".", ord("."): ","})
    if _THOUSANDS.fullmatch(digits):
        digits = digits.replace(",", "")
    return _plain(Decimal(digits)) if re.fullmatch(r"-?\d+(?:\.\d+)?", digits) else digits


def _compound(before: str, word: str, value: str | int | None) -> str | None:
    """The value of "2.5 million" or "twenty-one", given its first part."""
    if word in SCALES and re.fullmatch(r"-?\d+(?:\.\d+)?", before):
        return _plain(_EXACT.multiply(Decimal(before), SCALES[word]))
    if isinstance(value, int) and 0 < value < 10 and re.fullmatch("[2-9]0", before):
        return str(int(before) + value)
    return None


def _plain(number: Decimal) -> str:
    return f"{number.normalize(_EXACT):f}"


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


def content_keys(text: str, tongue: str | None = None) -> frozenset[str]:
    """The keys of the words that carry meaning."""
    return frozenset(word.key for word in split_words(text, tongue) if word.kind is not Kind.FUNCTION)


def split_sentences(text: str) -> list[tuple[int, int]]:
    """Each sentence's characters. A line is at most one sentence, and a list item's number is not part of it."""
    ends = []
    for found in _SENTENCE_END.finditer(text):
        before = re.search(r"\w*\Z", text[max(0, found.start() - 8) : found.start()])
        word = before[0] if before else ""
        initial = len(word) == 1 and word.isalpha()
        if found[0] != "." or not (initial or (word.lower() in ABBREVIATIONS and word != "no")):
            ends.append(found.end())
    sentences = []
    for start, end in zip([0, *ends], [*ends, len(text)], strict=True):
        sentence = text[start:end]
        numbering = end < len(text) and text[end] == " " and re.fullmatch(r"\s*\**\d{1,2}\.\**", sentence)
        if sentence.strip() and not numbering:
            sentences.append((end - len(sentence.lstrip()), start + len(sentence.rstrip())))
    return sentences


def is_english(text: str, question: str = "") -> bool:
    """Whether a text is English. One too short to tell is taken to be in its question's language."""
    letters = [c for c in text if c.isalpha()]
    if sum(c > "\u024f" for c in letters) > 0.1 * len(letters):
        return False
    words = [fold(found[0]) for found in WORD.finditer(f"{text[:1000]} {question[-1000:]}")]
    # Other languages share the shortest of our function words: "a", "in", "on", "no".
    telling = sum(
        word in FUNCTION_WORDS["en"] and (len(word) > 2 or word in ("of", "to", "it", "by")) for word in words
    )
    return telling > 0 and language(f"{text[:1000]} {question[-1000:]}") == "en" and language(text) in ("en", None)
