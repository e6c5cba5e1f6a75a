"""From scored questions to the figures of a report."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from glibguard.evaluation import metrics
from glibguard.evaluation.metrics import Estimate, Flags, Values
from glibguard.evaluation.outcomes import Outcomes, Threshold, outcomes_of
from glibguard.evaluation.recording import RecordingSettings
from glibguard.evaluation.scoring import DISCRETE, GUARD, GUARDS, WEIGHTED, Failure, Question, Scored
from glibguard.evaluation.thresholds import TENTHS, current_risks
from glibguard.policy import GhostGuard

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
class Reliability:
    """How close the risks of some questions are to the share of them that are wrong."""

    questions: int
    mean_risk: float
    wrong_share: float
    error: Estimate | None


@dataclass(frozen=True)
class Calibrations:
    """Reliability for each mode of the guard, and for the guard's own policy by the samples that it stopped at."""

    by_mode: Mapping[str, Reliability]
    by_samples: Mapping[int, Reliability]


@dataclass(frozen=True)
class SetReport:
    """One run's results."""

    name: str
    identity: Mapping[str, str]
    settings: RecordingSettings
    rows: int
    #: The most samples that a row has.
    samples: int
    failures: Sequence[Failure]
    #: The mean time to record a row: its draft and all its samples.
    seconds_per_row: float
    comparison: Comparison
    #: The same, on the questions whose samples all agree.
    agreeing: Comparison
    calibration: Calibrations
    actions: Mapping[str, int]
    outcomes: Outcomes
    #: For each method, the error among served answers when 10%, 20%, ... are served.
    error_at_coverage: Mapping[str, Sequence[float]]
    #: For each sampling method, its AUROC on the first 1, 2, ... samples.
    auroc_by_samples: Mapping[str, Sequence[float | None]]
    tau: float | None
    #: H_GLIB's AUROC by T, then by S_max.
    sweep: Mapping[float, Mapping[float, float | None]]
    questions: Sequence[Question] = field(repr=False)

    @property
    def thresholds(self) -> Sequence[Threshold]:
        """What each threshold serves and withholds."""
        return self.outcomes.thresholds


@dataclass(frozen=True)
class Report:
    """The results of an evaluation."""

    #: The guard's policy, judge and locator, and the baselines' NLI checkpoint.
    setup: Mapping[str, str]
    policy: GhostGuard
    #: The policy's `flag_above` and `abstain_above` as risks, where they are set.
    current: Mapping[str, float]
    replay_seconds: float
    sets: Sequence[SetReport]
    mean: Comparison
    mean_agreeing: Comparison
    pooled_calibration: Calibrations
    #: Over the questions of all sets together.
    pooled_outcomes: Outcomes

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON, with each question's label and scores but none of its text."""
        data = asdict(replace(self, sets=[replace(result, questions=()) for result in self.sets]))
        for stored, result in zip(data["sets"], self.sets, strict=True):
            stored["thresholds"] = stored["outcomes"].pop("thresholds")
            stored["questions"] = [
                {"id": q.id, "wrong": q.wrong, "action": q.action, "samples": q.scores[GUARD].samples, "agree": q.agree}
                | {"outcome": q.outcome, "claims": [asdict(claim) for claim in q.claims]}
                | {"scores": {name: score.value for name, score in q.scores.items()}}
                for q in result.questions
            ]
        return {"format": "glibguard-report", "version": 1, **data}


def summarise(runs: Sequence[Scored], policy: GhostGuard, setup: Mapping[str, str], replay_seconds: float) -> Report:
    """The report on runs that each have at least one scored question."""
    sets = [scored.questions for scored in runs]
    resampled = [_Resampled.of(questions, seed) for seed, questions in enumerate(sets)]
    agreeing = [_Resampled.of([q for q in questions if q.agree], seed) for seed, questions in enumerate(sets)]
    current, pooled = current_risks(policy), [question for questions in sets for question in questions]
    outcomes = [outcomes_of(questions, policy) for questions in sets]
    return Report(
        setup,
        policy,
        current,
        replay_seconds,
        sets=list(map(_set_report, runs, resampled, agreeing, outcomes)),
        mean=_compare(resampled),
        mean_agreeing=_compare(agreeing),
        pooled_calibration=_calibrations(pooled),
        pooled_outcomes=outcomes[0] if len(sets) == 1 else outcomes_of(pooled, policy),
    )


def labels(questions: Sequence[Question]) -> Flags:
    """Which answers are wrong."""
    return np.array([question.wrong for question in questions], dtype=bool)


def column(questions: Sequence[Question], method: str) -> Values:
    """A method's scores. A question without one gets the median, so that all methods rank the same questions."""
    values = np.array([q.scores[method].value if method in q.scores else np.nan for q in questions])
    return np.where(np.isnan(values), np.nanmedian(values), values)


def methods(questions: Sequence[Question]) -> list[str]:
    """The methods that scored any of these questions."""
    return list(dict.fromkeys(name for question in questions for name in question.scores))


