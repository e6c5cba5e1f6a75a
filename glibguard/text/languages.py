"""What counts as a word, and which language a text is in."""

import re
import unicodedata
from functools import lru_cache

from glibguard.text.lexicon import FUNCTION_WORDS

HAN = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
_LETTER = rf"(?:[^\W\d_{HAN}]|[\u0300-\u036f\u0900-\u0963\u0e31-\u0e4e])"
WORD = re.compile(
    r"(?P<number>(?:(?<![\w)])[-−])?\d+(?:[.,]\d+)*)(?:(?:st|nd|rd|th)\b)?"
    rf"|[{HAN}]|(?:{_LETTER}\.){{2,}}|{_LETTER}+(?:['’]{_LETTER}+)*(?:\+\+|#)?|[\u2600-\u27bf\U0001f000-\U0001faff]"
)


def fold(text: str) -> str:
    """Lower case, without accents or curly apostrophes."""
    if text.isascii():
        return text.lower()
    parts = unicodedata.normalize("NFKD", text.replace("’", "'").casefold())
    return "".join(c for c in parts if not "\u0300" <= c <= "\u036f")


@lru_cache(maxsize=512)
def language(text: str) -> str | None:
    """The language, of those that we have words for, whose function words the text uses most."""
    folded = [fold(found[0]) for found in WORD.finditer(text[:2000])]
    counts = {name: sum(word in known for word in folded) for name, known in FUNCTION_WORDS.items()}
    best = max(counts, key=counts.__getitem__)
    return best if counts[best] else None
