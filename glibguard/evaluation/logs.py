"""Checking a log of answers in bulk, without labels."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import tee
from pathlib import Path
from typing import Any

from glibguard.errors import GlibGuardError, InputError
from glibguard.evaluation.files import Source
from glibguard.evaluation.identity import NO_GENERATOR, describe
from glibguard.evaluation.recording import NO_ANSWER, is_outage
from glibguard.grading.examples import Example
from glibguard.guard import GuardedGenerator
from glibguard.storage import journal
from glibguard.turn.request import Request
from glibguard.verdict import Verdict
from glibguard.verifier import Verifier

FORMAT = "glibguard-check"


@dataclass
class Totals:
    """What a file of verdicts holds, and how fast this call added to it."""

    #: Rows by action, with those that have no verdict under "error".
    outcomes: Counter[str] = field(default_factory=Counter)
    #: Rows that an earlier call had finished.
    resumed: int = 0
    seconds: float = 0.0
    #: Rows that the model, its server or the judge failed on, which another call may finish.
    outages: int = 0
    #: The file was begun under an earlier way of scoring, so its first risks differ from those given now.
    mixed: bool = False

    @property
    def rows(self) -> int:
        """All rows in the file."""
        return self.outcomes.total()

    @property
    def rows_per_hour(self) -> float:
        """This call's pace."""
        return 3600 * (self.rows - self.resumed) / self.seconds


def check_log(
    guard: GuardedGenerator | Verifier,
    examples: Iterable[Example],
    out: Source,
    *,
    reveal: bool = False,
    on_progress: Callable[[int], None] | None = None,
) -> Totals:
    """Write a verdict or an error for each example that `out` does not hold yet, in order.

    Rows that failed before are tried again. Memory grows with those alone. `reveal` also writes withheld text.
    """
    path, totals, started = Path(out), Totals(), time.perf_counter()
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"Verdicts are written as JSON Lines. Name the output {path.with_suffix('.jsonl').name}.")

    def keep(example: Example, entry: journal.Entry) -> bool:
        if kept := example.answer is None or not entry.get("error"):
            totals.outcomes[entry.get("action", "error")] += 1
            totals.resumed += 1
        return kept

    def check(todo: Iterable[Example]) -> Iterator[journal.Entry]:
        asked, sent = tee(todo)
        for example, result in zip(asked, _verdicts(guard, sent), strict=True):
            entry = {"id": example.id, **_for_operator(example, result, reveal), "input": example.digest}
            totals.outcomes[entry.get("action", "error")] += 1
            totals.outages += is_outage(result)
            yield entry
            if on_progress:
                on_progress(1)

    identity = NO_GENERATOR if isinstance(guard, Verifier) else dict(guard.backend.identity)
    settings, begun = describe(guard.checker), journal.header_of(path, FORMAT).get("settings")
    # An earlier version's thresholds and parts cannot be compared with today's.
    totals.mixed = isinstance(begun, dict) and begun.get("scoring") != settings["scoring"]
    required = {**({} if totals.mixed else settings), "reveal": reveal or None}
    with journal.writing(path, FORMAT, identity=identity, settings=required) as file:
        file.complete(iter(examples), check, lambda example, entry: example.digest == entry.get("input"), keep)
    totals.seconds = time.perf_counter() - started
    return totals


def _verdicts(guard: GuardedGenerator | Verifier, examples: Iterable[Example]) -> Iterator[Verdict | GlibGuardError]:
    """One for each example. One with a `problem` is sent too, and refused for its missing answer."""
    rows = (
        {"question": e.messages(), "answer": e.answer, "context": e.passages, "choices": e.choices} for e in examples
    )
    if not isinstance(guard, Verifier):
        yield from guard.check_many(rows, return_errors=True)
        return
    for row in rows:
        try:
            yield guard.check_request(Request.for_row(row))
        except GlibGuardError as error:
            yield error


def _for_operator(example: Example, result: Verdict | GlibGuardError, reveal: bool) -> dict[str, Any]:
    """An error, or a verdict with the true counts that an end user may not see. Withheld text needs `reveal`."""
    if not isinstance(result, Verdict):
        return {"error": example.problem or (NO_ANSWER if example.answer is None else str(result))}
    whole = {"error": None, **result.to_dict(reveal=True)}
    if reveal or not result.withholds:
        return whole
    posterior = whole["posterior"] and {name: value for name, value in whole["posterior"].items() if name != "clusters"}
    counts = {"finish_reason": whole["finish_reason"], "usage": whole["usage"], "posterior": posterior}
    return {"error": None, **result.to_dict(), **counts}
