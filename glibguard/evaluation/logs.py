"""Checking a log of answers in bulk, without labels."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glibguard.errors import GlibGuardError, InputError
from glibguard.evaluation import journal
from glibguard.evaluation.files import Source
from glibguard.evaluation.recording import is_outage
from glibguard.evaluation.setup import describe
from glibguard.grading.examples import Example
from glibguard.verdict import Verdict

if TYPE_CHECKING:
    from glibguard.guard import GuardedGenerator

FORMAT = "glibguard-check"


@dataclass(frozen=True)
class Totals:
    """What a file of verdicts holds, and how fast this call added to it."""

    #: Rows by action, with those that have no verdict under "error".
    outcomes: dict[str, int]
    #: Rows that an earlier call had finished.
    resumed: int
    seconds: float
    #: Rows that the model, its server or the judge failed on, which another call may finish.
    outages: int = 0

    @property
    def rows(self) -> int:
        """All rows in the file."""
        return sum(self.outcomes.values())

    @property
    def rows_per_hour(self) -> float:
        """This call's pace."""
        return 3600 * (self.rows - self.resumed) / self.seconds


def check_log(
    guard: GuardedGenerator,
    examples: Iterable[Example],
    out: Source,
    *,
    on_progress: Callable[[int], None] | None = None,
) -> Totals:
    """Write a verdict or an error for each example that `out` does not hold yet, in order.

    Rows that failed before are tried again. Memory grows with those alone.
    """
    path, left = Path(out), iter(examples)
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"Verdicts are written as JSON Lines. Name the output {path.with_suffix('.jsonl').name}.")
    outcomes: Counter[str] = Counter()
    outages = 0

    def check(todo: Iterable[Example]) -> Iterator[journal.Entry]:
        nonlocal outages
        asked, sent = tee(todo)
        for example, result in zip(asked, guard.check_many(map(_row, sent), return_errors=True), strict=True):
            entry = _entry(example, result)
            outcomes[_outcome(entry)] += 1
            outages += is_outage(result)
            yield entry
            if on_progress:
                on_progress(1)

    with journal.writing(path, FORMAT, identity=dict(guard.backend.identity), settings=describe(guard.checker)) as file:
        failed: dict[int, Example] = {}
        for index, (example, entry) in enumerate(file.resume(left, lambda row, old: row.digest == old.get("input"))):
            if entry.get("error") and example.answer is not None:
                failed[index] = example
            else:
                outcomes[_outcome(entry)] += 1
        resumed, started = outcomes.total(), time.perf_counter()
        for entry in check(left):
            file.append([entry])
        file.mend(zip(failed, check(failed.values()), strict=True))
    return Totals(dict(outcomes), resumed, time.perf_counter() - started, outages)


def _row(example: Example) -> dict[str, Any]:
    """A row with a problem is sent too, and refused for its missing answer. That keeps the two streams in step."""
    return {
        "question": example.messages(),
        "answer": example.answer,
        "context": example.passages,
        "choices": example.choices,
    }


def _entry(example: Example, result: Verdict | GlibGuardError) -> journal.Entry:
    if isinstance(result, Verdict):
        return {"id": example.id, "error": None, **result.to_dict(), "input": example.digest}
    unanswered = "There is no answer to check. Fill in `answer`." if example.answer is None else None
    return {"id": example.id, "error": example.problem or unanswered or str(result), "input": example.digest}


def _outcome(entry: journal.Entry) -> str:
    return str(entry.get("action", "error"))
