"""A calibration from generations that are already made."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from glibguard.calibration.observations import FEWEST_LABELS, Observation, Observed, first_failure, require_enough
from glibguard.calibration.promise import fit_promise, split
from glibguard.calibration.weights import fit_scales, fit_weights, labelled_terms
from glibguard.pipeline import Checker
from glibguard.risk.calibration import Calibration

_TOO_FEW_LABELS = (
    "Only %d rows have a label or a rating. They were ignored, since fitting the weights takes %d or more."
)


def calibrate(
    checker: Checker,
    identity: Mapping[str, str],
    outcomes: Sequence[Observed],
    *,
    max_error: float | None = None,
) -> Calibration:
    """Fit the scales, then the weights if enough rows have labels, then a promise if `max_error` is given."""
    rows = [row for row in outcomes if isinstance(row, Observation)]
    labelled = [row for row in rows if row.wrong is not None]
    require_enough(len(rows), len(labelled), max_error, first_failure(outcomes))
    if 0 < len(labelled) < FEWEST_LABELS:
        logging.getLogger("glibguard").warning(_TOO_FEW_LABELS, len(labelled), FEWEST_LABELS)
    # One verifier must read every row and be named in the calibration, so any exam comes first.
    grounded = next((row for row in rows if row.request.turn.context is not None), None)
    if grounded and checker.policy.reads_evidence:
        checker.verifier.reader_for(grounded.request)
    # A promise's policy draws no branches.
    policy = checker.policy if max_error is None else replace(checker.policy, branch=False)
    checker = replace(checker, calibration=None, policy=policy, verifier=checker.verifier.without_exam())
    identity = {**identity, "verifier": checker.identity["verifier"]}
    fitting, testing = (rows, []) if max_error is None else split(labelled)

    model = fit_scales(checker, fitting)
    if has_labels := len(labelled) >= FEWEST_LABELS:
        model = fit_weights(
            model, [t for row in fitting if row.wrong is not None for t in labelled_terms(checker, model, row)]
        )
    calibration = Calibration(model, dict(identity), len(rows), has_labels, skipped=len(outcomes) - len(rows))
    if max_error is None:
        return calibration

    # Where labels place the errors, the promise can be about what is left of a reply after trimming.
    trims = all(row.wrong_spans or (row.wrong_spans is not None and not row.wrong) for row in labelled)
    promise = fit_promise(replace(checker, calibration=calibration), fitting, testing, max_error, trims=trims)
    return replace(calibration, promise=promise)
