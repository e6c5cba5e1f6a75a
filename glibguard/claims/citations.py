"""The marks by which a reply cites numbered passages, such as [2]."""

import re
from collections.abc import Sequence

from glibguard.turn.conversation import Passage

# Up to 3 digits, perhaps several, perhaps after one word: [2], [^2], [1, 3], [doc 2], <sup>2</sup>, 【2†source】.
_NUMBERS = r"(?:[^\W\d]{1,12}[ :_#]{0,2})?\d{1,3}(?: ?[,;–-] ?\d{1,3}){0,9}"
_MARK = re.compile(rf"(?<![a-z_]{{2}})\[\^?{_NUMBERS}\](?!\()|<sup>\[?{_NUMBERS}\]?</sup>|【\d[^】\n]{{0,40}}】")
_NUMBER = re.compile(r"\d+")
_BRACKETS = str.maketrans("[]", "  ")


def without_marks(text: str) -> str:
    """The text with spaces in place of whatever looks like a citation mark."""
    return _MARK.sub(lambda found: " " * len(found[0]), text)


class Numbering:
    """Which passage each number stands for: the one with a line that opens with it, or else the one at that place."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        lines = ((place, line) for place, passage in enumerate(passages) for line in passage.text.splitlines())
        opening = ((place, _MARK.match(line.lstrip())) for place, line in lines)
        labelled = {int(_NUMBER.findall(found[0])[0]): place for place, found in opening if found}
        self._places = {place + 1: place for place in range(len(passages))} | labelled

    def without_citations(self, text: str) -> str:
        """The text with spaces in place of each mark that could cite a passage, wherever it stands.

        Any other mark is a number, as in "within [90] days", and loses only its brackets.
        """
        return _MARK.sub(lambda m: m[0].translate(_BRACKETS) if None in self._cited(m[0]) else " " * len(m[0]), text)

    def _cited(self, mark: str) -> set[int | None]:
        # In 【4:0†report-2025】 only the first number is the passage's.
        return {self._places.get(int(number)) for number in _NUMBER.findall(mark)[: 1 if "†" in mark else None]}

    def read(self, text: str) -> tuple[str, frozenset[int], bool]:
        """The text without its citations, the places of the passages that they cite, and whether one cites none.

        A mark that a word follows in the same sentence may be a number, as in "within [90] days", so it stays.
        """
        cited: set[int | None] = set()

        def removed(found: re.Match[str]) -> str:
            following = text[found.end() :].lstrip()
            if following[:1].islower() and text[: found.start()].rstrip()[-1:].isalpha():
                return found[0]
            cited.update(self._cited(found[0]))
            return "\0"

        rest = _MARK.sub(removed, text).replace(" \0", "").replace("\0", "").strip()
        return rest or text, frozenset(place for place in cited if place is not None), None in cited
