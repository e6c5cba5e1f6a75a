import math

import numpy as np
import pytest
from scipy.special import entr

from glibguard.risk.calibration import fit_tau
from glibguard.risk.posterior import dirichlet_entropy, ghost_prior, posterior_of, semantic_entropy
from glibguard.verdict import Cluster


@pytest.mark.parametrize(
    ("alpha", "mean", "variance"),
    [([10.1, 0.1], 0.0367, 0.0072), ([10.1, 10.1], 0.6690, 0.0011), ([5.1, 5.1, 0.1], 0.6767, 0.0080)],
)
def test_known_values(alpha, mean, variance):
    assert dirichlet_entropy(alpha) == pytest.approx((mean, variance), abs=6e-5)


@pytest.mark.parametrize("seed", range(5))
def test_closed_forms_equal_monte_carlo(seed):
    rng = np.random.default_rng(seed)
    alpha = rng.uniform(0.1, 6, size=rng.integers(2, 9))
    entropies = entr(rng.dirichlet(alpha, 100_000)).sum(1)
    mean, variance = dirichlet_entropy(alpha)
    assert mean == pytest.approx(entropies.mean(), abs=4 * entropies.std() / 316)
    assert variance == pytest.approx(entropies.var(ddof=1), rel=0.04)


def test_equations_1_3_and_6_by_hand():
    assert semantic_entropy([2, 1, 1]) == pytest.approx(1.5 * math.log(2))
    assert [ghost_prior(energy, tau=1.0) for energy in (-1e3, 1.0, 1e3)] == pytest.approx([0.1, 5.1, 10.1])
    posterior = posterior_of([Cluster("a", 3, served=True), Cluster("b", 1)], ghost=0.8)
    assert (posterior.answer_mass, posterior.ghost_mass) == pytest.approx((3.1 / 5, 0.8 / 5))
    assert posterior.base_entropy == pytest.approx(dirichlet_entropy([3.1, 1.1])[0])


def test_tau_lies_where_two_modes_meet():
    rng = np.random.default_rng(0)
    # With equal spreads s, the components meet at the midpoint plus s^2 ln(w1 / w2) / (mu2 - mu1).
    energies = np.r_[rng.normal(0.5, 0.2, 1500), rng.normal(1.5, 0.2, 500)]
    assert fit_tau(energies) == pytest.approx(1 + 0.04 * math.log(3), abs=0.03)


@pytest.mark.parametrize(
    "energies", [[0.7] * 30, np.random.default_rng(1).normal(1, 0.2, 50), [*np.linspace(1, 2, 30), 90]]
)
def test_tau_is_the_median_without_two_modes(energies):
    assert fit_tau(energies) == np.median(energies)
