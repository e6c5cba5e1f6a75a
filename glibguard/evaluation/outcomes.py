"""What a policy did with sound and with wrong replies, and what other thresholds would do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from glibguard.evaluation import metrics
from glibguard.evaluation.comparison import labels
from glibguard.evaluation.metrics import Estimate, Flags, Share
from glibguard.evaluation.scoring import GUARD, Outcome, ScoredQuestion
from glibguard.evaluation.thresholds import alternatives
from glibguard.policy import GhostGuard
from glibguard.verdict import Action


@dataclass(frozen=True)
class Detection:
    """How well the guard finds the wrong ones among replies, or among claims."""

    count: int
    wrong: int
    conversations: int
    auroc: Estimate | None
    #: Of any action but `answer`, as the sign that one is wrong.
    f1: Estimate | None
    calibration_error: Estimate | None


@dataclass(frozen=True)
class Threshold:
    """A replay under the policy that withholds above `risk`. The four plain numbers are turns in every 1,000."""

    risk: float
    right_served: float
    wrong_served: float
    right_withheld: float
    wrong_withheld: float
    #: Wrong replies among those served, served replies among all, and withheld replies among the right ones.
    error: Share
    coverage: Share
    loss: Share
    #: What to change in the guard's policy to get that one.
    settings: Mapping[str, float]


@dataclass(frozen=True)
class Outcomes:
    """The guard's results under its own policy."""

    replies: Detection
    #: `None` without `wrong_spans`.
    claims: Detection | None
    #: The share of sound replies, and of wrong ones, that had each outcome.
    sound: Mapping[Outcome, Share]
    wrong: Mapping[Outcome, Share]
    thresholds: Sequence[Threshold]


def outcomes_of(questions: Sequence[ScoredQuestion], policy: GhostGuard) -> Outcomes:
    """The results of questions that were scored under `policy`."""
    wrong, weights = labels(questions), metrics.resample([question.group for question in questions])
    outcomes = np.array([question.outcome for question in questions])

    def shares(among: Flags) -> dict[Outcome, Share]:
        return {outcome: Share.among(outcomes == outcome, among, weights) for outcome in Outcome}

    def threshold(risk: float, settings: Mapping[str, float]) -> Threshold:
        served = np.array([risk in question.served for question in questions])
        bad = np.array([question.served.get(risk, question.wrong) for question in questions])
        return Threshold(
            risk,
            right_served=1000 * float(np.mean(served & ~bad)),
            wrong_served=1000 * float(np.mean(served & bad)),
            right_withheld=1000 * float(np.mean(~served & ~bad)),
            wrong_withheld=1000 * float(np.mean(~served & bad)),
            error=Share.among(bad, served, weights),
            coverage=Share.among(served, np.ones_like(served), weights),
            loss=Share.among(~served, ~wrong, weights),
            settings=settings,
        )

    claims = [(q.group, claim.risk, claim.action, claim.wrong) for q in questions for claim in q.claims]
    return Outcomes(
        _detection([(q.group, q.scores[GUARD].value, q.action, q.wrong) for q in questions]),
        _detection(claims) if claims else None,
        shares(~wrong),
        shares(wrong),
        [threshold(risk, settings) for risk, settings in alternatives(policy).items()],
    )


def _detection(rows: Sequence[tuple[str, float, Action, bool]]) -> Detection:
    """From the group, risk, action and label of each reply or claim."""
    groups, risks, actions, wrong = map(np.array, zip(*rows, strict=True))
    weights = metrics.resample(groups.tolist())
    return Detection(
        len(rows),
        int(wrong.sum()),
        len(set(groups)),
        Estimate.of(metrics.auroc(risks, wrong, weights)),
        Estimate.of(metrics.f1(actions != Action.ANSWER, wrong, weights)),
        Estimate.of(metrics.calibration_error(risks, wrong, weights)),
    )
