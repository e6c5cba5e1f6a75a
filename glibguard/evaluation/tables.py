"""A report's tables as plain text cells, which the terminal and the HTML page both show."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass

from glibguard.evaluation.baselines import ENERGIES
from glibguard.evaluation.metrics import Estimate
from glibguard.evaluation.summary import Calibrations, Comparison, Method, Report, SetReport

_FAILURES_SHOWN = 10
_METHOD_HEADINGS = ("Method", "AUROC", "Lead over SE", "AUPR", "Samples")
_POOLED = tuple(f"{name} energy, " for name in ENERGIES)


@dataclass(frozen=True)
class Table:
    """A table. One with no rows shows only its note."""

    title: str
    note: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    #: It is for look-up: the terminal leaves it out, and the page folds it.
    detail: bool = False


@dataclass(frozen=True)
class Section:
    """The tables of one set, or of all sets together."""

    title: str
    lead: str
    tables: Sequence[Table]
    source: SetReport | None = None


def sections(report: Report) -> Iterator[Section]:
    """Everything to show, in order."""
    if len(report.sets) > 1:
        tables = [
            *_comparisons(report.mean, report.mean_agreeing),
            _calibration(report.pooled_calibration, "Calibration, pooled"),
        ]
        yield Section(f"Mean over {report.mean.sets} sets", "Each set counts equally.", tables)
    for result in report.sets:
        actions = ", ".join(f"{action} {count:,}" for action, count in sorted(result.actions.items()))
        lead = (
            f"{result.identity.get('model')}. {result.rows:,} rows: {len(result.questions):,} scored, "
            f"{len(result.failures):,} failed. The guard's actions: {actions}. "
            f"Recording a draft and {result.settings.samples} samples took {result.seconds_per_row:.2f} s a row."
        )
        first, *others = _comparisons(result.comparison, result.agreeing)
        tables = [*_failures(result), first, _thresholds(result), _calibration(result.calibration, "Calibration")]
        yield Section(result.name, lead, [*tables, *others, *_sweep(result)], result)


def to_text(section: Section) -> str:
    """A section in aligned columns, without its look-up tables."""
    lines = [section.title, "=" * len(section.title), section.lead, ""]
    for table in (table for table in section.tables if not table.detail):
        rows = [table.headings, *table.rows] if table.rows else []
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines.append(f"{table.title}. {table.note}")
        lines += ["  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
        lines.append("")
    return "\n".join(lines)


def _estimate(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return "n/a"
    return f"{estimate.value:{sign}.3f} ({estimate.low:{sign}.2f}, {estimate.high:{sign}.2f})"


def _method(name: str, method: Method) -> list[str]:
    label = f"{name} ({method.missing} missing)" if method.missing else name
    return [
        label,
        _estimate(method.auroc),
        _estimate(method.lead, "+"),
        _estimate(method.aupr),
        f"{method.samples:.1f}",
    ]


def _comparisons(everything: Comparison, agreeing: Comparison) -> Iterator[Table]:
    def table(title: str, comparison: Comparison, *, pooled: bool = False) -> Table:
        rows = [_method(name, m) for name, m in comparison.methods.items() if name.startswith(_POOLED) == pooled]
        note = f"Wrong answers: {comparison.wrong:,} of {comparison.questions:,}. "
        if comparison.sets > 1 or comparison.sets != everything.sets > 1:
            note += f"Sets with both right and wrong answers: {comparison.sets}. "
        note += (
            "Brackets hold 95% intervals. The lead is in AUROC, paired with the better semantic entropy."
            if comparison.methods
            else "Ranking needs both right and wrong answers."
        )
        return Table(title, note, _METHOD_HEADINGS, rows, detail=pooled)

    yield table("Finding wrong answers", everything)
    yield table("Where all samples agree", agreeing)
    yield table("Token energies under each pooling", everything, pooled=True)


def _calibration(calibration: Calibrations, title: str) -> Table:
    stopped = {f"guard, stopped at {n} sample{'s' * (n != 1)}": result for n, result in calibration.by_samples.items()}
    rows = [
        [name, f"{r.questions:,}", f"{r.mean_risk:.3f}", f"{r.wrong_share:.3f}", _estimate(r.error)]
        for name, r in {**calibration.by_mode, **stopped}.items()
    ]
    note = "The gap between risk and the share of wrong answers, over ten bins. Small groups overstate it."
    return Table(title, note, ("Risks of", "Questions", "Mean risk", "Wrong", "Calibration error"), rows)


def _thresholds(result: SetReport) -> Table:
    rows = [
        [
            f"{row.risk:.1f}",
            *(f"{count:,.0f}" for count in astuple(row)[1:]),
            f"{row.wrong_served / served:.1%}" if (served := row.right_served + row.wrong_served) else "n/a",
        ]
        for row in result.thresholds
    ]
    headings = ("Withhold above", "Right served", "Wrong served", "Right withheld", "Wrong withheld", "Error served")
    note = "What each threshold on the guard's risk would do to every 1,000 turns like these."
    return Table("Per 1,000 turns", note, headings, rows)


def _sweep(result: SetReport) -> Iterator[Table]:
    if result.sweep:
        rows = [
            [f"{t:g}", *("n/a" if v is None else f"{v:.3f}" for v in row.values())] for t, row in result.sweep.items()
        ]
        headings = ("T", *(f"S_max {s_max:g}" for s_max in next(iter(result.sweep.values()))))
        note = f"The AUROC of H_GLIB as published, with tau fitted at {result.tau:.3f}."
        yield Table("GLIB-SE's sensitivity to S_max and T", note, headings, rows, detail=True)


def _failures(result: SetReport) -> Iterator[Table]:
    if result.failures:
        first = {failure.error: failure.id for failure in reversed(result.failures)}
        common = Counter(failure.error for failure in result.failures).most_common(_FAILURES_SHOWN)
        rows = [[error, f"{count:,}", first[error]] for error, count in common]
        note = "These are in none of the figures. The JSON report lists them all."
        yield Table("Rows that failed", note, ("Cause", "Rows", "First id"), rows)
