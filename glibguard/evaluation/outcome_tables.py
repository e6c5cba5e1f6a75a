"""The tables that lead to a threshold, as plain text cells. A line break in a cell sets off its small print."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from glibguard.evaluation.metrics import Estimate, Share
from glibguard.evaluation.outcomes import Detection, Outcomes, Threshold
from glibguard.evaluation.scoring import Outcome

#: What each of the policy's thresholds is called where it is marked.
MARKS = {"flag_above": "flags now", "abstain_above": "withholds now"}

_TARGETS = (0.05, 0.1, 0.2, 0.3)
_OUTCOMES = {Outcome.WITHHELD: "withheld whole"}


@dataclass(frozen=True)
class Table:
    """A table. One with no rows shows only its note."""

    title: str
    note: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: It is for look-up: the terminal leaves it out, and the page folds it.
    detail: bool = False
    #: The indices of the rows that hold the current settings.
    marked: Collection[int] = ()
    #: Its rows are thresholds, which the page plots beside it.
    plotted: bool = False


def outcome_tables(outcomes: Outcomes, current: Mapping[str, float]) -> Iterator[Table]:
    """What the policy does now, what other thresholds would do, and how well the risk ranks."""
    yield Table(
        "What the guard does now",
        "A flagged reply is served with a mark, and a trimmed one without its risky claims. "
        "Brackets hold 95% intervals.",
        ("Outcome", "Of sound replies", "Of wrong replies"),
        [[_OUTCOMES.get(one, one), _share(outcomes.sound[one]), _share(outcomes.wrong[one])] for one in Outcome],
    )
    yield _thresholds(outcomes.thresholds, current)
    yield _targets(outcomes.thresholds)
    found = {"replies": outcomes.replies, "claims": outcomes.claims}
    yield Table(
        "Finding what is wrong",
        'AUROC is that of the risk. F1 takes any action but "answer" to mean wrong.'
        + " A claim is wrong if it overlaps a wrong span; wrong replies with no spans are left out."
        * bool(outcomes.claims),
        ("Among", "AUROC", "F1", "Calibration error", "Wrong", "Conversations"),
        [_detection(name, detection) for name, detection in found.items() if detection],
    )
    yield Table(
        "Per 1,000 turns",
        "What each threshold would do to every 1,000 turns like these.",
        ("Withhold above", "Right served", "Wrong served", "Right withheld", "Wrong withheld"),
        [
            [
                f"{t.risk:.3g}",
                *(f"{n:,.0f}" for n in (t.right_served, t.wrong_served, t.right_withheld, t.wrong_withheld)),
            ]
            for t in outcomes.thresholds
        ],
        detail=True,
    )


def estimate_cell(estimate: Estimate | None, sign: str = "") -> str:
    """A value, and its interval."""
    if estimate is None:
        return "n/a"
    return f"{estimate.value:{sign}.3f}\n({estimate.low:{sign}.2f}, {estimate.high:{sign}.2f})"


def _share(share: Share) -> str:
    if (estimate := share.estimate) is None:
        return "n/a\n0 of 0"
    digits = int(share.total >= 100)
    low, high = (f"{100 * edge:.{digits}f}" for edge in (estimate.low, estimate.high))
    return f"{estimate.value:.{digits}%}\n({low}, {high})\n{share.count:,} of {share.total:,}"


def _detection(name: str, found: Detection) -> list[str]:
    estimates = map(estimate_cell, (found.auroc, found.f1, found.calibration_error))
    return [name, *estimates, f"{found.wrong:,} of {found.count:,}", f"{found.conversations:,}"]


def _thresholds(thresholds: Sequence[Threshold], current: Mapping[str, float]) -> Table:
    marks = [[MARKS[name] for name, risk in current.items() if risk == row.risk] for row in thresholds]
    return Table(
        "Choosing a threshold",
        "Each row is a replay with that --abstain-above. A flagged or trimmed reply counts as served.",
        ("Withhold above", "Wrong among served", "Replies served", "Sound replies withheld"),
        [
            ["\n".join([f"{row.risk:.3g}", *names]), *map(_share, (row.error, row.coverage, row.loss))]
            for row, names in zip(thresholds, marks, strict=True)
        ],
        marked=[index for index, names in enumerate(marks) if names],
        plotted=True,
    )


def _targets(thresholds: Sequence[Threshold]) -> Table:
    def row(target: float) -> list[str]:
        safe = [one for one in thresholds if one.error.estimate and one.error.estimate.high <= target]
        if not safe:
            return [f"{target:.0%}", "no threshold shows it", ""]
        best = max(safe, key=lambda one: one.coverage.count)
        options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in best.settings.items())
        return [f"{target:.0%}", options, _share(best.coverage)]

    return Table(
        "For a target",
        "The threshold that serves most while the whole interval of its error is within the target. It was picked on "
        "these same replies; glibguard calibrate --max-error tests one on held-out replies.",
        ("Wrong among served, at most", "Option", "Replies served"),
        list(map(row, _TARGETS)),
    )
