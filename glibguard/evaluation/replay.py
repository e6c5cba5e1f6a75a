"""Evaluating a guard on recorded runs, without their generator."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from glibguard.errors import InputError
from glibguard.evaluation.runs import Run
from glibguard.evaluation.scoring import score_run
from glibguard.evaluation.setup import describe
from glibguard.evaluation.summary import Report, summarise
from glibguard.judges import NLIJudge
from glibguard.locators import Locator
from glibguard.method.checker import Checker
from glibguard.parts import build_checker, default_nli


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
    runs, checker, nli = [runs] if isinstance(runs, Run) else runs, checker or build_checker(), nli or default_nli()
    if not runs:
        raise InputError("There are no runs to evaluate. Pass at least one.")
    if checker.calibration and not allow_mismatch:
        for run in runs:
            checker.calibration.require_match({**run.identity, **checker.identity})
    started, scored = time.perf_counter(), []
    for run in runs:
        result = score_run(run, checker, nli, kle=kle, other_locator=other_locator, on_progress=on_progress)
        if not result.questions:
            cause = f"The first: {result.failures[0].error}" if result.failures else "Record some first."
            raise InputError(f"No row of {run.path} could be scored. {cause}")
        scored.append(result)
    setup = {**describe(checker), "baselines' NLI": nli.model_name}
    if other_locator is not None:
        setup["other locator"] = replace(checker, locator=other_locator).identity["locator"]
    return summarise(scored, setup, time.perf_counter() - started)
