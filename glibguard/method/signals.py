"""Pooling a draft's trace into the signals of one claim."""

import math

import numpy as np

from glibguard.locators.base import Location
from glibguard.method.risk import Signals
from glibguard.trace import Column, Trace

# Keeps the log of a near-certain token's surprise from running away.
_FLOOR = 0.05
# Servers give no entropy. For a greedy token it is about this many times the surprise, which then stands in for it.
_ENTROPY_PER_SURPRISE = 2.4
_HIGHEST_DOUBT = 6.0
_SHORT_ANSWER_TOKENS = 3


def pooled(column: Column | None, tokens: slice, how: str) -> float | None:
    """The mean, min or max of the values that a column has for these tokens."""
    values = np.empty(0) if column is None else column[tokens]
    values = values[np.isfinite(values)]
    return float(getattr(values, how)()) if len(values) else None


def signals_of(trace: Trace, location: Location, support: float | None) -> Signals:
    """The signals of the claim at `location`. They come from its own sentence alone, so length does not raise them."""
    vague = float(not location.aside and location.vague)
    unsupported = None if support is None else 1 - support
    if trace.logprob is None or not trace.tokens:
        return Signals(vague=vague, unsupported=unsupported, explains=location.explains)
    span = trace.covering(location.start, location.end)
    # The sentence round an aside is mostly a choice of what to mention next, which is no sign of error.
    claim = trace.covering(*location.claim) if location.claim and not location.aside else span
    surprise = np.maximum(-trace.logprob, 0)
    entropy = surprise * _ENTROPY_PER_SURPRISE if trace.entropy is None else trace.entropy
    if location.prose:
        # Prose gathers surprise from its wording alone, so it counts as a short answer of the same mean.
        in_span, in_claim = (surprise[tokens].mean() * _SHORT_ANSWER_TOKENS for tokens in (span, claim))
        doubt = entropy[span].mean()
    else:
        in_span, in_claim = surprise[span].sum(), surprise[claim].sum()
        # In text written elsewhere, the reply's first token is often a surprise for its phrasing alone.
        doubt = surprise[max(1, span.start) : span.stop].max(initial=entropy[span.start])
    return Signals(
        span_surprise=math.log(_FLOOR + in_span),
        claim_surprise=math.log(_FLOOR + in_claim),
        doubt=min(float(doubt), _HIGHEST_DOUBT),
        spilled=pooled(trace.spilled, claim, "mean"),
        least_spilled=pooled(trace.spilled, span, "min"),
        marginal=pooled(trace.marginal, span, "max"),
        vague=vague,
        unsupported=unsupported,
        explains=location.explains,
    )
