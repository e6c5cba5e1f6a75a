"""A report's tables, which the terminal and the HTML page both show. A line break in a cell starts its small print."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from textwrap import fill

from glibguard.evaluation.comparison import Comparison, methods
from glibguard.evaluation.identity import NO_GENERATOR
from glibguard.evaluation.metrics import Estimate, Share
from glibguard.evaluation.outcomes import Outcomes, Threshold
from glibguard.evaluation.scoring import Outcome, ScoredQuestion
from glibguard.evaluation.summary import Failure, Report

#: What each of the policy's thresholds is called where it is marked.
MARKS = {"flag_above": "flags now", "abstain_above": "withholds now"}

_TARGETS = (0.05, 0.1, 0.2, 0.3)
_FAILURES_SHOWN = 10
_WIDTH = 110


@dataclass(frozen=True)
class ReportTable:
    """A table of text cells. One with no rows shows only its note."""

    title: str
    note: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: In the table of thresholds, the indices of the rows that hold the current ones.
    marked: Collection[int] = ()

    def __str__(self) -> str:
        rows = [[cell.replace("\n", " ") for cell in row] for row in (self.headings, *self.rows) if self.rows]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = (
            "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:], strict=True)]) for row in rows
        )
        return "\n".join([fill(f"{self.title}. {self.note}", _WIDTH, break_on_hyphens=False), *lines, ""])


@dataclass(frozen=True)
class ReportSection:
    """The tables of one set, or of all sets together."""

    title: str
    lead: str
    tables: Sequence[ReportTable]
    #: The questions behind its plots, and what each threshold does to them.
    questions: Sequence[ScoredQuestion]
    thresholds: Sequence[Threshold]
    pooled: bool = False

    def __str__(self) -> str:
        return "\n".join([self.title, "=" * len(self.title), self.lead, "", *map(str, self.tables)])


def sections(report: Report) -> Iterator[ReportSection]:
    """Everything to show, in order."""

    def tables(questions: Sequence[ScoredQuestion], outcomes: Outcomes, compared: Comparison) -> list[ReportTable]:
        own = list(outcome_tables(outcomes, report.current))
        return [*own, comparison_table(compared)] if len(methods(questions)) > 1 else own

    if len(report.sets) > 1:
        questions, pooled = [question for one in report.sets for question in one.questions], report.pooled_outcomes
        lead = f"{len(questions):,} replies. Each counts equally, but methods are compared by their mean over the sets."
        shown = tables(questions, pooled, report.mean)
        yield ReportSection(f"All {len(report.sets)} sets together", lead, shown, questions, pooled.thresholds, True)
    for one in report.sets:
        lead = f"{one.rows:,} rows: {len(one.questions):,} scored, {len(one.failures):,} failed. "
        if one.identity == NO_GENERATOR:
            lead += "The verifier ran alone."
        else:
            recorded = f"a draft and up to {one.samples} samples" if one.samples else "a draft"
            lead += f"{one.identity.get('model')} took {one.seconds_per_row:.2f} s a row to record {recorded}."
        shown = [*_failures(one.failures), *tables(one.questions, one.outcomes, one.comparison)]
        yield ReportSection(one.name, lead, shown, one.questions, one.outcomes.thresholds)


def settings_table(report: Report) -> ReportTable:
    """What was measured."""
    given = {**asdict(report.policy), **report.setup}
    rows = [[name.replace("_", " "), str(value)] for name, value in given.items() if name != "policy"]
    return ReportTable("Settings", f"Scoring took {report.replay_seconds:.1f} s.", ("Setting", "Value"), rows)


def outcome_tables(outcomes: Outcomes, current: Mapping[str, float]) -> Iterator[ReportTable]:
    """What the policy does now, what other thresholds would do, and how well the risk ranks."""
    names = {outcome: str(outcome) for outcome in Outcome} | {Outcome.WITHHELD: "withheld whole"}
    yield ReportTable(
        "What the guard does now",
        "A flagged reply is served with a mark, and a trimmed one without its risky claims. "
        "Brackets hold 95% intervals.",
        ("Outcome", "Of sound replies", "Of wrong replies"),
        [[name, _share(outcomes.sound[one]), _share(outcomes.wrong[one])] for one, name in names.items()],
    )
    marks = [[MARKS[name] for name, risk in current.items() if risk == row.risk] for row in outcomes.thresholds]
    yield ReportTable(
        "Choosing a threshold",
        "Each row is a replay with that --abstain-above. A flagged or trimmed reply counts as served.",
        ("Withhold above", "Wrong among served", "Replies served", "Sound replies withheld"),
        [
            ["\n".join([f"{row.risk:.3g}", *mark]), *map(_share, (row.error, row.coverage, row.loss))]
            for row, mark in zip(outcomes.thresholds, marks, strict=True)
        ],
        marked=[index for index, mark in enumerate(marks) if mark],
    )
    yield ReportTable(
        "For a target",
        "The threshold that serves most while the whole interval of its error is within the target. It was picked on "
        "these same replies; glibguard calibrate --max-error tests one on held-out replies.",
        ("Wrong among served, at most", "Option", "Replies served"),
        [[f"{target:.0%}", *_best_within(target, outcomes.thresholds)] for target in _TARGETS],
    )
    note, rows = 'AUROC is that of the risk. F1 takes any action but "answer" to mean wrong.', []
    if outcomes.claims:
        note += " A claim is wrong if it overlaps a wrong span; wrong replies with no spans are left out."
    for name, found in {"replies": outcomes.replies, "claims": outcomes.claims}.items():
        if found:
            estimates = map(_estimate, (found.auroc, found.f1, found.calibration_error))
            rows.append([name, *estimates, f"{found.wrong:,} of {found.count:,}", f"{found.conversations:,}"])
    headings = ("Among", "AUROC", "F1", "Calibration error", "Wrong", "Conversations")
    yield ReportTable("Finding what is wrong", note, headings, rows)


def comparison_table(comparison: Comparison) -> ReportTable:
    """How well each method ranks the replies."""
    note = f"Wrong answers: {comparison.wrong:,} of {comparison.questions:,}. "
    if comparison.sets > 1:
        note += f"Sets with both right and wrong answers: {comparison.sets}. "
    if comparison.methods:
        note += "Brackets hold 95% intervals. The lead is in AUROC, paired with the better semantic entropy."
    else:
        note += "Ranking needs both right and wrong answers."
    rows = []
    for name, m in comparison.methods.items():
        label = f"{name} ({m.missing} missing)" if m.missing else name
        rows.append([label, _estimate(m.auroc), _estimate(m.lead, "+"), _estimate(m.aupr), f"{m.samples:.1f}"])
    headings = ("Method", "AUROC", "Lead over SE", "AUPR", "Samples")
    return ReportTable("Compared with other methods", note, headings, rows)


def _failures(failures: Sequence[Failure]) -> Iterator[ReportTable]:
    if failures:
        first = {failure.error: failure.id for failure in reversed(failures)}
        common = Counter(failure.error for failure in failures).most_common(_FAILURES_SHOWN)
        rows = [[error, f"{count:,}", first[error]] for error, count in common]
        note = "These are in none of the results. The JSON report lists them all."
        yield ReportTable("Rows that failed", note, ("Cause", "Rows", "First id"), rows)


def _best_within(target: float, thresholds: Sequence[Threshold]) -> tuple[str, str]:
    """The options of the threshold that serves most within an error target, and the share that it serves."""
    safe = [one for one in thresholds if one.error.estimate and one.error.estimate.high <= target]
    if not safe:
        return "no threshold shows it", ""
    best = max(safe, key=lambda one: one.coverage.count)
    options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in best.settings.items())
    return options, _share(best.coverage)


def _estimate(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return "n/a"
    return f"{estimate.value:{sign}.3f}\n({estimate.low:{sign}.2f}, {estimate.high:{sign}.2f})"


def _share(share: Share) -> str:
    if (estimate := share.estimate) is None:
        return "n/a\n0 of 0"
    digits = int(share.total >= 100)
    low, high = (f"{100 * edge:.{digits}f}" for edge in (estimate.low, estimate.high))
    return f"{estimate.value:.{digits}%}\n({low}, {high})\n{share.count:,} of {share.total:,}"
