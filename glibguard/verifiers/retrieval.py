"""Finding the excerpts that bear on a text, by its words and by its meaning, among passages of any length."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from glibguard.text.languages import HAN, fold
from glibguard.turn.conversation import Passage
from glibguard.verifiers.excerpts import Excerpt, split_excerpts

Embed = Callable[[Sequence[str]], NDArray[np.float32]]

# An option such as "-k" keeps its dash and its case. Each Chinese or Japanese character is a term.
_TERM = re.compile(rf"(?<![\w-])-\w\b|[{HAN}]|\d+|[^\W\d_{HAN}]+")
_STEM = 5
#: Up to this many excerpts are all compared by meaning. Of more, only the `_CANDIDATES` closest in words are.
_ALL_EMBEDDED, _CANDIDATES = 300, 48
#: What the question and the text above count for in the search, beside the piece itself.
_TOPIC_WEIGHT = 0.5
#: What an excerpt gains by standing next to the best one, which it may complete or qualify.
_NEIGHBOUR = 0.2
#: After this many excerpts have not fitted, what would still fit is only short, and no longer relevant.
_MOST_SKIPPED = 3
_QUERIES_KEPT = 256


def terms(text: str) -> frozenset[str]:
    """What a text is searched by. A long word counts by its start, so that "delivery" finds "delivered"."""
    return frozenset(t if t[0] == "-" or t.isdigit() else fold(t)[:_STEM] for t in _TERM.findall(text))


@dataclass(frozen=True)
class Premise:
    """What the verifier reads of the passages for one piece."""

    text: str
    #: The excerpts that hold most of the piece's words, the closest first.
    closest: tuple[Excerpt, ...]
    #: It holds all of the passages.
    whole: bool


class Index:
    """Passages, cut into excerpts and searchable. An excerpt is embedded when a search first needs it."""

    def __init__(self, passages: Sequence[Passage], embed: Embed) -> None:
        self.excerpts = [
            replace(excerpt, titles=(passage.title[:200], *excerpt.titles)) if passage.title else excerpt
            for place, passage in enumerate(passages)
            for excerpt in split_excerpts(place, passage.text)
            if excerpt.text
        ]
        self.size = sum(len(excerpt.text) + 1 for excerpt in self.excerpts)
        self._embed = embed
        self._vectors: dict[str, NDArray[np.float32]] = {}
        # A server's index outlives any number of questions, so only the latest are kept.
        self._query = lru_cache(_QUERIES_KEPT)(lambda text: embed([text])[0])
        self._texts = [" ".join((*excerpt.titles[-2:], excerpt.text)) for excerpt in self.excerpts]
        self._terms = [terms(text) for text in self._texts]
        holding = defaultdict(list)
        for number, found in enumerate(self._terms):
            for term in found:
                holding[term].append(number)
        self._holding = {term: np.array(numbers) for term, numbers in holding.items()}

    def weight(self, term: str) -> float:
        """How much a term says: its inverse frequency, and less for the shortest words, which are mostly grammar."""
        rarity = math.log(1 + len(self.excerpts) / max(1, len(self._holding.get(term, ()))))
        return rarity * (len(term) / _STEM if term.isalpha() and term < "\u3000" else 1.0)

    def share(self, wanted: Collection[str], held: Collection[str] | None = None) -> float:
        """From 0 to 1: how much of the `wanted` terms' weight is in `held`, or else anywhere in the passages."""
        held = self._holding if held is None else held
        total = math.fsum(map(self.weight, wanted))
        return math.fsum(self.weight(term) for term in wanted if term in held) / total if total else 1.0

    def search(self, text: str, topic: str = "", most: int = _CANDIDATES) -> dict[int, float]:
        """The numbers of the excerpts that bear on `text`, best first, with their scores. `topic` is its subject."""
        if not self.excerpts:
            return {}
        queries = [(query, weight) for query, weight in ((text, 1.0), (topic, _TOPIC_WEIGHT)) if query.strip()]
        by_words = sum((weight * self._by_words(query) for query, weight in queries), np.zeros(len(self.excerpts)))
        numbers = np.argsort(-by_words, kind="stable")[: most if len(by_words) > _ALL_EMBEDDED else None].tolist()
        vectors = self._embedded([self._texts[number] for number in numbers])
        scores = by_words[numbers]
        for query, weight in queries:
            scores += weight * vectors @ (self._vectors[query] if query in self._vectors else self._query(query))
        return {numbers[n]: float(scores[n]) for n in np.argsort(-scores, kind="stable")[:most]}

    def premise(self, text: str, topic: str, budget: int, among: Collection[int] = ()) -> Premise:
        """About `budget` characters: excerpts that between them cover the text, then the next best, in their order.

        `among` holds the places of the only passages to read.
        """
        scores = {n: s for n, s in self.search(text, topic).items() if not among or self.excerpts[n].passage in among}
        left = wanted = terms(text)
        total = math.fsum(map(self.weight, wanted)) or 1.0
        chosen: list[int] = []
        closest: list[Excerpt] = []
        shown: set[str] = set()
        skipped = 0
        while scores and skipped < _MOST_SKIPPED:
            gains = {n: math.fsum(map(self.weight, left & self._terms[n])) / total for n in scores}
            best = max(scores, key=lambda n: scores[n] + 2 * gains[n])
            excerpt = self.excerpts[best]
            del scores[best]
            cost = sum(len(part) + 1 for part in (*excerpt.titles, excerpt.text) if part not in shown)
            if chosen and cost > budget:
                skipped += 1
                continue
            if not chosen or gains[best] >= 0.15:
                closest.append(excerpt)
                for n in (best - 1, best + 1):
                    if 0 <= n < len(self.excerpts) and n not in chosen and self.excerpts[n].passage == excerpt.passage:
                        scores[n] = scores.get(n, 0.0) + _NEIGHBOUR
            chosen.append(best)
            shown.update((*excerpt.titles, excerpt.text))
            budget, left = budget - cost, left - self._terms[best]
        return Premise(self._joined(sorted(chosen)), tuple(closest), len(chosen) == len(self.excerpts))

    def _by_words(self, query: str) -> NDArray[np.float64]:
        """Each excerpt's share of the weight of the query's terms."""
        scores, weights = np.zeros(len(self.excerpts)), {term: self.weight(term) for term in sorted(terms(query))}
        for term, weight in weights.items():
            if term in self._holding:
                scores[self._holding[term]] += weight
        return scores / (sum(weights.values()) or 1.0)

    def _embedded(self, texts: Sequence[str]) -> NDArray[np.float32]:
        if new := [text for text in dict.fromkeys(texts) if text not in self._vectors]:
            self._vectors.update(zip(new, self._embed(new), strict=True))
        return np.array([self._vectors[text] for text in texts])

    def _joined(self, numbers: Sequence[int]) -> str:
        """The excerpts, each after those of its titles that it is first to have. "..." marks what is skipped."""
        parts: list[str] = []
        given: Sequence[str] = ()
        for before, number in zip([None, *numbers], numbers, strict=False):
            excerpt = self.excerpts[number]
            if before is not None and self.excerpts[before].passage != excerpt.passage:
                parts, given = [*parts, "|"], ()
            elif before is not None and before + 1 < number:
                parts.append("...")
            titles = [title for title in excerpt.titles if not any(text.startswith(title) for text in given)]
            parts += [*(title if not title[-1].isalnum() else f"{title}:" for title in titles), excerpt.text]
            given = (*given, *titles, excerpt.text)
        return " ".join(parts)
