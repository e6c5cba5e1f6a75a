"""The published detectors that the guard is compared with, as pure functions. Higher is riskier; entropies are in nats.

`clusters` gives each sample's cluster, and `energies` each sample's mean negative log-probability (GLIB-SE's Eq. 5).
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, logsumexp, softmax

from glibguard.risk.posterior import (
    ALPHA_BASE,
    GATE_TEMPERATURE,
    S_MAX,
    dirichlet_entropy,
    ghost_prior,
    semantic_entropy,
)
from glibguard.turn.trace import POOLINGS, Trace

#: Each energy's column in a trace, and the sign that makes higher riskier.
ENERGIES = {
    "logit": ("logit", -1),
    "marginal": ("marginal", 1),
    "spilled": ("spilled", 1),
    "scaled spilled": ("scaled_spilled", 1),
    "log-probability": ("logprob", -1),
}


def discrete_entropy(clusters: Sequence[int]) -> float:
    """Semantic entropy over the clusters' frequencies (Farquhar et al. 2024)."""
    return semantic_entropy(list(Counter(clusters).values()))


def weighted_entropy(clusters: Sequence[int], energies: Sequence[float]) -> float:
    """Semantic entropy with each sample weighted by its length-normalised likelihood (Farquhar et al. 2024)."""
    return float(entr(np.bincount(clusters, softmax(-np.asarray(energies)))).sum())


def semantic_energy(clusters: Sequence[int], mean_logits: Sequence[float], served: int) -> float:
    """Minus the summed mean logits of the answers in cluster `served`, over the number of answers (Ma et al. 2025)."""
    return -sum(z for cluster, z in zip(clusters, mean_logits, strict=True) if cluster == served) / len(clusters)


def bayes_entropy(clusters: Sequence[int], ghost: float = ALPHA_BASE) -> float:
    """The posterior mean entropy with a ghost cluster of this weight. With the default it is GLIB-SE's BayesSE."""
    return dirichlet_entropy([*(count + ALPHA_BASE for count in Counter(clusters).values()), ghost])[0]


def glib_entropy(
    clusters: Sequence[int],
    energies: Sequence[float],
    tau: float,
    s_max: float = S_MAX,
    temperature: float = GATE_TEMPERATURE,
) -> float:
    """H_GLIB as published. Its stopping rule never fires at the paper's epsilon, so it reads every sample."""
    return bayes_entropy(clusters, ghost_prior(float(np.mean(energies)), tau, s_max, temperature))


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


def rouge_similarities(texts: Sequence[str]) -> NDArray[np.float64]:
    """ROUGE-L between every two texts: the F-measure of their longest common subsequence of words."""
    words = [re.findall(r"\w+", text.casefold()) for text in texts]
    similarities = np.eye(len(texts))
    for (i, a), (j, b) in combinations(enumerate(words), 2):
        similarities[i, j] = similarities[j, i] = 1.0 if a == b else 2 * _common_length(a, b) / (len(a) + len(b))
    return similarities


def _common_length(a: Sequence[str], b: Sequence[str]) -> int:
    row = [0] * (len(b) + 1)
    for word in a:
        above, row = row, [0]
        for j, other in enumerate(b):
            row.append(above[j] + 1 if word == other else max(above[j + 1], row[j]))
    return row[-1]


def nearest_neighbour_entropy(similarities: NDArray[np.float64]) -> float:
    """SNNE at temperature 1 (Nguyen et al. 2025)."""
    return float(-logsumexp(similarities, axis=1).mean())


def pooled_energies(trace: Trace, tokens: slice) -> Iterator[tuple[str, float]]:
    """Each energy that the trace has, under each pooling, over `tokens`. A token with no value is left out."""
    for name, (column, sign) in ENERGIES.items():
        if (values := getattr(trace, column)) is not None:
            known = sign * values[tokens][np.isfinite(values[tokens])]
            if len(known):
                yield from ((f"{name} energy, {how}", float(pool(known))) for how, pool in POOLINGS.items())
