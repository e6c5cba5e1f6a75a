"""Looking up which name stands at a place in a text."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

lazy from babel import Locale, localedata, numbers

from glibguard.text.languages import LANGUAGES


@cache
def locales() -> dict[str, Any]:
    """The Unicode CLDR data of each language whose names we read, English first."""
    return {name: Locale(name) for name in LANGUAGES}


@cache
def has_decimal_comma(language: str) -> bool:
    """Whether "1,500" is one and a half in this language."""
    return localedata.exists(language) and numbers.get_decimal_symbol(language) == ","


def is_letter(character: str) -> bool:
    """Whether it is a letter of a script that puts spaces around its numbers and units."""
    return character.isalpha() and character < "\u2e80"


class Phrases[T]:
    """Names and their meanings, from (name, meaning, language) rows with English first."""

    def __init__(self, rows: Iterable[tuple[str, T, str]]) -> None:
        self._meanings: dict[str, tuple[T, ...]] = {}
        self._languages: dict[str, str] = {}
        lengths = defaultdict(set)
        for written, meaning, language in rows:
            name = " ".join(written.split())
            known = self._meanings.get(name, ())
            if name and self._languages.setdefault(name, language) == language and meaning not in known:
                self._meanings[name] = (*known, meaning)
                lengths[name[0].lower()].add(len(name))
        self._folded = {name.lower(): name for name in reversed(self._meanings) if len(name) > 1}
        self._lengths = {first: sorted(found, reverse=True) for first, found in lengths.items()}

    def get(self, written: str, english: bool) -> tuple[T, ...]:
        """A name's meanings. In English, other languages' names do not count: "3 pies" are not Spanish feet."""
        written = written.replace("\xa0", " ")
        for name in (written, self._folded.get(written.lower().replace("-", " "), "")):
            if name in self._meanings and not (english and name.isascii() and self._languages[name] != "en"):
                return self._meanings[name]
        return ()

    def match(self, text: str, start: int, english: bool) -> tuple[int, tuple[T, ...]]:
        """The end and the meanings of the longest name at `start`. No meanings if there is none."""
        for length in self._lengths.get(text[start : start + 1].lower(), ()):
            end = start + length
            if end > len(text) or (is_letter(text[end - 1]) and is_letter(text[end : end + 1])):
                continue
            if meanings := self.get(text[start:end], english):
                return end, meanings
        return start, ()
