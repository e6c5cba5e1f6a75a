"""Grouping samples by meaning."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean

from glibguard.errors import JudgeError, failing
from glibguard.features.replies import ParsedReply
from glibguard.judges.base import Judge, Pair
from glibguard.locators.base import Location
from glibguard.text.words import content_keys
from glibguard.verdict import Cluster

#: A judge that already knows the question.
Support = Callable[[Sequence[Pair]], Sequence[float]]

AGREES = 0.5


def checked_support(judge: Judge, question: str, pairs: Sequence[Pair]) -> list[float]:
    """The judge's scores, or our error if it fails or gives anything else."""
    with failing("judge"):
        scores = [float(score) for score in judge.support(question, pairs)]
    if len(scores) != len(pairs) or not all(0 <= score <= 1 for score in scores):
        raise JudgeError("The judge did not give each pair a score from 0 to 1, so the draft could not be checked.")
    return scores


def agreement(draft: ParsedReply, location: Location, samples: Sequence[ParsedReply], support: Support) -> list[float]:
    """How far each sample gives the draft's answer, from 0 to 1: the mean of the support in each direction.

    A sample that is empty, or was cut before its answer, scores 0.
    """
    scores = [0.0] * len(samples)
    ours, judged = draft.claim(location), {}
    for i, sample in enumerate(samples):
        theirs = sample.counterpart(location)
        if theirs is None or (draft.answers_last and location.slot and theirs.slot != location.slot):
            continue
        if location.value is not None and theirs.value is not None:
            scores[i] = float(location.value == theirs.value)
        elif location.value is None or not theirs.vague:
            judged[i] = sample.claim(theirs)
    both = support([pair for theirs in judged.values() for pair in ((theirs, ours), (ours, theirs))])
    for n, i in enumerate(judged):
        score = fmean(both[2 * n : 2 * n + 2])
        # Two sound explanations overlap far less than two sound names do.
        scores[i] = math.sqrt(score) if location.prose else score
    return scores


def around_served(
    draft: ParsedReply, location: Location, samples: Sequence[ParsedReply], scores: Sequence[float]
) -> list[Cluster]:
    """The served answer's cluster, and what is left of each sample grouped by its answer's words.

    Only comparisons with the served answer bear on its risk, so the others are not worth a judge's time.
    """
    others: dict[object, Cluster] = {}
    for sample, score in zip(samples, scores, strict=True):
        if score < 1:
            theirs = sample.counterpart(location)
            text = sample.text[theirs.start : theirs.end] if theirs else ""
            key = (theirs and theirs.value) or content_keys(text)
            seen = others.get(key, Cluster(text, 0.0))
            others[key] = Cluster(seen.text, seen.count + 1 - score)
    served = Cluster(draft.text[location.start : location.end], sum(scores), served=True)
    return [served, *sorted(others.values(), key=lambda cluster: -cluster.count)]
