"""Pooling a draft's trace into the signals of one claim."""

import math

import numpy as np

from glibguard.claims import Reading
from glibguard.conversation import Turn
from glibguard.locators import Location
from glibguard.risk import Signals
from glibguard.text.questions import read_question
from glibguard.text.words import Kind, language, split_words
from glibguard.trace import Column, Trace

# Keeps the log of a near-certain token's surprise from running away.
_FLOOR = 0.05


def pooled(column: Column | None, tokens: slice, how: str) -> float | None:
    """The mean, min or max of the values that a column has for these tokens."""
    values = np.empty(0) if column is None else column[tokens]
    values = values[np.isfinite(values)]
    return float(getattr(values, how)()) if len(values) else None


def signals_of(turn: Turn, trace: Trace, reading: Reading, location: Location, support: float | None) -> Signals:
    """The signals of the claim at `location`. They come from its own sentence alone, so length does not raise them."""
    vague = float(not location.aside and (location.vague or reading.cut))
    unsupported = None if support is None else 1 - support
    if trace.logprob is None or not trace.tokens:
        return Signals(vague=vague, unsupported=unsupported)
    start, end = location.claim or (location.start, location.end)
    span, claim = trace.covering(location.start, location.end), trace.covering(start, end)
    given = read_question(turn.question).given
    new: set[int] = set()
    for word in split_words(reading.text[start:end], language(f"{reading.reply[:1000]} {turn.question}")):
        if word.kind is not Kind.FUNCTION and word.key not in given:
            tokens = trace.covering(start + word.start, start + word.end)
            new.update(range(tokens.start, tokens.stop))
    surprise = np.maximum(-trace.logprob, 0)
    in_span = [i for i in sorted(new) if span.start <= i < span.stop]
    return Signals(
        span_surprise=math.log(_FLOOR + surprise[in_span or span].sum()),
        claim_surprise=math.log(_FLOOR + surprise[sorted(new) or claim].sum()),
        peak_surprise=math.log(_FLOOR + surprise[claim].max()),
        spilled=pooled(trace.spilled, claim, "mean"),
        least_spilled=pooled(trace.spilled, span, "min"),
        marginal=pooled(trace.marginal, span, "max"),
        vague=vague,
        unsupported=unsupported,
    )
