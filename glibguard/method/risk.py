"""From a claim's signals and its posterior to the probability that it is wrong."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from glibguard.method.posterior import ghost_prior, sigmoid

#: Raised whenever the meaning of a signal changes, because fitted weights then no longer hold.
SCORING_VERSION = 1

#: Signals on the model's own scale, which count only once a calibration has measured that scale.
SCALED = ("spilled", "least_spilled", "marginal")
#: The weight that the energies lose to the samples, once there are many.
ENERGY_DISCOUNT = 0.4
# The ghost's range and steepness (Eq. 6) under the default policy.
_GHOST_S_MAX = 10.0
_GHOST_TEMPERATURE = 0.5
_SCALE_LIMIT = 3.0


@dataclass(frozen=True)
class Signals:
    """What one pass says about a claim. Higher is riskier, and `None` is absent."""

    #: The log of -logprob, summed over the span and over its whole claim.
    span_surprise: float | None = None
    claim_surprise: float | None = None
    #: The entropy at the span's first token, where the model commits to its answer, or the surprise of a later
    #: token of the span if that is higher.
    doubt: float | None = None
    #: Spilled energy's mean over the claim and minimum over the span, and marginal energy's maximum over the span.
    spilled: float | None = None
    least_spilled: float | None = None
    marginal: float | None = None
    #: 1 if the reply gives nothing of the kind that was asked for.
    vague: float = 0.0
    #: 1 minus the support from the turn's context.
    unsupported: float | None = None
    #: Whether it is part of an explanation. That shifts the risk, and is no measure of doubt.
    explains: bool = False


@dataclass(frozen=True)
class Weights:
    """Coefficients on the log-odds. All but the four biases are at least 0, which makes the risk monotone."""

    bias: float = -0.8
    context_bias: float = -2.0
    sample_bias: float = -1.85
    explanation_bias: float = -0.5
    span_surprise: float = 0.1
    claim_surprise: float = 0.3
    doubt: float = 0.4
    spilled: float = 0.1
    least_spilled: float = 0.0
    marginal: float = 0.1
    vague: float = 2.1
    unsupported: float = 2.6
    disagreement: float = 3.0


BIASES = 4


def trust(samples: int) -> float:
    """How much a number of samples counts, from 0 towards 1."""
    return samples / (samples + 2)


@dataclass(frozen=True)
class RiskModel:
    """A logistic model of the risk. The defaults were fitted on SmolLM2, as docs/method.md describes."""

    weights: Weights = field(default_factory=Weights)
    #: The energy (Eq. 5) at which the ghost has half its greatest weight.
    tau: float = 0.9
    #: The centre and spread of each of the `SCALED` signals, for this model.
    scales: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def ghost(self, energy: float | None) -> float:
        """The ghost's prior weight for samples of this mean energy."""
        return ghost_prior(self.tau if energy is None else energy, self.tau, _GHOST_S_MAX, _GHOST_TEMPERATURE)

    def terms(self, signals: Signals, samples: int = 0, answer_mass: float = 0.0) -> tuple[float, ...]:
        """What each of the `Weights` multiplies, in their order."""
        seen = trust(samples)
        kept = 1 - ENERGY_DISCOUNT * seen
        *energies, vague, unsupported, explains = (
            (self._scaled(name, value) if name in SCALED else value) or 0.0 for name, value in vars(signals).items()
        )
        grounded = float(signals.unsupported is not None)
        biases = (kept * (signals.span_surprise is not None), grounded, seen, explains * (1 - grounded))
        return (*biases, *(kept * energy for energy in energies), vague, unsupported, seen * (1 - answer_mass))

    def risk(self, signals: Signals, samples: int = 0, answer_mass: float = 0.0) -> float:
        """The probability that the claim is wrong, given the posterior mass of its answer after some samples."""
        terms = self.terms(signals, samples, answer_mass)
        return sigmoid(math.fsum(w * term for w, term in zip(vars(self.weights).values(), terms, strict=True)))

    def _scaled(self, name: str, value: float | None) -> float | None:
        if value is None or name not in self.scales:
            return None
        centre, spread = self.scales[name]
        return max(-_SCALE_LIMIT, min(_SCALE_LIMIT, (value - centre) / spread))
