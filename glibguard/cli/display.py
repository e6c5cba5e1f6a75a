"""Showing verdicts and progress in a terminal."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from glibguard.verdict import Action, Basis, Evidence, Verdict

_COLOURS = {Action.ANSWER: "green", Action.FLAG: "yellow", Action.ABSTAIN: "red"}
_DOUBTS = {Basis.UNSUPPORTED: "unsupported", Basis.CONTRADICTED: "contradicted"}
# Control characters other than the tab and the line feed, and the marks that set the direction of text.
_CONTROLS = (*range(0x09), *range(0x0B, 0x20), *range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_REPLACED = dict.fromkeys(_CONTROLS, "\ufffd")


def printable(text: str) -> str:
    """Text that cannot move the cursor, retitle the window or reorder the line."""
    return text.translate(_REPLACED)


def reply(verdict: Verdict) -> Text:
    """The text to show, with its gaps and doubtful claims marked, and under it the sentences that its claims cite."""
    shown, cited = Text(), dict[Evidence, int]()

    def number(evidence: Evidence) -> str:
        return str(cited.setdefault(evidence, len(cited) + 1))

    for segment in verdict.segments:
        claim = segment.claim
        doubt = _DOUBTS.get(claim.basis, "" if claim.action is Action.ANSWER else "doubtful") if claim else ""
        shown.append(printable(segment.text), "dim italic" if segment.withheld else "black on yellow" if doubt else "")
        sources = ", ".join(map(number, claim.evidence)) if claim else ""
        if claim and claim.nearest:
            sources = f"closest is {number(claim.nearest)}"
        # Words, since a pipe or a screen reader gets no colours.
        if note := ": ".join(filter(None, (doubt, sources))):
            shown.append(f" ({note})", "dim")
    for evidence, label in cited.items():
        shown.append(f"\n  ({label}) {_quoted(evidence)}", "dim")
    if verdict.closest:
        shown.append("\nThe closest passages:" + "".join(f"\n  {_quoted(each)}" for each in verdict.closest), "dim")
    return shown


def _quoted(evidence: Evidence) -> str:
    source = evidence.passage if isinstance(evidence.passage, str) else f"passage {evidence.passage}"
    return printable(" ".join(f"{source}: {evidence.text}".split()))


def summary(verdict: Verdict) -> Text:
    """The action, the risk and the reason, on one line."""
    risk = "" if verdict.risk is None else f"  risk {verdict.risk:.2f}"
    if samples := verdict.public_usage.samples:
        risk += f", {samples} samples"
    if verdict.earlier:
        risk += f", from the fallback {printable(str(verdict.model))}"
    action = (verdict.action.upper(), f"bold {_COLOURS[verdict.action]}")
    return Text.assemble(action, risk, (f"  {verdict.reason}", "dim"))


def energies(verdict: Verdict, *, reveal: bool = False) -> Table | Text:
    """A row for each token, with the riskiest span marked. A verdict that withholds needs `reveal`."""
    if verdict.withholds and not reveal:
        return Text("The energies are left out with what was withheld. --reveal shows both.", "dim")
    trace = verdict.trace
    answer = trace.covering(verdict.spans[0].start, verdict.spans[0].end) if verdict.spans else slice(0, 0)
    table = Table("token", box=None)
    for name in trace.signals:
        table.add_column(name, justify="right")
    table.add_column()
    for i, token in enumerate(trace.tokens):
        inside = answer.start <= i < answer.stop
        numbers = ("-" if math.isnan(value := getattr(trace, name)[i]) else f"{value:.2f}" for name in trace.signals)
        table.add_row(Text(repr(token)), *numbers, "riskiest span" * inside, style="bold" * inside)
    return table


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A progress bar on standard error. Gives the function that advances it."""
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.advance(task, done)
