"""Signs of doubt in a claim's words, which a classifier is apt to read past."""

import re

from glibguard.evidence.index import Index, Premise, search_key
from glibguard.text.discourse import announces, mentions_refusal, new_words
from glibguard.text.lexicon import NEGATIONS
from glibguard.text.words import Kind, Word, fold, split_words

_NOT_GIVEN = re.compile(r"\b(?:information|details?|data|specif\w+|mention\w*|known?)\b")
_TURN = re.compile(r"[.;]|\b(?:but|however|though|although|while)\b")


def wording_signals(text: str, premise: Premise, index: Index, asked: frozenset[str]) -> dict[str, float]:
    """Each is from 0 to 1. `asked` holds the question's words."""
    meant = new_words(text)
    words = [word for word in split_words(text) if word.key in meant]
    keys = {search_key(word.key) for word in words}
    new = {key for key in keys - asked if not index.holds(key)}
    closest = index.keys(premise.cited[0].text) if premise.cited else frozenset()
    return {
        "new_name": float(any(w.kind is Kind.CAPITAL and w.start and search_key(w.key) in new for w in words)),
        "new_words": len(keys - asked - index.keys(premise.text)) / max(1, len(keys)),
        "scattered": len(keys - closest) / max(1, len(keys)),
        "misread_flag": float(any(_misreads(text, word, keys, index) for word in words)),
        # A lead-in or an admission of ignorance is mostly about the reply itself, which no passage entails.
        "remark_bias": float(mentions_refusal(text) or (text.endswith(":") and announces(text))),
    }


def _misreads(text: str, word: Word, keys: set[str], index: Index) -> bool:
    """Whether the word names a JSON field that is null, or that is true where the text denies it, or the reverse."""
    values = {value for field, value in index.flags(search_key(word.key)) if 2 * len(field & keys) >= len(field)}
    if not values:
        return False
    clause = _TURN.split(fold(text[: word.start]))[-1]
    denies = "n't" in clause or not NEGATIONS.isdisjoint(re.findall(r"\w+", clause))
    return ("false" if denies else "true") not in values and not (denies and _NOT_GIVEN.search(text))
