"""Prompt-lookup decoding: proposing a reply's next tokens from its prompt and from the other replies to it.

A candidate only adds a row to a forward pass. Every token is still drawn from the model's own logits, and needs no
pass of its own if it was a candidate.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

# About how often a candidate is right, by the length of the n-gram that matched.
_CHANCES = {3: 0.7, 2: 0.5, 1: 0.25}
_LONGEST = max(_CHANCES)
_MIN_CHANCE = 0.05
# A candidate attends to the whole KV cache, so it needs a chance of at least the cache's size divided by this.
_BREAK_EVEN_CACHE_SIZE = 20_000
# A pass for one token has the fastest kernels, and is given up only for a likely candidate.
_MIN_CHANCE_ALONE = 0.5


class PromptLookup:
    """The token that last followed each n-gram, in one prompt and the replies to it."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self._tail = tuple(prompt[-_LONGEST:])
        self._next: dict[tuple[int, ...], int] = {}
        for n in _CHANCES:
            ngrams = zip(*(prompt[i:] for i in range(n)), strict=False)
            self._next.update(zip(ngrams, prompt[n:], strict=False))

    def learn(self, written: Sequence[int], at: int) -> None:
        """Note the token at this position of a reply."""
        before = (*self._tail, *written[max(0, at - _LONGEST) : at])
        self._next.update({before[-n:]: written[at] for n in _CHANCES})

    def propose(self, written: Sequence[int]) -> Iterator[tuple[float, int]]:
        """The tokens that may come next, each with the chance that it and all before it do. It may never end."""
        latest, chance = (*self._tail, *written[-_LONGEST:]), 1.0
        while matched := next((n for n in _CHANCES if latest[-n:] in self._next), 0):
            token, chance = self._next[latest[-matched:]], chance * _CHANCES[matched]
            yield chance, token
            latest = (*latest[-_LONGEST:], token)


def choose_candidates[K](
    proposed: Mapping[K, Iterator[tuple[float, int]]], count: int, cache_size: int
) -> dict[K, list[int]]:
    """The likeliest of the tokens proposed for each sequence, at most `count` in all."""
    least = max(_MIN_CHANCE, cache_size / _BREAK_EVEN_CACHE_SIZE)
    likely = [
        (chance, seq, token)
        for seq, candidates in proposed.items()
        for chance, token in takewhile(lambda candidate: candidate[0] >= least, candidates)
    ]
    likely.sort(key=lambda candidate: -candidate[0])
    chosen: dict[K, list[int]] = {seq: [] for seq in proposed}
    if likely and (len(proposed) > 1 or likely[0][0] >= _MIN_CHANCE_ALONE):
        for _, seq, token in likely[:count]:
            chosen[seq].append(token)
    return chosen
