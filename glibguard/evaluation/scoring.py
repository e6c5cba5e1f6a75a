"""Replaying one recorded question: its label, what the guard does with it, and each method's score."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from glibguard.calibration.observations import Observation
from glibguard.evaluation import baselines
from glibguard.evaluation.recording import Record
from glibguard.evaluation.thresholds import alternatives, with_settings
from glibguard.grading.examples import Example
from glibguard.pipeline import Checker
from glibguard.policy import GhostGuard
from glibguard.turn.sampling import TooFewSamplesError
from glibguard.verdict import Action, Cause, Verdict

SINGLE_PASS, GUARD, EXHAUSTIVE = GUARDS = ("guard, single pass", "guard", "guard, all samples")
WEIGHTED, DISCRETE, PERPLEXITY = "semantic entropy, weighted", "semantic entropy, discrete", "perplexity"

_LARGEST_EXPONENT = 300


@dataclass(frozen=True)
class Score:
    """One method's score for one question, and the samples that it took. Higher is riskier."""

    value: float
    samples: int = 0


class Outcome(StrEnum):
    """What became of a reply: its action, with trimming told apart from other flags."""

    ANSWERED = auto()
    FLAGGED = auto()
    TRIMMED = auto()
    WITHHELD = auto()


@dataclass(frozen=True)
class LabelledClaim:
    """A claim of a logged answer. It is wrong if it overlaps one of the answer's `wrong_spans`."""

    start: int
    end: int
    risk: float
    action: Action
    wrong: bool


@dataclass(frozen=True)
class ScoredQuestion:
    """One labelled question, replayed."""

    id: str
    #: Turns of one conversation share a group, and so do repeats of a question.
    group: str
    wrong: bool
    action: Action
    outcome: Outcome
    scores: Mapping[str, Score]
    #: Empty unless the labels tell which claims are wrong.
    claims: Sequence[LabelledClaim]
    #: For each threshold at which the reply is served, whether what is served is wrong.
    served: Mapping[float, bool] = field(repr=False)


def score_question(
    example: Example, row: Observation, policy: GhostGuard, verdict_under: Callable[[GhostGuard], Verdict]
) -> ScoredQuestion:
    """A question with the guard's own score alone.

    Each threshold gets a replay of its own, since it also changes what is sampled and what is trimmed.
    """
    verdict = verdict_under(policy)
    others = {risk: verdict_under(with_settings(policy, changes)) for risk, changes in alternatives(policy).items()}
    flagged = Outcome.TRIMMED if verdict.cause is Cause.TRIMMED else Outcome.FLAGGED
    labelled = verdict.claims if example.wrong_spans or example.correct else ()
    return ScoredQuestion(
        example.id,
        group=example.conversation or replace(example, id="", answer=None, correct=None).digest,
        wrong=bool(row.wrong),
        action=verdict.action,
        outcome={Action.ANSWER: Outcome.ANSWERED, Action.FLAG: flagged}.get(verdict.action, Outcome.WITHHELD),
        scores={GUARD: _risk(verdict)},
        claims=[LabelledClaim(c.start, c.end, c.risk, c.action, row.is_wrong_in(c.start, c.end)) for c in labelled],
        served={risk: row.serves_error(other) for risk, other in others.items() if other.action is not Action.ABSTAIN},
    )


def replayed(checker: Checker, row: Observation, policy: GhostGuard) -> Verdict:
    """The verdict under a policy. One that wants more samples than the row has makes do with those."""
    try:
        return row.replay(replace(checker, policy=policy).check(row.request, row.draft))
    except TooFewSamplesError:
        policy = replace(policy, min_samples=min(policy.min_samples, len(row.samples)), max_samples=len(row.samples))
        return row.replay(replace(checker, policy=policy).check(row.request, row.draft))


def guard_scores(checker: Checker, row: Observation) -> dict[str, Score]:
    """The guard's risk under its own policy, with no samples, and with all of them."""
    exhaustive = GhostGuard.exhaustive(len(row.samples), check_every_turn=checker.policy.check_every_turn)
    policies = {GUARD: checker.policy}
    if row.draft.trace.logprob is not None:
        policies[SINGLE_PASS] = replace(exhaustive, min_samples=0, max_samples=0)
    if row.samples:
        policies[EXHAUSTIVE] = exhaustive
    return {name: _risk(replayed(checker, row, policy)) for name, policy in policies.items()}


def baseline_scores(record: Record, row: Observation, clusters: Sequence[int]) -> dict[str, Score]:
    """The score of each baseline whose signal was recorded. `clusters` are those of the samples."""
    scores = {}
    if clusters:
        scores[DISCRETE] = Score(baselines.discrete_entropy(clusters), len(clusters))
    if energies := baselines.energies_of(row.samples):
        scores[WEIGHTED] = Score(baselines.weighted_entropy(clusters, energies), len(clusters))
    if energies := baselines.energies_of([row.draft]):
        scores[PERPLEXITY] = Score(math.exp(min(energies[0], _LARGEST_EXPONENT)))
    if record.p_true is not None:
        scores["P(True)"] = Score(1 - record.p_true)
    return scores


def _risk(verdict: Verdict) -> Score:
    """A reply with nothing to check is served at any threshold, as one with no risk is."""
    return Score(verdict.risk or 0.0, verdict.usage.samples)
