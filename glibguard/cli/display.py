"""Showing verdicts and progress in a terminal."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from glibguard.verdict import Action, Evidence, Verdict

_COLOURS = {Action.ANSWER: "green", Action.FLAG: "yellow", Action.ABSTAIN: "red"}
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Text that cannot move the cursor, retitle the window or reorder the line."""
    return _CONTROLS.sub("\ufffd", text)


def reply(verdict: Verdict) -> Text:
    """The text to show, with doubtful claims highlighted, and after it the sentences that its claims rest on."""
    shown, cited = Text(), dict[Evidence, int]()
    for segment in verdict.segments:
        claim = segment.claim
        doubtful = claim is not None and claim.action is not Action.ANSWER
        shown.append(printable(segment.text), "reverse" if segment.withheld else "black on yellow" if doubtful else "")
        for evidence in claim.evidence if claim else ():
            shown.append(f" ({cited.setdefault(evidence, len(cited) + 1)})", "dim")
    for evidence, number in cited.items():
        quoted = " ".join(f"passage {evidence.passage}: {evidence.text}".split())
        shown.append(f"\n({number}) {printable(quoted)}", "dim")
    return shown


def summary(verdict: Verdict) -> Text:
    """The action, the risk and the reason, on one line."""
    risk = "" if verdict.risk is None else f"  risk {verdict.risk:.2f}, {verdict.public_usage.samples} samples"
    action = (verdict.action.upper(), f"bold {_COLOURS[verdict.action]}")
    return Text.assemble(action, risk, (f"  {verdict.reason}", "dim"))


def energies(verdict: Verdict, *, reveal: bool = False) -> Table:
    """A row for each token, with the riskiest span marked. A withheld draft's tokens are masked unless `reveal`."""
    trace, hidden = verdict.trace, verdict.withholds and not reveal
    answer = trace.covering(verdict.spans[0].start, verdict.spans[0].end) if verdict.spans else slice(0, 0)
    table = Table("token", box=None)
    for name in trace.signals:
        table.add_column(name, justify="right")
    table.add_column()
    for i, token in enumerate(trace.tokens):
        inside = answer.start <= i < answer.stop
        numbers = ("-" if math.isnan(value := getattr(trace, name)[i]) else f"{value:.2f}" for name in trace.signals)
        label = Text("(withheld)" if hidden else repr(token))
        table.add_row(label, *numbers, "riskiest span" * inside, style="bold" * inside)
    return table


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A progress bar on standard error. Gives the function that advances it."""
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.advance(task, done)
