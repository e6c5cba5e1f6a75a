"""Evaluating a guard on recorded runs, without their generator."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from glibguard.errors import InputError
from glibguard.evaluation.runs import Run
from glibguard.evaluation.scoring import Scored, score_run, verify_run
from glibguard.evaluation.setup import describe
from glibguard.evaluation.summary import Report, summarise
from glibguard.judges import NLIJudge
from glibguard.locators import Locator
from glibguard.pipeline import Checker
from glibguard.runtime.defaults import build_checker, default_nli
from glibguard.verifier import Verifier


def evaluate(
    runs: Run | Sequence[Run],
    *,
    checker: Checker | None = None,
    nli: NLIJudge | None = None,
    kle: bool = False,
    other_locator: Locator | None = None,
    allow_mismatch: bool = False,
    on_progress: Callable[[int], None] | None = None,
) -> Report:
    """Compare `checker` with every baseline. `nli` clusters the baselines' samples, and `kle` adds the costly one.

    `other_locator` adds the scores that the guard gives with it. `allow_mismatch` accepts a calibration that was made
    for another model than a run's.
    """
    runs, checker, nli = _listed(runs), checker or build_checker(), nli or default_nli()
    if checker.calibration and not allow_mismatch:
        for run in runs:
            checker.calibration.require_match({**run.identity, **checker.identity})
    started = time.perf_counter()
    scored = [
        _usable(score_run(run, checker, nli, kle=kle, other_locator=other_locator, on_progress=on_progress))
        for run in runs
    ]
    setup = {**describe(checker), "baselines' NLI": nli.model_name}
    if other_locator is not None:
        setup["other locator"] = replace(checker, locator=other_locator).identity["locator"]
    return summarise(scored, checker.policy, setup, time.perf_counter() - started)


def evaluate_verifier(
    runs: Run | Sequence[Run], verifier: Verifier | None = None, *, on_progress: Callable[[int], None] | None = None
) -> Report:
    """Measure a verifier alone, on logged answers that have evidence. `logged_run` makes a run of examples."""
    started, verifier = time.perf_counter(), verifier or Verifier()
    scored = [_usable(verify_run(run, verifier, on_progress)) for run in _listed(runs)]
    setup = {name: describe(verifier.checker)[name] for name in ("policy", "verifier", "scoring")}
    return summarise(scored, verifier.checker.policy, setup, time.perf_counter() - started)


def _listed(runs: Run | Sequence[Run]) -> Sequence[Run]:
    if not runs:
        raise InputError("There are no runs to evaluate. Pass at least one.")
    return [runs] if isinstance(runs, Run) else runs


def _usable(scored: Scored) -> Scored:
    if not scored.questions:
        cause = f"The first: {scored.failures[0].error}" if scored.failures else "Record some first."
        raise InputError(f"No row of {scored.run.path} could be scored. {cause}")
    return scored
