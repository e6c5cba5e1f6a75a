"""Finding which of a closed set of labels a reply gives."""

import re
from collections.abc import Sequence

from glibguard.locators.base import Location
from glibguard.text.languages import find_whole
from glibguard.text.words import Word, fold, split_words
from glibguard.turn.conversation import Turn

_LETTERED = re.compile(r"(?:^|\s)\(?([A-H])[).:]\s+(.+?)(?=,?\s+\(?[A-H][).:]\s|[?.]?$)", re.MULTILINE)
#: What follows the article "A" or the pronoun "I", and not the option with that letter.
_AFTER_ARTICLE = re.compile(r" (?!is\b|because\b)[a-z]")
_LONG_WORD = 6
_CONCLUSION = re.compile(r"answer(?: is|:)|refers? to|\btherefore\b", re.IGNORECASE)


def lettered_options(question: str) -> dict[str, str]:
    """The options of a multiple-choice question, by letter."""
    options = dict(_LETTERED.findall(question[-4000:]))
    return options if "".join(options) in ("AB", "ABC", "ABCD", "ABCDE", "ABCDEF") else {}


class ChoiceLocator:
    """String matching against the turn's `choices`, or the lettered options in its question."""

    name = "choices"

    def locate(self, turn: Turn, reply: str) -> Sequence[Location]:
        options = lettered_options(turn.question)
        # A label and its letter stand for the same value.
        by_text = {fold(text): letter for letter, text in options.items()}
        spellings = {label: by_text.get(fold(label), label) for label in turn.choices}
        spellings |= {text: letter for letter, text in options.items()} | {letter: letter for letter in options}
        found = [hit for label, value in spellings.items() for hit in _mentions(reply, label, value)]
        if not found:
            return []
        # A reply that names several labels means the one in its conclusion, or else its first.
        conclusion = max((cue.end() for cue in _CONCLUSION.finditer(reply)), default=0)
        return [min(found, key=lambda hit: (hit.start < conclusion, hit.start, -hit.end, -len(hit.value or "")))]


def _mentions(reply: str, label: str, value: str) -> list[Location]:
    wanted = [word.key for word in split_words(label)]
    if not wanted or (len(label) == 1 and "A" <= label <= "Z"):
        return [
            Location(start, end, value=value)
            for start, end in find_whole(label, reply)
            if not (label in "AI" and _AFTER_ARTICLE.match(reply, end))
        ]
    words = split_words(reply)
    return [
        Location(words[i].start, words[i + len(wanted) - 1].end, value=value)
        for i in range(len(words))
        if _spells(words[i : i + len(wanted)], wanted) and not words[i].negated
    ]


def _spells(words: Sequence[Word], keys: Sequence[str]) -> bool:
    """Whether these words are the label's. A long one may have another ending, as "neutrality" has for "neutral"."""
    return len(words) == len(keys) and all(
        word.key == key or (len(key) >= _LONG_WORD and key.isalpha() and word.key.startswith(key))
        for word, key in zip(words, keys, strict=True)
    )
