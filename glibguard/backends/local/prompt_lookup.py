"""Guessing a reply's next tokens from its prompt and from the other replies to it, which it mostly repeats.

A guess only chooses what else a forward pass reads. Every token is still drawn from the model's own logits.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import TypeVar

K = TypeVar("K")

# About how often a guess is right, by how many of the latest tokens had been seen together before.
_CHANCES = {3: 0.7, 2: 0.5, 1: 0.25}
_LONGEST = max(_CHANCES)
_LEAST_CHANCE = 0.05
# Every guess attends to the whole cache, so its chance must be at least the cache's size over this.
_MOST_SLOTS = 20_000
# A pass for one token has the fastest kernels, and is given up only for a good guess.
_LEAST_CHANCE_ALONE = 0.5


class Guesser:
    """What last followed each short run of tokens, in one prompt and the replies to it."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self._tail = tuple(prompt[-_LONGEST:])
        self._followers: dict[tuple[int, ...], int] = {}
        for n in _CHANCES:
            runs = zip(*(prompt[i:] for i in range(n)), strict=False)
            self._followers.update(zip(runs, prompt[n:], strict=False))

    def learn(self, written: Sequence[int], at: int) -> None:
        """Note the token at this place in a reply."""
        before = (*self._tail, *written[max(0, at - _LONGEST) : at])
        self._followers.update({before[-n:]: written[at] for n in _CHANCES})

    def ahead(self, written: Sequence[int]) -> Iterator[tuple[float, int]]:
        """The tokens that may come next, each with the chance that it and all before it do. It need not end."""
        latest, chance = (*self._tail, *written[-_LONGEST:]), 1.0
        while matched := next((n for n in _CHANCES if latest[-n:] in self._followers), 0):
            token, chance = self._followers[latest[-matched:]], chance * _CHANCES[matched]
            yield chance, token
            latest = (*latest[-_LONGEST:], token)


def likeliest(leads: Mapping[K, Iterator[tuple[float, int]]], count: int, slots: int) -> dict[K, list[int]]:
    """Share at most `count` guesses among sequences, from what lies `ahead` of each, for a cache of so many `slots`."""
    least = max(_LEAST_CHANCE, slots / _MOST_SLOTS)
    worthwhile = [
        (chance, seq, token)
        for seq, lead in leads.items()
        for chance, token in takewhile(lambda g: g[0] >= least, lead)
    ]
    worthwhile.sort(key=lambda guess: -guess[0])
    chosen: dict[K, list[int]] = {seq: [] for seq in leads}
    if worthwhile and (len(leads) > 1 or worthwhile[0][0] >= _LEAST_CHANCE_ALONE):
        for _, seq, token in worthwhile[:count]:
            chosen[seq].append(token)
    return chosen
