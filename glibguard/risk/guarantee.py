"""Choosing a policy whose error among served answers is bounded: Learn-then-Test (Angelopoulos et al. 2021)."""

import math
from collections.abc import Callable, Sequence

from scipy.stats import binom

from glibguard.errors import CalibrationError

CONFIDENCE = 0.9

#: Given a threshold, how many of a split's questions its policy serves, and how many of those are wrong.
Tally = Callable[[float], tuple[int, int]]

_THRESHOLDS = tuple(step / 50 for step in range(1, 50))
_MOST_LABELS = 10**6


def p_value(served: int, wrong: int, max_error: float) -> float:
    """The exact chance of so few errors if the true error rate were `max_error`."""
    return float(binom.cdf(wrong, served, max_error))


def choose_threshold(fitting: Tally, testing: Tally, max_error: float, sizes: tuple[int, int]) -> float:
    """The threshold with most coverage that passes on the testing split. `sizes` are those of the two splits.

    Thresholds are tested in a sequence that the testing split had no part in, until one fails. That spends the whole
    error budget on each test. The sequence starts where the fitting split has the strongest evidence, since a stricter
    start would serve too few answers to pass.
    """
    seen = {threshold: fitting(threshold) for threshold in _THRESHOLDS}
    start = min(_THRESHOLDS, key=lambda threshold: p_value(*seen[threshold], max_error))
    passed: dict[float, int] = {}
    for threshold in _THRESHOLDS[_THRESHOLDS.index(start) :]:
        served, wrong = testing(threshold)
        if p_value(served, wrong, max_error) > 1 - CONFIDENCE:
            break
        passed[threshold] = served
    if passed:
        return max(passed, key=passed.__getitem__)
    both = [tuple(map(sum, zip(seen[t], testing(t), strict=True))) for t in _THRESHOLDS]
    raise CalibrationError(
        f"{sum(sizes)} distinct labelled questions cannot support an error of at most {max_error:.1%} with "
        f"{CONFIDENCE:.0%} confidence. {_advice(both, max_error, sizes)}"
    )


def _advice(tallies: Sequence[tuple[int, ...]], max_error: float, sizes: tuple[int, int]) -> str:
    total = sum(sizes)
    # Counting half an error more keeps a few lucky answers from promising too much.
    rates = [(served, (wrong + 0.5) / (served + 1)) for served, wrong in tallies if served]
    needs = [_served_needed(rate, max_error) * total / served * total / sizes[1] for served, rate in rates]
    if min(needs, default=math.inf) < _MOST_LABELS:
        return f"At the rates seen, about {max(2 * total, math.ceil(min(needs) / 10) * 10):,} would."
    flawless = math.ceil(math.log(1 - CONFIDENCE) / math.log(1 - max_error) * total / sizes[1])
    return (
        f"No threshold had an error that low, so more labels may not help; even a model that is never wrong needs "
        f"{flawless:,}. Raise max_error, or use a better model."
    )


def _served_needed(rate: float, max_error: float) -> float:
    """How many served answers pass the test four times in five, at this true error rate."""
    served = 10
    while rate < max_error and served < _MOST_LABELS:
        if p_value(served, int(binom.ppf(0.8, served, rate)), max_error) <= 1 - CONFIDENCE:
            return served
        served = math.ceil(served * 1.1)
    return math.inf
