"""Clustering texts by entailment both ways, as semantic entropy does."""

from collections.abc import Callable, Iterable, Sequence

from glibguard.models.cache import Pair


def cluster(entails: Callable[[Sequence[Pair]], Iterable[bool]], groups: Sequence[Sequence[str]]) -> list[list[int]]:
    """For each group's texts, each one's cluster: the first whose founder it entails and is entailed by.

    Later texts never change earlier ones' clusters, so a prefix of the result clusters the same prefix.
    """
    found: list[dict[str, int]] = [{} for _ in groups]
    number = 0
    while True:
        # Every group founds its next cluster in the same round, so that their pairs share batches.
        candidates = []
        for texts, clusters in zip(groups, found, strict=True):
            if left := [text for text in dict.fromkeys(texts) if text not in clusters]:
                clusters[left[0]] = number
                candidates += [(clusters, left[0], text) for text in left[1:]]
        if not candidates:
            return [[clusters[text] for text in texts] for texts, clusters in zip(groups, found, strict=True)]
        for direction in (1, -1):
            pairs = [(a, b) if direction > 0 else (b, a) for _, a, b in candidates]
            candidates = [candidate for candidate, passed in zip(candidates, entails(pairs), strict=True) if passed]
        for clusters, _, text in candidates:
            clusters[text] = number
        number += 1
