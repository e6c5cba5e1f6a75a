"""The names, numbers, dates and phrases that a sentence adds to its question."""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from glibguard.text.lexicon import MONTHS, NAME_LINKS
from glibguard.text.questions import Wants
from glibguard.text.words import Kind, Word, fold

_LEAD_IN_WORDS = 2
_LABEL_WORDS = 4
#: What may stand between two words of one name or date.
_JOINS = " -–'’./:·&"
# A name that only describes: "an American singer".
_NATIONALITY = re.compile(
    r"(?:(?<= a )|(?<= an )|(?<= the ))[A-Z][a-z]+(?:an|ish|ese|ench|eek|utch|iss) "
    r"(?!(?:is|was|and|or|in|of|who)\b)[a-z]"
)
# The heading of a list item, as in "**Safety First**: Find ...".
_LABEL = re.compile(r"[-*• ]*\*\*[^*\n]{1,60}(?:\*\*:|:\*\*)\s*|(?:[\w-]+ ){0,2}[\w-]+: (?=[A-Z]\w* [a-z])")


@dataclass(frozen=True)
class Candidate:
    """A name, number, date or phrase that the question did not supply."""

    start: int
    end: int
    kind: Wants
    sentence: tuple[int, int]
    #: Little that is new stands before it in its sentence, and it does not just lengthen a name from the question.
    prominent: bool = True
    #: It is in a heading, or is one capitalised word at the start of its sentence, and so may be no name at all.
    opens: bool = False

    def suits(self, wants: Wants) -> bool:
        return self.kind is wants or {self.kind, wants} == {Wants.NUMBER, Wants.DATE}


def find_candidates(
    reply: str, sentence: tuple[int, int], words: Sequence[Word], given: frozenset[str]
) -> Iterator[Candidate]:
    """A sentence's new names, numbers and dates, and then all of its new words as one phrase."""
    new = [word for word in words if word.kind is not Kind.FUNCTION and word.key not in given]
    fresh, plain = set(new), [word.start for word in new if word.kind is Kind.PLAIN]
    edges = [edge for word in new for edge in (word.start, word.end)]
    label = _LABEL.match(reply, *sentence)
    body = label.end() if label else words[0].start
    for kind, run in _runs(reply, words):
        added = [word for word in run if word in fresh]
        opens = kind is Wants.NAME and run[-1].start <= body
        if added:
            content = [word for word in run if word.kind is not Kind.FUNCTION]
            prominent = bisect(plain, added[0].start) <= _LEAD_IN_WORDS and 2 * len(added) > len(content)
            start, end = content[0].start, content[-1].end
            edges += [start, end]
            if kind is Wants.NAME:
                restates = content[0] not in fresh and reply.startswith((" is ", " was "), end)
                prominent &= not (restates or reply.endswith("(", 0, start) or _NATIONALITY.match(reply, start))
            yield Candidate(start, end, kind, sentence, prominent, opens)
    if new:
        yield Candidate(min(edges), max(edges), Wants.PHRASE, sentence)


def _runs(reply: str, words: Sequence[Word]) -> Iterator[tuple[Wants, list[Word]]]:
    """Neighbouring words that make one name or one date."""
    labels: list[tuple[int, Wants | None]] = []
    for i, word in enumerate(words):
        month = fold(reply[word.start : word.end]) in MONTHS and word.kind is not Kind.FUNCTION
        kind = Wants.NUMBER if word.kind is Kind.NUMBER or month else Wants.NAME if word.kind is Kind.CAPITAL else None
        group, before = labels[-1] if labels else (0, None)
        gap = reply[words[i - 1].end : word.start] if i else ""
        dated = gap == ", " and before is Wants.NUMBER and i > 1 and labels[-2][0] == group
        # A title may have a colon in it, but "Nile: The Nile is" has a label before a sentence.
        labels_it = gap == ": " and word.kind is Kind.FUNCTION and len(labels) <= _LABEL_WORDS
        joined = (len(gap) <= 2 and not gap.strip(_JOINS) and not labels_it) or dated
        if joined and before and word.key in NAME_LINKS and (word.key != "the" or i > 1):
            kind = before
        if joined and before is Wants.NAME and word.kind is Kind.NUMBER and i > 1 and len(word.key) < 3:
            kind = before
        labels.append((group + (not joined or kind is not before), kind))
    for (_, kind), members in groupby(zip(labels, words, strict=True), key=lambda pair: pair[0]):
        run = [word for _, word in members]
        while run and run[-1].kind is Kind.FUNCTION:
            run.pop()
        if kind is not None and run:
            yield kind, run
