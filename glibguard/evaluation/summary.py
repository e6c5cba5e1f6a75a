"""The report of an evaluation, as data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any

from glibguard.evaluation.comparison import Comparison, compare
from glibguard.evaluation.outcomes import Outcomes, outcomes_of
from glibguard.evaluation.recording import RecordingSettings
from glibguard.evaluation.runs import Run
from glibguard.evaluation.scoring import GUARD, ScoredQuestion
from glibguard.evaluation.thresholds import current_risks
from glibguard.policy import GhostGuard


@dataclass(frozen=True)
class Failure:
    """A row that could not be scored."""

    id: str
    error: str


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
    actions: Mapping[str, int]
    outcomes: Outcomes
    questions: Sequence[ScoredQuestion] = field(repr=False)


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
    #: Over the questions of all sets together.
    pooled_outcomes: Outcomes

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON, with each question's label and scores but none of its text."""
        data = asdict(replace(self, sets=[replace(result, questions=()) for result in self.sets]))
        for stored, result in zip(data["sets"], self.sets, strict=True):
            stored["thresholds"] = stored["outcomes"].pop("thresholds")
            stored["questions"] = [
                {"id": q.id, "wrong": q.wrong, "action": q.action, "samples": q.scores[GUARD].samples}
                | {"outcome": q.outcome, "claims": [asdict(claim) for claim in q.claims]}
                | {"scores": {name: score.value for name, score in q.scores.items()}}
                for q in result.questions
            ]
        return {"format": "glibguard-report", "version": 2, **data}


def set_report(
    run: Run, questions: Sequence[ScoredQuestion], failures: Sequence[Failure], policy: GhostGuard
) -> SetReport:
    """The results of a run that has at least one scored question."""
    return SetReport(
        run.name,
        run.identity,
        run.settings,
        rows=len(run.records),
        samples=run.samples,
        failures=failures,
        seconds_per_row=fmean(record.seconds for record in run.records),
        comparison=compare([questions]),
        actions=dict(Counter(str(question.action) for question in questions)),
        outcomes=outcomes_of(questions, policy),
        questions=questions,
    )


def summarise(sets: Sequence[SetReport], policy: GhostGuard, setup: Mapping[str, str], seconds: float) -> Report:
    """The report on all sets."""
    mean, outcomes = sets[0].comparison, sets[0].outcomes
    if len(sets) > 1:
        mean = compare([result.questions for result in sets])
        outcomes = outcomes_of([question for result in sets for question in result.questions], policy)
    return Report(setup, policy, current_risks(policy), seconds, sets, mean, outcomes)
