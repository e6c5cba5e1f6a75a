"""Finding the excerpts that bear on a statement, among passages of any length."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from glibguard.conversation import Passage
from glibguard.evidence.excerpts import Excerpt, split_excerpts
from glibguard.text.words import Kind, content_keys, language, split_words

# A word that is in more excerpts than this brings only the first of them into the running.
_EXCERPTS_PER_WORD = 200
_CANDIDATES = 60
_STEM = 6
_HYPHENATED = re.compile(r"\b([^\W\d]{1,4})-([^\W\d]{1,4})\b")
# In characters of one passage.
_NEAR = 1500
# What the question's words count for, beside the statement's own.
_TOPIC_WEIGHT = 0.3
# An excerpt with less than this share of the best one's closeness is not worth reading.
_CLOSE = 0.35
# The share of a statement's words that an excerpt must add in order to be cited.
_CITED_SHARE = 0.15


@dataclass(frozen=True)
class Premise:
    """What a classifier reads of the passages for one statement."""

    text: str
    #: The excerpts that hold the statement's words, the closest first.
    cited: tuple[Excerpt, ...]
    #: The first of those, and each other one that adds more than a stray word.
    telling: tuple[Excerpt, ...]
    #: The cited ones alone, as one text.
    core: str
    #: From 0 to 1: how much of what bears on the statement it holds.
    complete: float


class Index:
    """A turn's passages, searchable by word."""

    def __init__(self, passages: Sequence[Passage]) -> None:
        self._language = language(" ".join(passage.text[:500] for passage in passages[:4]))
        self.excerpts = [
            replace(excerpt, heading=f"{passage.title[:200]}: {excerpt.heading}".strip()) if passage.title else excerpt
            for number, passage in enumerate(passages)
            for excerpt in split_excerpts(number, passage.text)
            if excerpt.text
        ]
        self._keys = [self.keys(f"{e.heading} {e.text}") | _compound(e) for e in self.excerpts]
        self._flags: dict[str, set[tuple[frozenset[str], str]]] = defaultdict(set)
        for name, value in (excerpt.flag for excerpt in self.excerpts if excerpt.flag):
            for word in [word for word in split_words(name) if word.kind is not Kind.FUNCTION][-1:]:
                self._flags[search_key(word.key)].add((self.keys(name), value))
        self._holding: dict[str, list[int]] = defaultdict(list)
        for number, keys in enumerate(self._keys):
            for key in keys:
                self._holding[key].append(number)
        self._whole = {key for key in self._holding if len(key) < _STEM} | {
            k for e in self.excerpts for k in _compound(e)
        }
        self.size = sum(len(excerpt.text) + 1 for excerpt in self.excerpts)

    def keys(self, text: str) -> frozenset[str]:
        """The words by which a text is searched."""
        return frozenset(map(search_key, content_keys(text, self._language)))

    def respelled(self, text: str) -> str:
        """The text without the hyphens of words that the passages write as one, such as "Wi-Fi"."""
        return _HYPHENATED.sub(
            lambda found: found[1] + found[2] if self.keys(found[1] + found[2]) & self._whole else found[0], text
        )

    def holds(self, key: str) -> bool:
        """Whether any excerpt has this word."""
        return key in self._holding

    def flags(self, key: str) -> set[tuple[frozenset[str], str]]:
        """The JSON fields that are true, false or null and whose name ends in this word: their words and values."""
        return self._flags.get(key, set())

    def weight(self, keys: Iterable[str]) -> float:
        """How much these words say: the sum of their inverse frequencies."""
        return math.fsum(math.log(1 + len(self.excerpts) / len(self._holding[k])) for k in keys if k in self._holding)

    def premise(self, statement: str, topic: str, budget: int) -> Premise:
        """Up to `budget` characters: excerpts that between them cover the statement's words, then those that are
        close in words or next to a chosen one. `topic` is what it speaks of."""
        wanted, about = self.keys(statement), self.keys(topic)
        closeness = self._closeness(wanted, about - wanted)
        ranked = sorted(closeness, key=lambda n: (-closeness[n], n))[:_CANDIDATES]
        # In long passages every common word stands somewhere. One shared word counts only beside the best match.
        ranked = [n for n in ranked if len(self._keys[n] & (wanted | about)) > 1 or self._are_near(n, ranked[0])]
        covering: list[int] = []
        cited: list[int] = []
        telling: list[int] = []
        left = wanted
        while left and ranked and len(covering) < 8:
            best = max(ranked, key=lambda n: self.weight(left & self._keys[n]) + closeness[n] / 5)
            if not (gain := self.weight(left & self._keys[best])):
                break
            covering.append(best)
            cited += [best] * (not cited or gain >= _CITED_SHARE * self.weight(wanted))
            telling += [best] * (not telling or len(left & self._keys[best]) >= min(2, len(wanted) / 3))
            left -= self._keys[best]
        cited = cited or ranked[:1]
        close = [n for n in ranked if closeness[n] >= _CLOSE * closeness[ranked[0]]]
        beside = [n + step for n in cited[:1] for step in (-1, 1) if 0 <= n + step < len(self.excerpts)]
        beside = [n for n in beside if self.excerpts[n].passage == self.excerpts[cited[0]].passage]
        rest = range(len(self.excerpts) if self.size <= budget or not cited else 0)
        chosen: dict[int, None] = {}
        for n in (*cited, *close[:2], *covering, *beside, *close[:8], *rest[:_CANDIDATES]):
            if n not in chosen and (not chosen or len(self.excerpts[n].text) <= budget):
                chosen[n] = None
                budget -= len(self.excerpts[n].text) + 1
        shared = {n: wanted & self._keys[n] for n in ranked}
        bearing = {n: self.weight(keys) ** 2 for n, keys in shared.items() if len(keys) > 1 or n in chosen}
        complete = math.fsum(bearing.get(n, 0.0) for n in chosen) / total if (total := sum(bearing.values())) else 1.0
        core = self._joined(sorted(n for n in cited if n in chosen))
        quoted, told = (tuple(self.excerpts[n] for n in numbers) for numbers in (cited, telling or cited))
        return Premise(self._joined(sorted(chosen)), quoted, told, core, min(1.0, complete))

    def relevance(self, question: str, answer: str) -> float:
        """From 0 to 1: whether the answer's words stand where the passages treat the question."""
        asked = self.keys(question)
        closeness, wanted = self._closeness(asked, frozenset()), self.keys(answer) - asked
        best = max(closeness.values(), default=0.0)
        return max(
            (
                len(wanted & self._keys[n]) / len(wanted) * (closeness.get(n, 0.0) / best if best else 1.0)
                for n in self._closeness(wanted, frozenset())
            ),
            default=0.0,
        )

    def _are_near(self, one: int, other: int) -> bool:
        ours, theirs = self.excerpts[one], self.excerpts[other]
        return ours.passage == theirs.passage and abs(ours.start - theirs.start) <= _NEAR

    def _closeness(self, wanted: frozenset[str], about: frozenset[str]) -> dict[int, float]:
        found = {n for key in wanted | about for n in self._holding.get(key, [])[:_EXCERPTS_PER_WORD]}
        return {
            n: self.weight(wanted & self._keys[n]) + _TOPIC_WEIGHT * self.weight(about & self._keys[n]) for n in found
        }

    def _joined(self, numbers: Sequence[int]) -> str:
        parts, heading = [], ""
        for excerpt in (self.excerpts[n] for n in numbers):
            parts += [excerpt.heading] * (excerpt.heading not in ("", heading)) + [excerpt.text]
            heading = excerpt.heading
        return " ".join(parts)


def _compound(excerpt: Excerpt) -> frozenset[str]:
    """A field's last two words as one, since "takeOut" and "checkIn" are written as one word in prose."""
    return frozenset([search_key("".join(excerpt.flag[0].split()[-2:]))] if excerpt.flag else [])


def search_key(key: str) -> str:
    """A long word's beginning, so that "delivery" finds "delivered"."""
    return key[:_STEM] if key.isalpha() else key
