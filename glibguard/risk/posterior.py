"""GLIB-SE: a Dirichlet posterior over meanings, with a ghost cluster for unseen answers. Entropies are in nats."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import digamma, zeta

from glibguard.verdict import Cluster, Posterior

#: The paper's settings.
ALPHA_BASE = 0.1
S_MAX = 100.0
GATE_TEMPERATURE = 0.1


def sigmoid(x: float) -> float:
    """The logistic function, without overflow."""
    return 0.5 * (1 + math.tanh(x / 2))


def log_odds(p: float) -> float:
    """The inverse of `sigmoid`, kept within 20 of 0."""
    odds = math.inf if p >= 1 else -math.inf if p <= 0 else math.log(p / (1 - p))
    return max(-20.0, min(20.0, odds))


def semantic_entropy(counts: Sequence[float]) -> float:
    """Eq. 1: the entropy of the clusters' frequencies."""
    total = sum(counts)
    return sum(n / total * math.log(total / n) for n in counts if n)


def ghost_prior(
    energy: float,
    tau: float,
    s_max: float = S_MAX,
    temperature: float = GATE_TEMPERATURE,
    alpha_base: float = ALPHA_BASE,
) -> float:
    """Eq. 6: the ghost's weight, from alpha_base well below the energy `tau` to alpha_base (1 + s_max) well above."""
    return alpha_base * (1 + s_max * sigmoid((energy - tau) / temperature))


def dirichlet_entropy(alpha: Sequence[float]) -> tuple[float, float]:
    """Eqs. 4 and 8: the mean and variance of the entropy of a draw from Dir(alpha).

    These are the closed forms of Wolpert and Wolf (1995), of which Eq. 9 is a Monte Carlo estimate.
    """
    a = np.asarray(alpha, dtype=np.float64)
    total = a.sum()
    psi = digamma(a + 1)
    mean = digamma(total + 1) - a @ psi / total
    gap = psi - digamma(total + 2)
    trigamma_total = zeta(2, total + 2)
    weighted = a * gap
    across = weighted.sum() ** 2 - weighted @ weighted - trigamma_total * (total**2 - a @ a)
    within = (a * (a + 1)) @ ((gap + 1 / (a + 1)) ** 2 + zeta(2, a + 2) - trigamma_total)
    return float(mean), max(0.0, float((across + within) / (total * (total + 1)) - mean**2))


def posterior_of(clusters: Sequence[Cluster], ghost: float, alpha_base: float = ALPHA_BASE) -> Posterior:
    """Eq. 2: the posterior for these clusters and the ghost's prior weight."""
    alpha = [cluster.count + alpha_base for cluster in clusters]
    total = sum(alpha) + ghost
    entropy, variance = dirichlet_entropy([*alpha, ghost])
    served = sum(weight for weight, cluster in zip(alpha, clusters, strict=True) if cluster.served)
    base = max(0.0, dirichlet_entropy(alpha)[0])
    return Posterior(entropy, variance, base, ghost / total, served / total, tuple(clusters))
