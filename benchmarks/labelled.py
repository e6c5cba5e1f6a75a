"""Calibration error after fitting on labels, and the promise of max_error, from recorded runs.

    python benchmarks/labelled.py a.run.jsonl b.run.jsonl ...

The runs' questions are pooled and dealt into folds of about 200. Each fold's risks come from weights fitted on the next
fold alone, so no question is scored by a fit that saw it.
"""

import argparse
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from glibguard import CalibrationError, GhostGuard
from glibguard.calibration.fitting import calibrate
from glibguard.evaluation import entailment, metrics
from glibguard.evaluation.runs import read_run
from glibguard.judges import AnswerJudge
from glibguard.runtime.defaults import build_checker, default_nli

FOLD = 200


def pooled_nli(paths, stack):
    """One judge that knows the NLI results stored beside every run."""
    nli = default_nli()
    for path in paths:
        nli = stack.enter_context(entailment.stored_beside(path, nli))
    return nli


def report(label, pairs):
    risks, wrong = map(np.array, zip(*pairs, strict=True))
    errors = metrics.calibration_error(risks, wrong, metrics.resample(list(map(str, range(len(risks))))))
    low, high = np.percentile(errors[1:], [2.5, 97.5])
    print(f"{label:12} n={len(risks):4}  calibration error {errors[0]:.3f} ({low:.3f} to {high:.3f})")


def main(paths, max_error):
    runs = list(map(read_run, paths))
    rows = [record.observation(run.settings) for run in runs for record in run.records if record.draft]
    count = max(2, round(len(rows) / FOLD))
    folds = [rows[start::count] for start in range(count)]
    with ExitStack() as stack:
        policy = GhostGuard(check_every_turn=True, max_samples=min(len(row.samples) for row in rows), branch=False)
        checker = build_checker(policy=policy, judge=AnswerJudge(pooled_nli(paths, stack)))
        identity, by_samples = {**runs[0].identity, **checker.identity}, defaultdict(list)
        for i, fold in enumerate(folds):
            fitted = replace(checker, calibration=calibrate(checker, identity, folds[(i + 1) % count]))
            for row in fold:
                verdict = fitted.replay(row.request, row.draft, row.samples)
                by_samples[verdict.usage.samples].append((verdict.risk or 0.0, row.wrong))
        report("all", [pair for pairs in by_samples.values() for pair in pairs])
        for samples, pairs in sorted(by_samples.items()):
            report(f"{samples} samples", pairs)
        try:
            print(max_error and calibrate(checker, identity, rows, max_error=max_error).promise)
        except CalibrationError as error:
            print(error)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--max-error", type=float, help="also choose a policy on all the questions")
    given = parser.parse_args()
    main(given.runs, given.max_error)
