"""Showing verdicts and progress in a terminal."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from glibguard.verdict import Action, Verdict

_COLOURS = {Action.ANSWER: "green", Action.FLAG: "yellow", Action.ABSTAIN: "red"}
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Text that cannot move the cursor, retitle the window or reorder the line."""
    return _CONTROLS.sub("\ufffd", text)


def reply(verdict: Verdict) -> Text:
    """The text to show, with its answer underlined and its doubtful spans highlighted."""
    shown = Text()
    for text, span in verdict.segments():
        style = "" if span is None else "black on yellow" if span.doubtful else "" if span.aside else "underline"
        shown.append(printable(text), style)
    return shown


def summary(verdict: Verdict) -> Text:
    """The action, the risk and the reason, on one line."""
    risk = "" if verdict.risk is None else f"  risk {verdict.risk:.2f}, {verdict.usage.samples} samples"
    action = (verdict.action.upper(), f"bold {_COLOURS[verdict.action]}")
    return Text.assemble(action, risk, (f"  {verdict.reason}", "dim"))


def energies(verdict: Verdict, *, reveal: bool = False) -> Table:
    """A row for each token, with the answer span marked. A withheld draft's tokens are masked unless `reveal`."""
    trace, hidden = verdict.trace, verdict.action is Action.ABSTAIN and not reveal
    answer = trace.covering(verdict.spans[0].start, verdict.spans[0].end) if verdict.spans else slice(0, 0)
    table = Table("token", box=None)
    for name in trace.signals:
        table.add_column(name, justify="right")
    table.add_column()
    for i, token in enumerate(trace.tokens):
        inside = answer.start <= i < answer.stop
        numbers = ("-" if math.isnan(value := getattr(trace, name)[i]) else f"{value:.2f}" for name in trace.signals)
        label = Text("(withheld)" if hidden else repr(token))
        table.add_row(label, *numbers, "answer span" * inside, style="bold" * inside)
    return table


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A progress bar on standard error. Gives the function that advances it."""
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.advance(task, done)
