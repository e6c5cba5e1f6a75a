"""What counts as a word, and which language a text is in."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

lazy from py3langid.langid import MODEL_FILE, LanguageIdentifier

#: The languages whose units, currencies and months we read, English first.
LANGUAGES = ("en", "de", "es", "fr", "it", "pt", "nl", "pl", "ru", "zh", "ja", "ko")
#: How much likelier than English another language must be. Names and keys alone look like any language.
_CLEARLY = 100
_SAMPLE_CHARACTERS = 2000

HAN = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
_LETTER = rf"(?:[^\W\d_{HAN}]|[\u0300-\u036f\u0900-\u0963\u0e31-\u0e4e])"
WORD = re.compile(
    r"(?P<number>(?:(?<![\w)])[-−])?\d+(?:[.,]\d+)*)(?:(?:st|nd|rd|th)\b)?"
    rf"|[{HAN}]|(?:{_LETTER}\.){{2,}}|{_LETTER}+(?:['’]{_LETTER}+)*(?:\+\+|#)?|[\u2600-\u27bf\U0001f000-\U0001faff]"
)
#: A cruder word, for matching text as it is written: a run of letters, digits and underscores.
RAW_WORD = re.compile(r"\w+")


def has_letter(text: str) -> bool:
    """Whether a text has more than digits, signs and spaces."""
    return any(character.isalnum() and not character.isdecimal() for character in text)


def find_whole(wanted: str, text: str) -> Iterator[tuple[int, int]]:
    """Each place where `wanted` stands in the text, other than inside a longer word."""
    start = text.find(wanted)
    while start >= 0:
        end = start + len(wanted)
        is_whole = not RAW_WORD.search(text[max(0, start - 1) : start] + text[end : end + 1])
        if is_whole:
            yield start, end
        start = text.find(wanted, max(end, start + 1) if is_whole else start + 1)


def fold(text: str) -> str:
    """Lower case, without accents or curly apostrophes."""
    if text.isascii():
        return text.lower()
    parts = unicodedata.normalize("NFKD", text.replace("’", "'").casefold())
    return "".join(c for c in parts if not "\u0300" <= c <= "\u036f")


def language(text: str) -> str | None:
    """The ISO 639 code of a text's language. `None` if it is too short to tell, as a name or a number is."""
    return _identify(text[:_SAMPLE_CHARACTERS])


def is_english(text: str) -> bool:
    """Whether a text is English, or not clearly anything else."""
    return language(text) in ("en", None)


@lru_cache(maxsize=512)
def _identify(text: str) -> str | None:
    odds: dict[str, float] = dict(_identifier().rank(text))
    best = max(odds, key=odds.__getitem__)
    if odds[best] <= _CLEARLY * odds["en"]:
        return "en" if best == "en" else None
    # A short Spanish text often ranks as Galician, so a language that we read wins unless it is clearly behind.
    known = max(LANGUAGES, key=odds.__getitem__)
    return known if odds[best] <= _CLEARLY * odds[known] else best


@cache
def _identifier() -> Any:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
