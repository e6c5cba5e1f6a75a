"""Evaluating a guard on recorded runs, without their generator."""

import time
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial

from glibguard.calibration.observations import Observation
from glibguard.errors import GlibGuardError, InputError
from glibguard.evaluation import baselines, entailment
from glibguard.evaluation.identity import describe
from glibguard.evaluation.memoized import remembering
from glibguard.evaluation.recording import Record
from glibguard.evaluation.runs import Run
from glibguard.evaluation.scoring import Score, ScoredQuestion, baseline_scores, guard_scores, replayed, score_question
from glibguard.evaluation.summary import Failure, Report, SetReport, set_report, summarise
from glibguard.judges import NLIJudge
from glibguard.locators import Locator
from glibguard.pipeline import Checker
from glibguard.policy import GhostGuard
from glibguard.runtime.defaults import build_checker, default_nli
from glibguard.verdict import Verdict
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
    """Compare `checker` with the baselines. `nli` clusters their samples, and `kle` adds the costly one.

    `other_locator` adds the scores that the guard gives with it. `allow_mismatch` accepts a calibration that was made
    for another model than a run's.
    """
    runs, checker, nli = _listed(runs), checker or build_checker(), nli or default_nli()
    setup = {**describe(checker), "baselines' NLI": nli.model_name}
    if other := other_locator and replace(checker, locator=other_locator):
        setup["other locator"] = other.identity["locator"]
    if checker.calibration and not allow_mismatch:
        for run in runs:
            checker.calibration.require_match({**run.identity, **checker.identity})

    def score(stored: NLIJudge, record: Record, row: Observation) -> ScoredQuestion:
        guard = remembering(checker, stored)
        statements = entailment.statements(record.example.question, [sample.reply for sample in row.samples])
        (clusters,) = entailment.cluster(stored.probabilities, [statements])
        scores = guard_scores(guard, row) | baseline_scores(record, row, clusters)
        if kle and statements:
            relations = entailment.relations(stored.probabilities, statements)
            scores["KLE"] = Score(baselines.kernel_entropy(relations), len(statements))
        if other:
            located = guard_scores(remembering(other, stored), row)
            scores |= {f"{name}, other locator": score for name, score in located.items()}
        return replace(score_question(record.example, row, guard.policy, partial(replayed, guard, row)), scores=scores)

    started, sets = time.perf_counter(), []
    for run in runs:
        with entailment.stored_beside(run.path, nli) as stored:
            sets.append(_score_run(run, partial(score, stored), checker.policy, on_progress))
    return summarise(sets, checker.policy, setup, time.perf_counter() - started)


def evaluate_verifier(
    runs: Run | Sequence[Run], verifier: Verifier | None = None, *, on_progress: Callable[[int], None] | None = None
) -> Report:
    """Measure a verifier alone, on logged answers that have evidence. `logged_run` makes a run of examples."""
    started, verifier = time.perf_counter(), copy(verifier or Verifier())
    checker = verifier.checker
    # A promise holds its checker to one policy.
    calibration = checker.calibration and checker.calibration.without_promise()

    def score(record: Record, row: Observation) -> ScoredQuestion:
        request = replace(row.request, answer=record.example.answer)

        def verdict_under(policy: GhostGuard) -> Verdict:
            verifier.checker = replace(checker, policy=policy, calibration=calibration)
            return verifier.check_request(request)

        return score_question(record.example, row, checker.policy, verdict_under)

    sets = [_score_run(run, score, checker.policy, on_progress) for run in _listed(runs)]
    setup = {name: describe(checker)[name] for name in ("policy", "verifier", "scoring", "calibration")}
    return summarise(sets, checker.policy, setup, time.perf_counter() - started)


def _listed(runs: Run | Sequence[Run]) -> Sequence[Run]:
    if not runs:
        raise InputError("There are no runs to evaluate. Pass at least one.")
    return [runs] if isinstance(runs, Run) else runs


def _score_run(
    run: Run,
    score: Callable[[Record, Observation], ScoredQuestion],
    policy: GhostGuard,
    on_progress: Callable[[int], None] | None,
) -> SetReport:
    questions, failures = [], []
    for record in run.records:
        try:
            if not isinstance(row := record.observation(run.settings), Observation):
                raise row
            if row.wrong is None:
                raise InputError("It has no label. Give gold `answers`, or mark the logged answer `correct`.")
            questions.append(score(record, row))
        except GlibGuardError as error:
            failures.append(Failure(record.example.id, str(error)))
        if on_progress:
            on_progress(1)
    if not questions:
        cause = f"The first: {failures[0].error}" if failures else "Record some first."
        raise InputError(f"No row of {run.path} could be scored. {cause}")
    if all(record.example.wrong_spans is None for record in run.records):
        # Only the sound replies' claims would have labels.
        questions = [replace(question, claims=()) for question in questions]
    return set_report(run, questions, failures, policy)
