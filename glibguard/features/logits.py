"""Pooling a draft's trace into the signals of one span."""

import math

import numpy as np

from glibguard.locators.base import Location
from glibguard.risk.model import Signals, SpanKind
from glibguard.turn.trace import Column, Trace

# Keeps the log of a near-certain token's surprisal from running away.
_FLOOR = 0.05
# Servers give no entropy. For a greedy token it is about this many times the surprisal, which then stands in for it.
_ENTROPY_PER_SURPRISAL = 2.4
_HIGHEST_ENTROPY, _HIGHEST_MARGINAL = 6.0, 16.0
#: A token with less surprisal than this is near certain.
_SURE = 0.3
_SHORT_ANSWER_TOKENS = 3
# A few tokens say little either way, so a mean counts this many more, of this entropy.
_PROSE_PRIOR, _REPLY_PRIOR = (4, 0.9), (20, 0.5)
# In tokens, beyond any empty block or header, and in nats.
_SHORTEST_THOUGHT, _USUAL_THOUGHT = 20, 0.75
# Some models always reason calmly, so a calm thought may vouch for its answer only so far.
_THOUGHT_RANGE = (-0.15, 0.25)


def pooled(column: Column | None, tokens: slice, how: str) -> float | None:
    """The mean, min or max of the values that a column has for these tokens."""
    values = np.empty(0) if column is None else column[tokens]
    values = values[np.isfinite(values)]
    return float(getattr(values, how)()) if len(values) else None


def signals_of(
    trace: Trace, location: Location, kind: SpanKind, *, opening: bool = False, start: int = 0, greedy: bool = True
) -> Signals:
    """The signals of the span at `location`, in a reply that begins at the character `start`.

    Only an answer's take in its sentence, which says how it is meant.
    """
    vague = float(location.vague)
    if trace.logprob is None or not trace.tokens:
        return Signals(kind, vague=vague)
    span = trace.covering(location.start, location.end)
    claim = trace.covering(*location.claim) if location.claim and kind is SpanKind.ANSWER else span
    surprisal = np.maximum(-trace.logprob[span], 0)
    entropies = trace.entropy
    if entropies is None:
        # A sampled token's surprisal is, on average, the entropy itself.
        entropies = np.maximum(-trace.logprob, 0) * (_ENTROPY_PER_SURPRISAL if greedy else 1)
    own, so_far = entropies[span], trace.covering(start, (location.claim or (0, location.end))[1])
    around = np.maximum(-trace.logprob[claim], 0)
    if location.prose or kind is SpanKind.PROSE:
        # Prose gathers surprisal from its wording alone, so it counts as a short answer of the same mean.
        in_span, in_claim = (values.mean() * _SHORT_ANSWER_TOKENS for values in (surprisal, around))
        entropy = _mean(own, *_PROSE_PRIOR) if kind is SpanKind.PROSE else own.mean()
    else:
        in_span, in_claim = surprisal.sum(), around.sum()
        # In text written elsewhere, the reply's first token is often surprising for its phrasing alone.
        entropy = surprisal[int(span.start == 0) :].max(initial=own[0]) if kind is SpanKind.ANSWER else own.max()
    return Signals(
        kind,
        span_surprisal=math.log(_FLOOR + in_span),
        claim_surprisal=math.log(_FLOOR + in_claim),
        later_surprisal=math.log(_FLOOR + surprisal[1:].sum()),
        entropy=min(float(entropy), _HIGHEST_ENTROPY),
        reply_entropy=_mean(entropies[so_far], *_REPLY_PRIOR),
        thought_entropy=_thought_entropy(entropies[: so_far.start]),
        spilled=pooled(trace.spilled, claim, "mean"),
        least_spilled=pooled(trace.spilled, span, "min"),
        marginal=pooled(trace.marginal, span, "max"),
        relative_marginal=_relative_marginal(trace, span, location),
        vague=vague,
        numeric=location.numeric,
        chosen=location.chosen,
        opening=opening,
    )


def _mean(values: Column, count: int, usual: float) -> float:
    return float((values.sum() + count * usual) / (len(values) + count))


def _thought_entropy(entropies: Column) -> float | None:
    if len(entropies) < _SHORTEST_THOUGHT:
        return None
    return float(np.clip(entropies.mean() - _USUAL_THOUGHT, *_THOUGHT_RANGE))


def _relative_marginal(trace: Trace, span: slice, location: Location) -> float | None:
    """How far the span's highest marginal energy is above the model's level when it is sure.

    Each model's logits have an offset of their own, so the level is taken from the reply's near-certain tokens, up to
    the end of the span's claim.
    """
    if trace.marginal is None or trace.logprob is None:
        return None
    end = trace.covering(*location.claim).stop if location.claim else span.stop
    sure = trace.marginal[:end][trace.logprob[:end] > -_SURE]
    level = np.median(sure) if len(sure) else trace.marginal[:end].min()
    return float(np.clip(trace.marginal[span].max() - level, 0, _HIGHEST_MARGINAL))
