"""What a policy did with sound and with wrong replies, and what other thresholds would do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from glibguard.evaluation import metrics
from glibguard.evaluation.metrics import Estimate, Flags, Share, Values
from glibguard.evaluation.scoring import GUARD, LabelledClaim, Outcome, Question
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


def outcomes_of(questions: Sequence[Question], policy: GhostGuard) -> Outcomes:
    """The results of questions that were scored under `policy`."""
    groups = [question.group for question in questions]
    risks, wrong = np.array([q.scores[GUARD].value for q in questions]), np.array([q.wrong for q in questions])
    done, weights = np.array([question.outcome for question in questions]), metrics.resample(groups)

    def shares(among: Flags) -> dict[Outcome, Share]:
        return {outcome: Share.among(done == outcome, among, weights) for outcome in Outcome}

    return Outcomes(
        _detection(risks, done != Outcome.ANSWERED, wrong, groups),
        _claims([(question.group, claim) for question in questions for claim in question.claims]),
        shares(~wrong),
        shares(wrong),
        [_threshold(risk, settings, questions, weights) for risk, settings in alternatives(policy).items()],
    )


def _claims(grouped: Sequence[tuple[str, LabelledClaim]]) -> Detection | None:
    if not grouped:
        return None
    columns = zip(*((claim.risk, claim.action is not Action.ANSWER, claim.wrong) for _, claim in grouped), strict=True)
    risks, doubted, wrong = map(np.array, columns)
    return _detection(risks, doubted, wrong, [group for group, _ in grouped])


def _detection(risks: Values, doubted: Flags, wrong: Flags, groups: Sequence[str]) -> Detection:
    weights = metrics.resample(groups)
    return Detection(
        len(risks),
        int(wrong.sum()),
        len(set(groups)),
        Estimate.of(metrics.auroc(risks, wrong, weights)),
        Estimate.of(metrics.f1(doubted, wrong, weights)),
        Estimate.of(metrics.calibration_error(risks, wrong, weights)),
    )


def _threshold(risk: float, settings: Mapping[str, float], questions: Sequence[Question], weights: Values) -> Threshold:
    served, wrong = np.array([(q.replays[risk].served, q.replays[risk].wrong) for q in questions]).T
    a, b, c, d = (1000 * float(np.mean(side & label)) for side in (served, ~served) for label in (~wrong, wrong))
    return Threshold(
        risk,
        *(a, b, c, d),
        error=Share.among(wrong, served, weights),
        coverage=Share.among(served, np.ones_like(served), weights),
        loss=Share.among(~served, np.array([not q.wrong for q in questions]), weights),
        settings=settings,
    )
