"""The numbers that a server sends as `logprobs`: finding out what they are, and making a trace of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from statistics import median
from typing import Self

import numpy as np

from glibguard.turn.trace import Trace

# OpenAI's value for a token outside its top 20, and vLLM's for minus infinity. Taken at its word it would swamp every
# mean, so it counts as a rare token.
_SENTINEL = -9999.0
_RARE_LOGPROB = -10.0
# Probabilities add up to at most 1, give or take rounding, and the likeliest is above one in any vocabulary's size.
_MOST_LOG_MASS = 0.05
_LEAST_LOG_MASS = -15.0
# How far a token's number may be from its own entry among the candidates.
_ROUNDING = 0.05
# Log-probabilities of an easy text hold more than this at most steps. Logits do not stay in so small a range.
_USUAL_LOG_MASS = -1.0
#: Below this temperature the probabilities of all but the best candidate may round to zero, so it cannot be undone.
LEAST_TEMPERATURE = 0.1


class Scale(Enum):
    """What the numbers are. The value is the signals that they give."""

    NONE = "none"
    LOGPROBS = "logprob"
    LOGITS = "logit,logprob,spilled,marginal"


@dataclass(frozen=True)
class Step:
    """One generated token's numbers."""

    chosen: float
    #: The log-sum-exp of the best candidates and the chosen one. `None` if no candidates came.
    total: float | None

    @classmethod
    def of(cls, chosen: float, best: Sequence[float]) -> Self:
        """From the chosen token's number and those of the best candidates, which may include it.

        Raises `ValueError` for numbers that cannot be right.
        """
        values = [*best, chosen] if not best or chosen < min(best) else best
        peak = max(values)
        total = peak + math.log(sum([math.exp(value - peak) for value in values]))
        if math.isnan(chosen) or (peak > _SENTINEL and not math.isfinite(total)):
            raise ValueError("not a number")
        if min(abs(value - chosen) for value in values) > _ROUNDING and chosen > _SENTINEL:
            # In a stream, SGLang gives every token of a chunk the candidates of the first.
            raise ValueError("the candidates of another token")
        return cls(float(chosen), total if best and peak > _SENTINEL else None)

    @classmethod
    def untempered(cls, chosen: float, best: Sequence[float], temperature: float) -> Self:
        """From log-probabilities that were taken after a temperature, as they were before it.

        Times the temperature they are the logits less a constant, so they need only be normalised again.
        """
        if temperature == 1 or chosen <= _SENTINEL:
            return cls.of(chosen, best)
        step = cls.of(chosen * temperature, [value * temperature for value in best])
        return step if step.total is None else cls(step.chosen - step.total, 0.0)


def detect(steps: Sequence[Step], *, greedy: bool = False) -> Scale | None:
    """What these numbers must be, or `None` if they could be either. A `greedy` step's token is its best candidate."""
    totals = [step.chosen if greedy and step.total is None else step.total for step in steps]
    known = [total for total in totals if total is not None and total > _SENTINEL]
    if any(step.chosen > _MOST_LOG_MASS for step in steps):
        return Scale.LOGITS
    if not all(_LEAST_LOG_MASS < total <= _MOST_LOG_MASS for total in known):
        return Scale.LOGITS
    return Scale.LOGPROBS if known and median(known) > _USUAL_LOG_MASS else None


def fits(steps: Sequence[Step], scale: Scale) -> bool:
    """Whether these numbers can be of that scale. They may not be after a restart, or from a mixed set of replicas."""
    if scale is Scale.LOGITS and any(step.total is None for step in steps):
        return False
    return scale is not Scale.NONE and detect(steps) in (scale, None)


def trace_of(steps: Sequence[Step], scale: Scale, tokens: Sequence[str], ids: Sequence[int] | None = None) -> Trace:
    """The trace of `tokens`. A step beyond them gives the last one its spilled energy."""
    count = len(tokens)
    token_ids = None if ids is None else tuple(ids[:count])
    chosen = np.array([step.chosen for step in steps[:count]])
    if scale is Scale.LOGPROBS:
        logprob = np.where(chosen <= _SENTINEL, _RARE_LOGPROB, np.minimum(chosen, 0))
        return Trace(token_ids=token_ids, logprob=logprob, tokens=tuple(tokens))
    totals = [step.total for step in steps if step.total is not None]
    return replace(Trace.from_logits(range(count), chosen, totals, tokens=tokens), token_ids=token_ids)
