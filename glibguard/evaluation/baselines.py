"""The published detectors that the guard is compared with. Higher is riskier, and entropies are in nats.

`clusters` gives each sample's cluster, and `energies` each sample's mean negative log-probability (GLIB-SE's Eq. 5).
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, softmax

from glibguard.risk.posterior import semantic_entropy
from glibguard.turn.generation import Generation
from glibguard.turn.trace import POOLINGS, Trace

#: Each energy's column in a trace, and the sign that makes higher riskier.
_ENERGIES = {
    "logit": ("logit", -1),
    "marginal": ("marginal", 1),
    "spilled": ("spilled", 1),
    "scaled spilled": ("scaled_spilled", 1),
    "log-probability": ("logprob", -1),
}


def energies_of(generations: Sequence[Generation]) -> list[float]:
    """Each one's energy, or nothing if any lacks it."""
    known = [energy for one in generations if (energy := one.trace.energy) is not None and math.isfinite(energy)]
    return known if len(known) == len(generations) else []


def discrete_entropy(clusters: Sequence[int]) -> float:
    """Semantic entropy over the clusters' frequencies (Farquhar et al. 2024)."""
    return semantic_entropy(list(Counter(clusters).values()))


def weighted_entropy(clusters: Sequence[int], energies: Sequence[float]) -> float:
    """Semantic entropy with each sample weighted by its length-normalised likelihood (Farquhar et al. 2024)."""
    return float(entr(np.bincount(clusters, softmax(-np.asarray(energies)))).sum())


def kernel_entropy(relations: NDArray[np.int64], t: float = 0.3) -> float:
    """KLE with the heat kernel (Nikitin et al. 2024), from each ordered pair's relation.

    A relation is 0 for entailment, 1 for neutral and 2 for contradiction, which weigh 1, 0.5 and 0.
    """
    weights = (1 - relations / 2) + (1 - relations.T / 2)
    values, vectors = np.linalg.eigh(np.diag(weights.sum(1)) - weights)
    kernel = (vectors * np.exp(-t * values)) @ vectors.T
    scale = np.sqrt(np.diag(kernel))
    density = kernel / np.outer(scale, scale) / len(kernel)
    return float(entr(np.linalg.eigvalsh(density).clip(0)).sum())


def pooled_energies(trace: Trace, tokens: slice) -> Iterator[tuple[str, float]]:
    """Each energy that the trace has, under each pooling, over `tokens`. A token with no value is left out."""
    for name, (column, sign) in _ENERGIES.items():
        if (values := getattr(trace, column)) is not None:
            known = sign * values[tokens][np.isfinite(values[tokens])]
            if len(known):
                yield from ((f"{name} energy, {how}", float(pool(known))) for how, pool in POOLINGS.items())