@dataclass(frozen=True)
class _Resampled:
    """One set's AUROC and AUPR for each method, on each resample. Both are empty unless it has both labels."""

    questions: Sequence[Question]
    auroc: Mapping[str, Values]
    aupr: Mapping[str, Values]
    #: The semantic entropy that `REFERENCE` stands for.
    better: str

    @classmethod
    def of(cls, questions: Sequence[Question], seed: int) -> "_Resampled":
        wrong = labels(questions)
        if wrong.all() or not wrong.any():
            return cls(questions, {}, {}, DISCRETE)
        weights = metrics.resample([question.group for question in questions], seed=seed)
        columns = {name: column(questions, name) for name in methods(questions)}
        auroc = {name: metrics.auroc(values, wrong, weights) for name, values in columns.items()}
        aupr = {name: metrics.aupr(values, wrong, weights) for name, values in columns.items()}
        better = WEIGHTED if WEIGHTED in auroc and auroc[WEIGHTED][0] > auroc[DISCRETE][0] else DISCRETE
        return cls(questions, auroc, aupr, better)

    def source(self, method: str) -> str:
        return self.better if method == REFERENCE else method


def _compare(sets: Sequence[_Resampled]) -> Comparison:
    usable = [one for one in sets if one.auroc]
    questions = [question for one in usable or sets for question in one.questions]

    def mean_auroc(name: str) -> Values:
        return np.mean([one.auroc[one.source(name)] for one in usable], axis=0)  # type: ignore[no-any-return]

    def result(name: str) -> Method:
        scores = [[q.scores[one.source(name)] for q in one.questions if one.source(name) in q.scores] for one in usable]
        return Method(
            Estimate.of(mean_auroc(name)),
            Estimate.of(np.mean([one.aupr[one.source(name)] for one in usable], axis=0)),
            Estimate.of(mean_auroc(name) - mean_auroc(REFERENCE)) if REFERENCE in shared else None,
            samples=float(np.mean([np.mean([score.samples for score in known]) for known in scores])),
            missing=len(questions) - sum(map(len, scores)),
        )

    names = dict.fromkeys([*GUARDS, REFERENCE, *methods(questions)]) if usable else {}
    shared = [name for name in names if all(one.source(name) in one.auroc for one in usable)]
    results = {name: result(name) for name in shared}
    return Comparison(len(usable), len(questions), int(labels(questions).sum()), results)


def _reliability(questions: Sequence[Question], method: str) -> Reliability:
    risks, wrong = column(questions, method), labels(questions)
    error = metrics.calibration_error(risks, wrong, metrics.resample([question.group for question in questions]))
    return Reliability(len(questions), float(risks.mean()), float(wrong.mean()), Estimate.of(error))


def _calibrations(questions: Sequence[Question]) -> Calibrations:
    modes = {mode: [q for q in questions if mode in q.scores] for mode in GUARDS}
    counts = sorted({question.scores[GUARD].samples for question in questions})
    return Calibrations(
        {mode: _reliability(scored, mode) for mode, scored in modes.items() if scored},
        {n: _reliability([q for q in questions if q.scores[GUARD].samples == n], GUARD) for n in counts},
    )


def _auroc(pairs: Sequence[tuple[float, bool]]) -> float | None:
    scores, wrong = map(np.array, zip(*pairs, strict=True))
    value = float(metrics.auroc(scores, wrong, np.ones((1, len(pairs))))[0])
    return None if np.isnan(value) else value


def _set_report(scored: Scored, resampled: _Resampled, agreeing: _Resampled, outcomes: Outcomes) -> SetReport:
    run, questions, wrong = scored.run, scored.questions, labels(scored.questions)
    curves: dict[str, dict[int, list[tuple[float, bool]]]] = {}
    sweep: dict[float, dict[float, list[tuple[float, bool]]]] = {}
    for question in questions:
        for name, values in question.by_samples.items():
            for k, value in enumerate(values):
                curves.setdefault(name, {}).setdefault(k, []).append((value, question.wrong))
        for (s_max, temperature), value in question.sweep.items():
            sweep.setdefault(temperature, {}).setdefault(s_max, []).append((value, question.wrong))
    return SetReport(
        run.name,
        run.identity,
        run.settings,
        rows=len(run.records),
        samples=run.samples,
        failures=scored.failures,
        seconds_per_row=float(np.mean([record.seconds for record in run.records])),
        comparison=_compare([resampled]),
        agreeing=_compare([agreeing]),
        calibration=_calibrations(questions),
        actions=dict(Counter(question.action for question in questions)),
        outcomes=outcomes,
        error_at_coverage={
            name: metrics.error_at_coverage(column(questions, name), wrong, TENTHS).tolist()
            for name in methods(questions)
        },
        auroc_by_samples={name: list(map(_auroc, curve.values())) for name, curve in curves.items()},
        tau=scored.tau,
        sweep={t: {s_max: _auroc(pairs) for s_max, pairs in row.items()} for t, row in sweep.items()},
        questions=questions,
    )
