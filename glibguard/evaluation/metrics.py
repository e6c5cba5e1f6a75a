"""How well a score separates wrong answers from right ones. Higher scores are riskier, and wrong is the positive class.

Each metric takes `weights`, a row of counts per resample, and returns a value per row. Row 0 is the data as they are.
Methods that share the weights are paired, so the difference of their results is the bootstrap of their difference.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

Values = NDArray[np.float64]
Flags = NDArray[np.bool_]

RESAMPLES = 1000
BINS = 10


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% percentile-bootstrap interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, results: Values) -> Self | None:
        """From a metric's results. `None` if the metric is undefined, as AUROC is when no answer is wrong."""
        if np.isnan(results[0]):
            return None
        low, high = np.nanpercentile(results, [2.5, 97.5])
        return cls(float(results[0]), float(low), float(high))


@dataclass(frozen=True)
class Share:
    """`count` of `total`, with a 95% interval. There is no estimate for a share of nothing."""

    count: int
    total: int
    estimate: Estimate | None

    @classmethod
    def among(cls, hits: Flags, rows: Flags, weights: Values) -> Self:
        """The share of `rows` that are `hits`.

        Resampling cannot widen a share of none or all, however few the rows, so the interval spans Wilson's too.
        """
        count, total = int((hits & rows).sum()), int(rows.sum())
        if (drawn := Estimate.of(_ratio(weights @ (hits & rows), weights @ rows))) is None:
            return cls(count, total, None)
        low, high = binomtest(count, total).proportion_ci(method="wilson")
        return cls(count, total, Estimate(drawn.value, min(drawn.low, float(low)), max(drawn.high, float(high))))


def resample(groups: Sequence[str], *, seed: int = 0) -> Values:
    """Weights that draw whole groups with replacement, because rows of one group are not independent."""
    names, group = np.unique(groups, return_inverse=True)
    counts = np.random.default_rng(seed).multinomial(len(names), np.full(len(names), 1 / len(names)), RESAMPLES)
    return np.vstack([np.ones(len(group)), counts[:, group]])


def _levels(scores: Values, wrong: Flags, weights: Values) -> tuple[Values, Values]:
    """The weight of wrong and of right answers at each distinct score, riskiest first."""
    # Rounding keeps equal entropies tied, whatever order their terms were added in.
    keys = -np.round(scores, 10)
    order = np.argsort(keys)
    starts = np.unique(keys[order], return_index=True)[1]
    ordered = weights[:, order]
    bad = np.add.reduceat(ordered * wrong[order], starts, axis=1)
    return bad, np.add.reduceat(ordered, starts, axis=1) - bad


def _ratio(top: Values, bottom: Values) -> Values:
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)


def auroc(scores: Values, wrong: Flags, weights: Values) -> Values:
    """The chance that a wrong answer scores above a right one, with ties counting half."""
    bad, good = _levels(scores, wrong, weights)
    return _ratio((good * (bad.cumsum(1) - bad / 2)).sum(1), bad.sum(1) * good.sum(1))


def aupr(scores: Values, wrong: Flags, weights: Values) -> Values:
    """Average precision at finding wrong answers. Chance is the share that are wrong."""
    bad, good = _levels(scores, wrong, weights)
    precision = np.nan_to_num(_ratio(bad.cumsum(1), (bad + good).cumsum(1)))
    return _ratio((bad * precision).sum(1), bad.sum(1))


def f1(marked: Flags, wrong: Flags, weights: Values) -> Values:
    """The harmonic mean of the share of marked answers that are wrong and the share of wrong ones that are marked."""
    return _ratio(2 * (weights @ (marked & wrong)), weights @ marked + weights @ wrong)


def risk_bins(risks: Values) -> NDArray[np.int64]:
    """Which of ten equal bins each risk is in."""
    return np.minimum((risks * BINS).astype(np.int64), BINS - 1)


def calibration_error(risks: Values, wrong: Flags, weights: Values) -> Values:
    """The gap between mean risk and the share of wrong answers, averaged over ten equal bins by their size."""
    gaps = np.eye(BINS)[risk_bins(risks)] * (risks - wrong)[:, None]
    return _ratio(np.abs(weights @ gaps).sum(1), weights.sum(1))


def roc_curve(scores: Values, wrong: Flags) -> tuple[Values, Values]:
    """The shares of right and of wrong answers withheld, as the threshold falls."""
    bad, good = (np.append(0, level[0].cumsum()) for level in _levels(scores, wrong, np.ones((1, len(scores)))))
    return good / max(good[-1], 1), bad / max(bad[-1], 1)
