"""Comparing methods by how well their scores rank the same questions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from glibguard.evaluation import metrics
from glibguard.evaluation.metrics import Estimate, Flags, Values
from glibguard.evaluation.scoring import DISCRETE, GUARDS, WEIGHTED, ScoredQuestion

REFERENCE = "semantic entropy, better of the two"


@dataclass(frozen=True)
class Method:
    """One method's results. An estimate is `None` where it is undefined."""

    auroc: Estimate | None
    aupr: Estimate | None
    #: Its AUROC minus the better semantic entropy's, on the same resamples.
    lead: Estimate | None
    samples: float
    #: Questions that it had no score for. They were given its median.
    missing: int


@dataclass(frozen=True)
class Comparison:
    """Every method on the same questions. Over several sets, each result is the mean of the sets' results."""

    sets: int
    questions: int
    wrong: int
    methods: Mapping[str, Method]


@dataclass(frozen=True)
class _Resampled:
    """One method on one set: its AUROC and AUPR on each resample, and the samples that it took for each question."""

    auroc: Values
    aupr: Values
    samples: Sequence[int]


def labels(questions: Sequence[ScoredQuestion]) -> Flags:
    """Which answers are wrong."""
    return np.array([question.wrong for question in questions], dtype=bool)


def column(questions: Sequence[ScoredQuestion], method: str) -> Values:
    """A method's scores. A question without one gets the median, so that all methods rank the same questions."""
    values = np.array([q.scores[method].value if method in q.scores else np.nan for q in questions])
    return np.where(np.isnan(values), np.nanmedian(values), values)


def methods(questions: Sequence[ScoredQuestion]) -> list[str]:
    """The methods that scored any of these questions."""
    return list(dict.fromkeys(name for question in questions for name in question.scores))


def compare(sets: Sequence[Sequence[ScoredQuestion]]) -> Comparison:
    """The methods that every set has. A set whose answers are all right, or all wrong, is left out."""
    usable = [questions for questions in sets if len(set(labels(questions))) == 2]
    questions = [question for one in usable or sets for question in one]
    results = [_resampled(one, seed) for seed, one in enumerate(usable)]
    names = dict.fromkeys([*GUARDS, REFERENCE, *methods(questions)]) if usable else {}
    shared = {name: [one[name] for one in results] for name in names if all(name in one for one in results)}
    auroc = {name: np.mean([one.auroc for one in by_set], axis=0) for name, by_set in shared.items()}
    compared = {
        name: Method(
            Estimate.of(auroc[name]),
            Estimate.of(np.mean([one.aupr for one in by_set], axis=0)),
            Estimate.of(auroc[name] - auroc[REFERENCE]) if REFERENCE in shared else None,
            samples=float(np.mean([np.mean(one.samples) for one in by_set])),
            missing=len(questions) - sum(len(one.samples) for one in by_set),
        )
        for name, by_set in shared.items()
    }
    return Comparison(len(usable), len(questions), int(labels(questions).sum()), compared)


def _resampled(questions: Sequence[ScoredQuestion], seed: int) -> dict[str, _Resampled]:
    wrong, weights = labels(questions), metrics.resample([question.group for question in questions], seed=seed)
    results = {}
    for name in methods(questions):
        scores, samples = column(questions, name), [q.scores[name].samples for q in questions if name in q.scores]
        results[name] = _Resampled(metrics.auroc(scores, wrong, weights), metrics.aupr(scores, wrong, weights), samples)
    if entropies := [results[name] for name in (DISCRETE, WEIGHTED) if name in results]:
        results[REFERENCE] = max(entropies, key=lambda one: one.auroc[0])
    return results
