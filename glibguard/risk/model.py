"""From signals and a posterior to the probability that a claim is wrong."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from glibguard.risk.posterior import ghost_prior, sigmoid

#: Raised whenever a change to the scoring changes what a policy serves, which voids a promise.
SCORING_VERSION = 4

#: Signals on the model's own scale, which count only once a calibration has measured that scale.
SCALED = ("spilled", "least_spilled", "marginal")
#: The weight that the energies lose to the samples, once there are many.
ENERGY_DISCOUNT = 0.4
#: What the energies still count for after a thought, whose conclusion the answer only copies.
_AFTER_THOUGHT = 0.4
# The ghost's range and steepness (Eq. 6) under the default policy.
_GHOST_S_MAX = 10.0
_GHOST_TEMPERATURE = 0.5
_SCALE_LIMIT = 3.0
#: A fact's usual relative marginal energy, so that a back end without raw logits is neither trusted more nor less.
_USUAL_MARGINAL = 7.0

#: What each weight multiplies, by the weight's name. Calibrations store these names, so they never change:
#: in them "surprise" is surprisal, and "doubt" is entropy.
Terms = Mapping[str, float]

#: Coefficients on the log-odds, which `make fit` writes. All but the biases are at least 0.
WEIGHTS: Mapping[str, float] = json.loads(Path(__file__).with_name("weights.json").read_text(encoding="utf-8"))
#: Signals that are newer than the bias of their group. Stored weights that were fitted without one go on without it.
_FITTED_BESIDE = {"fact_later_surprise": "fact_bias", "nearby_surprise": "fact_bias", "reply_doubt": "prose_bias"}


class SpanKind(StrEnum):
    """What a span is. Each kind has weights of its own."""

    ANSWER = "answer"
    FACT = "fact"
    PROSE = "prose"


@dataclass(frozen=True)
class Signals:
    """What the generator's one pass, and any samples, say about a span. Higher is riskier, and `None` is absent."""

    kind: SpanKind = SpanKind.ANSWER
    #: The log of -logprob, summed over the span and over its whole claim.
    span_surprisal: float | None = None
    claim_surprisal: float | None = None
    #: The same over the span without its first token, which may be only a choice of wording.
    later_surprisal: float | None = None
    #: In nats, the mean surprisal of the reply's other names, numbers and dates, up to the end of the span's claim.
    nearby_surprisal: float = 0.0
    #: In nats. For an answer, the entropy at its first token or the surprisal of a later one if that is higher; for a
    #: fact its highest entropy; for prose the mean.
    entropy: float | None = None
    #: The mean entropy of the whole reply, up to the end of the span.
    reply_entropy: float | None = None
    #: How far the mean entropy of the reasoning before the reply is above the usual one, if there is any.
    thought_entropy: float | None = None
    #: Spilled energy's mean over the claim and minimum over the span, and marginal energy's maximum over the span.
    spilled: float | None = None
    least_spilled: float | None = None
    marginal: float | None = None
    #: That maximum less the model's level on tokens that it is sure of, in nats. It needs no calibration.
    relative_marginal: float | None = None
    #: It is a number or a date, whose digits leave little room for entropy.
    numeric: bool = False
    #: It is one of several things that could rightly have been named.
    chosen: bool = False
    #: It is in the reply's first claim.
    opening: bool = False
    #: 1 if the reply gives nothing of the kind that was asked for.
    vague: float = 0.0
    #: It is a name or a number that the generator wrote itself, so that its doubt is of the fact and not the wording.
    pointed: bool = False
    #: Its claim shows an equation that is wrong.
    miscalculated: bool = False
    #: How many samples gave it or a rival, and the posterior mass of its own cluster.
    samples: int = 0
    answer_mass: float = 0.0
    #: If the verifier read its claim against whole samples: the shares of them that support it and contradict it.
    confirmed: float | None = None
    denied: float = 0.0

    @property
    def has_logprobs(self) -> bool:
        """Whether the generator's pass says anything of the span."""
        return self.span_surprisal is not None

    @property
    def disagreement(self) -> float:
        """The posterior mass of other answers, counted for less while samples are few. From 0 to 1."""
        return trust(self.samples) * (1 - self.answer_mass)


def is_bias(weight: str) -> bool:
    """Whether the weight of this name may be negative."""
    return weight.endswith("bias")


