"""Pooling a draft's trace into the signals of one claim."""

import math

import numpy as np

from glibguard.locators import Location
from glibguard.risk import Signals
from glibguard.trace import Column, Trace

# Keeps the log of a near-certain token's surprise from running away.
_FLOOR = 0.05
# Servers give no entropy. For a greedy token it is about this many times the surprise, which then stands in for it.
_ENTROPY_PER_SURPRISE = 2.4
_HIGHEST_DOUBT = 6.0


def pooled(column: Column | None, tokens: slice, how: str) -> float | None:
    """The mean, min or max of the values that a column has for these tokens."""
    values = np.empty(0) if column is None else column[tokens]
    values = values[np.isfinite(values)]
    return float(getattr(values, how)()) if len(values) else None


def signals_of(trace: Trace, location: Location, support: float | None) -> Signals:
    """The signals of the claim at `location`. They come from its own sentence alone, so length does not raise them."""
    vague = float(not location.aside and (location.vague))
    unsupported = None if support is None else 1 - support
    if trace.logprob is None or not trace.tokens:
        return Signals(vague=vague, unsupported=unsupported)
    span = trace.covering(location.start, location.end)
    claim = trace.covering(*location.claim) if location.claim else span
    surprise = np.maximum(-trace.logprob, 0)
    opening = surprise[span.start] * _ENTROPY_PER_SURPRISE if trace.entropy is None else trace.entropy[span.start]
    # In text written elsewhere, the reply's first token is often a surprise for its phrasing alone.
    worst = surprise[max(1, span.start) : span.stop].max(initial=opening)
    return Signals(
        span_surprise=math.log(_FLOOR + surprise[span].sum()),
        claim_surprise=math.log(_FLOOR + surprise[claim].sum()),
        doubt=min(float(worst), _HIGHEST_DOUBT),
        spilled=pooled(trace.spilled, claim, "mean"),
        least_spilled=pooled(trace.spilled, span, "min"),
        marginal=pooled(trace.marginal, span, "max"),
        vague=vague,
        unsupported=unsupported,
    )
