"""Fitting a risk model: the scales of its signals without labels, and its weights with them."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from glibguard.calibration.branches import weigh_every_fact
from glibguard.calibration.observations import Observation
from glibguard.claims.pieces import split_pieces
from glibguard.errors import CalibrationError
from glibguard.features.answers import sampled_answers, weigh_answers
from glibguard.features.state import CheckState, mean_energy
from glibguard.pipeline import Checker
from glibguard.policy import GhostGuard
from glibguard.risk.calibration import fit_tau
from glibguard.risk.model import SCALED, WEIGHTS, RiskModel, Terms, is_bias
from glibguard.turn.sampling import TooFewSamplesError, replay

#: The precision of the normal prior that holds each weight near its default while labels are few.
_PRIOR_PRECISION = 2.0
_FIRST_WAVE = GhostGuard().first_wave
_SINGLE_PASS = GhostGuard(max_samples=0)


def fit_weights(
    model: RiskModel, labelled: Sequence[tuple[Terms, bool, float]], only: Collection[str] | None = None
) -> RiskModel:
    """The most probable weights, near the model's own while labels are few. Any that `only` omits are held."""
    names = list({**WEIGHTS, **model.weights})
    x = np.array([[terms.get(name, 0.0) for name in names] for terms, _, _ in labelled]).reshape(-1, len(names))
    y, share = np.array([wrong for _, wrong, _ in labelled]), np.array([share for *_, share in labelled])
    prior = np.array([model.weight(name) for name in names])

    def loss(weights: Any) -> tuple[float, Any]:
        z, drift = x @ weights, weights - prior
        value = share @ (np.logaddexp(0, z) - y * z) + _PRIOR_PRECISION / 2 * drift @ drift
        return value, x.T @ (share * (expit(z) - y)) + _PRIOR_PRECISION * drift

    free = names if only is None else only
    bounds = [(None if is_bias(name) else 0, None) if name in free else (model.weight(name),) * 2 for name in names]
    fitted = minimize(loss, prior, jac=True, bounds=bounds).x.tolist()
    return replace(model, weights=dict(zip(names, fitted, strict=True)))


def fit_scales(checker: Checker, rows: Sequence[Observation]) -> RiskModel:
    """tau, and the median and spread of the signals that have no fixed scale. One with no spread is left out."""
    model, scales = RiskModel(WEIGHTS), {}
    states = [(row, state) for row in rows if (state := _state_after(checker, model, row, 0))]
    if not states:
        raise CalibrationError("The model gave no answer to any question. Check it, or raise max_new_tokens.")
    deciding = [max(state.answers or state.spans, key=state.span_risk).signals for _, state in states]
    for name in SCALED:
        values = [value for signals in deciding if (value := getattr(signals, name)) is not None]
        if values and (spread := float(np.std(values))) > 1e-6:
            scales[name] = (float(np.median(values)), spread)
    energies = [energy for row, _ in states if (energy := mean_energy(row.samples)) is not None]
    return replace(model, tau=fit_tau(energies) if energies else model.tau, scales=scales)


def labelled_terms(checker: Checker, model: RiskModel, row: Observation) -> list[tuple[Terms, bool, float]]:
    """What a row teaches: terms, whether what has them was wrong, and the share of a label that each counts for.

    An answer from memory is taken with no samples, with a first wave and with all of its samples. Other facts are
    taken without their samples and with them.
    """
    if (state := _state_after(checker, model, row, 0)) is None:
        return []
    if row.wrong_spans is not None and (row.wrong_spans or not row.wrong):
        both = _before_and_after_facts(checker, state, row)
        return [(s.terms(c), row.is_wrong_in(c.piece.start, c.piece.end), 0.5) for s in both for c in s.claims]
    if not state.answers or not all(claim.from_memory for claim in state.claims):
        both = _before_and_after_facts(checker, state, row)
        return [(s.terms(max(s.claims, key=s.risk)), bool(row.wrong), 0.5) for s in both]
    most = len(row.samples) if sampled_answers(state, _SINGLE_PASS) else 0
    states = [
        state,
        *(_state_after(checker, model, row, count) for count in sorted({min(_FIRST_WAVE, most), most} - {0})),
    ]
    return [
        (model.terms(max(c.answers, key=c.span_risk).signals), bool(row.wrong), 1 / len(states)) for c in states if c
    ]


def _before_and_after_facts(checker: Checker, state: CheckState, row: Observation) -> tuple[CheckState, CheckState]:
    try:
        return state, row.replay(weigh_every_fact(checker, state))
    except TooFewSamplesError:
        return state, state


def _state_after(checker: Checker, model: RiskModel, row: Observation, samples: int) -> CheckState | None:
    """The state as the live guard has it after this many samples, or `None` if the draft has no claims."""
    checker = replace(checker, policy=GhostGuard.exhaustive(samples, check_every_turn=checker.policy.check_every_turn))
    state = checker.open(row.request, row.draft, model)
    if not state.parsed.answers:
        return None
    state = replay(weigh_answers(checker.score(state, split_pieces(state.parsed.reply)), checker.policy), row.samples)
    return state if state.claims else None