def trust(samples: int) -> float:
    """How much a number of samples counts, from 0 towards 1."""
    return samples / (samples + 2)


def _fact_terms(signals: Signals) -> Terms:
    measured, marginal = float(signals.has_logprobs), signals.relative_marginal
    return {
        "fact_bias": measured,
        "figure_bias": measured * signals.numeric,
        "choice_bias": measured * signals.chosen,
        "fact_surprise": signals.span_surprisal or 0.0,
        "fact_doubt": signals.entropy or 0.0,
        "fact_later_surprise": signals.later_surprisal or 0.0,
        "nearby_surprise": signals.nearby_surprisal,
        "fact_marginal": 0.0 if marginal is None else marginal - _USUAL_MARGINAL,
        "fact_sample_bias": trust(signals.samples),
        "fact_disagreement": signals.disagreement,
    }


def _prose_terms(signals: Signals) -> Terms:
    return {
        "prose_bias": float(signals.has_logprobs),
        "blind_prose_bias": float(not signals.has_logprobs and signals.confirmed is not None),
        "prose_doubt": signals.entropy or 0.0,
        # Later sentences are also a choice of what to say next, which raises their entropy.
        "opening_doubt": (signals.entropy or 0.0) * signals.opening,
        "reply_doubt": signals.reply_entropy or 0.0,
    }


@dataclass(frozen=True)
class RiskModel:
    """A logistic model of the risk. A weight that it lacks has its default."""

    weights: Mapping[str, float] = field(default_factory=dict)
    #: The energy (Eq. 5) at which the ghost has half its greatest weight.
    tau: float = 0.9
    #: The centre and spread of each of the `SCALED` signals, for this model.
    scales: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def ghost(self, energy: float | None) -> float:
        """The ghost's prior weight for samples of this mean energy."""
        return ghost_prior(self.tau if energy is None else energy, self.tau, _GHOST_S_MAX, _GHOST_TEMPERATURE)

    def terms(self, signals: Signals) -> Terms:
        """A span's terms. With no signal at all they give a risk of one half."""
        by_kind = {SpanKind.ANSWER: self._answer_terms, SpanKind.FACT: _fact_terms, SpanKind.PROSE: _prose_terms}
        return {
            **by_kind[signals.kind](signals),
            "miscalculated": float(signals.miscalculated),
            "confirmed_bias": signals.confirmed or 0.0,
            "denied": signals.denied,
        }

    def terms_beside_evidence(self, signals: Signals) -> Terms:
        """What an answer adds to the verifier's terms. A passage may hold a claim that answers another question."""
        return {
            "grounded_doubt": signals.pointed * (signals.entropy or 0.0),
            "sample_bias": trust(signals.samples),
            "disagreement": signals.disagreement,
        }

    def _answer_terms(self, signals: Signals) -> Terms:
        seen, thought = trust(signals.samples), signals.thought_entropy is not None
        energies = {
            "bias": float(signals.has_logprobs),
            "span_surprise": signals.span_surprisal,
            "claim_surprise": signals.claim_surprisal,
            "doubt": signals.entropy,
            "thought_doubt": signals.thought_entropy,
            **{name: self._scaled(name, getattr(signals, name)) for name in SCALED},
        }
        share = (1 - ENERGY_DISCOUNT * seen) * (_AFTER_THOUGHT if thought else 1)
        return {name: share * (value or 0.0) for name, value in energies.items()} | {
            "vague": signals.vague,
            "sample_bias": seen,
            "disagreement": signals.disagreement,
            "thought_sample_bias": thought * seen,
            "thought_disagreement": thought * signals.disagreement,
        }

    def weight(self, name: str) -> float:
        """The weight of this name."""
        if name in self.weights:
            return self.weights[name]
        return 0.0 if _FITTED_BESIDE.get(name) in self.weights else WEIGHTS[name]

    def risk(self, terms: Terms) -> float:
        """The probability that what has these terms is wrong."""
        return sigmoid(math.fsum(self.weight(name) * term for name, term in terms.items()))

    def _scaled(self, name: str, value: float | None) -> float | None:
        if value is None or name not in self.scales:
            return None
        centre, spread = self.scales[name]
        return max(-_SCALE_LIMIT, min(_SCALE_LIMIT, (value - centre) / spread))
