import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from glibguard.evaluation import metrics
from glibguard.evaluation.metrics import Estimate


def whole(n):
    return np.ones((1, n))


def test_auroc_and_aupr_match_scikit_learn_on_resamples_with_ties():
    rng = np.random.default_rng(1)
    wrong = rng.random(80) < 0.4
    scores = np.round(wrong + rng.normal(size=80))
    weights = metrics.resample(list(map(str, range(80))))[:6]
    for ours, theirs in ((metrics.auroc, roc_auc_score), (metrics.aupr, average_precision_score)):
        expected = [theirs(wrong, scores, sample_weight=row) for row in weights]
        assert ours(scores, wrong, weights) == pytest.approx(expected)


def test_the_interval_has_the_width_that_theory_gives():
    # With no signal, the AUROC's variance is (m + n + 1) / (12 m n).
    scores, wrong = np.random.default_rng(2).random(400), np.arange(400) < 200
    estimate = Estimate.of(metrics.auroc(scores, wrong, metrics.resample(list(map(str, range(400))))))
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * np.sqrt(401 / 12 / 200**2), rel=0.12)


def test_a_group_is_drawn_whole():
    weights = metrics.resample(["a", "b", "a", "c"])
    assert weights[0].tolist() == [1, 1, 1, 1]
    assert (weights[:, 0] == weights[:, 2]).all()
    assert (weights[:, 0] != weights[:, 1]).any()


def test_auroc_is_undefined_with_one_label():
    assert Estimate.of(metrics.auroc(np.array([0.1, 0.2]), np.array([True, True]), whole(2))) is None


def test_calibration_error_by_hand():
    # The first bin has risk 0.05 and no wrong answer; the last has risk 0.95 and half wrong.
    risks, wrong = np.array([0.02, 0.08, 0.9, 1.0]), np.array([False, False, True, False])
    assert metrics.calibration_error(risks, wrong, whole(4)) == pytest.approx([(0.05 + 0.45) / 2])


def test_the_roc_curve_by_hand():
    scores, wrong = np.array([0.1, 0.5, 0.5, 0.9]), np.array([False, True, False, True])
    assert np.array(metrics.roc_curve(scores, wrong)).tolist() == [[0, 0, 0.5, 1], [0, 0.5, 1, 1]]
