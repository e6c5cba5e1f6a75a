"""A report's tables as plain text cells, which the terminal and the HTML page both show."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from textwrap import fill

from glibguard.evaluation.baselines import ENERGIES
from glibguard.evaluation.outcome_tables import Table, estimate_cell, outcome_tables
from glibguard.evaluation.outcomes import Outcomes
from glibguard.evaluation.scoring import Question
from glibguard.evaluation.setup import NO_GENERATOR
from glibguard.evaluation.summary import Calibrations, Comparison, Method, Report, SetReport, methods

_FAILURES_SHOWN = 10
_WIDTH = 110
_OPTIONS = {
    **{
        name: f"--{name.replace('_', '-')}"
        for name in (
            *("sample_above", "flag_above", "abstain_above", "max_samples", "abstention_message", "check_every_turn"),
            *("require_support", "abstain_on_asides", "verifier", "calibration"),
        )
    },
    "judge": "--nli",
    "baselines' NLI": "--baseline-nli",
    "other locator": "--llm-locator",
}
_METHOD_HEADINGS = ("Method", "AUROC", "Lead over SE", "AUPR", "Samples")
_POOLED = tuple(f"{name} energy, " for name in ENERGIES)


@dataclass(frozen=True)
class Section:
    """The tables of one set, or of all sets together."""

    title: str
    lead: str
    tables: Sequence[Table]
    #: The questions behind its plots, and what its thresholds do to them.
    questions: Sequence[Question]
    outcomes: Outcomes
    source: SetReport | None = None


def sections(report: Report) -> Iterator[Section]:
    """Everything to show, in order."""
    if len(report.sets) > 1:
        questions = [question for result in report.sets for question in result.questions]
        lead = (
            f"{len(questions):,} replies. Each reply counts equally, except in the comparison of methods, "
            "which is the mean of the sets' results."
        )
        tables = [*outcome_tables(report.pooled_outcomes, report.current)]
        if len(methods(questions)) > 1:
            tables += [*_comparisons(report.mean, report.mean_agreeing), _calibration(report.pooled_calibration)]
        yield Section(f"All {len(report.sets)} sets together", lead, tables, questions, report.pooled_outcomes)
    for result in report.sets:
        lead = f"{result.rows:,} rows: {len(result.questions):,} scored, {len(result.failures):,} failed. "
        if result.identity == NO_GENERATOR:
            lead += "The verifier ran alone."
        else:
            recorded = f"a draft and up to {result.samples} samples" if result.samples else "a draft"
            lead += f"{result.identity.get('model')} took {result.seconds_per_row:.2f} s a row to record {recorded}."
        tables = [*_failures(result), *outcome_tables(result.outcomes, report.current)]
        if len(methods(result.questions)) > 1:
            tables += [*_comparisons(result.comparison, result.agreeing), _calibration(result.calibration)]
        yield Section(result.name, lead, [*tables, *_sweep(result)], result.questions, result.outcomes, result)


def settings(report: Report) -> Table:
    """What was measured, with the option that changes each part."""
    given = {**asdict(report.policy), **report.setup}
    rows = [
        [name.replace("_", " "), _setting(value), _OPTIONS.get(name, "")]
        for name, value in given.items()
        if name != "policy"
    ]
    return Table("Settings", f"Scoring took {report.replay_seconds:.1f} s.", ("Setting", "Value", "Option"), rows)


def _setting(value: object) -> str:
    return "none" if value is None else "on" if value is True else "off" if value is False else str(value)


def to_text(section: Section) -> str:
    """A section in aligned columns, without its look-up tables."""
    lines = [section.title, "=" * len(section.title), section.lead, ""]
    for table in (table for table in section.tables if not table.detail):
        rows = [[cell.replace("\n", " ") for cell in row] for row in (table.headings, *table.rows) if table.rows]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines.append(fill(f"{table.title}. {table.note}", _WIDTH, break_on_hyphens=False))
        lines += ["  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]
        lines.append("")
    return "\n".join(lines)


def _method(name: str, method: Method) -> list[str]:
    label = f"{name} ({method.missing} missing)" if method.missing else name
    return [
        label,
        estimate_cell(method.auroc),
        estimate_cell(method.lead, "+"),
        estimate_cell(method.aupr),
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

    yield table("Compared with other methods", everything)
    if agreeing.questions:
        yield table("Where all samples agree", agreeing)
    yield table("Token energies under each pooling", everything, pooled=True)


def _calibration(calibration: Calibrations) -> Table:
    stopped = {f"guard, stopped at {n} sample{'s' * (n != 1)}": result for n, result in calibration.by_samples.items()}
    rows = [
        [name, f"{r.questions:,}", f"{r.mean_risk:.3f}", f"{r.wrong_share:.3f}", estimate_cell(r.error)]
        for name, r in {**calibration.by_mode, **stopped}.items()
    ]
    note = "The gap between risk and the share of wrong answers, over ten bins. Small groups overstate it."
    return Table("Calibration", note, ("Risks of", "Questions", "Mean risk", "Wrong", "Calibration error"), rows)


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
