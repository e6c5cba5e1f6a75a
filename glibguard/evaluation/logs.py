"""Checking a log of answers in bulk, without labels."""

from __future__ import annotations

import ast
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glibguard.errors import GlibGuardError, InputError
from glibguard.evaluation.files import Source
from glibguard.evaluation.recording import NO_ANSWER, is_outage
from glibguard.evaluation.setup import NO_GENERATOR, describe
from glibguard.grading.examples import Example
from glibguard.pipeline import Checker
from glibguard.storage import journal
from glibguard.turn.request import Request
from glibguard.verdict import Verdict
from glibguard.verifier import Verifier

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
    #: The file was begun under an earlier way of scoring, so its first risks differ from those given now.
    mixed: bool = False

    @property
    def rows(self) -> int:
        """All rows in the file."""
        return sum(self.outcomes.values())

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
    path, left = Path(out), iter(examples)
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"Verdicts are written as JSON Lines. Name the output {path.with_suffix('.jsonl').name}.")
    outcomes: Counter[str] = Counter()
    outages = 0

    def check(todo: Iterable[Example]) -> Iterator[journal.Entry]:
        nonlocal outages
        asked, sent = tee(todo)
        for example, result in zip(asked, _verdicts(guard, map(_row, sent)), strict=True):
            entry = _entry(example, result, reveal)
            outcomes[_outcome(entry)] += 1
            outages += is_outage(result)
            yield entry
            if on_progress:
                on_progress(1)

    identity = NO_GENERATOR if isinstance(guard, Verifier) else dict(guard.backend.identity)
    settings: Mapping[str, Any] = describe(guard.checker)
    begun = journal.settings_of(path, FORMAT)
    if mixed := bool(begun) and begun.get("scoring") != settings["scoring"]:
        _require_same_mode(path, str(begun.get("policy")), guard.checker)
        settings = {}
    settings = {**settings, "reveal": reveal or None}
    with journal.writing(path, FORMAT, identity=identity, settings=settings) as file:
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
    return Totals(dict(outcomes), resumed, time.perf_counter() - started, outages, mixed)


def _require_same_mode(path: Path, written: str, checker: Checker) -> None:
    """Compare an earlier version's policy with ours, except for its thresholds, which were on another scale."""
    try:
        keywords = (node for node in ast.walk(ast.parse(written)) if isinstance(node, ast.keyword))
        fields = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in keywords}
    except (SyntaxError, ValueError):
        raise InputError(f"The header of {path} is damaged. Write to a new path.") from None
    for name, found in fields.items():
        value = getattr(checker.policy, name, found)
        if (found is None) != (value is None) if name.endswith("_above") else found != value:
            raise InputError(f"{path} was written with {name}={found!r}, not {value!r}. Use the same, or a new path.")


def _verdicts(guard: GuardedGenerator | Verifier, rows: Iterable[dict[str, Any]]) -> Iterator[Verdict | GlibGuardError]:
    if not isinstance(guard, Verifier):
        yield from guard.check_many(rows, return_errors=True)
        return
    for row in rows:
        try:
            yield guard.check_request(Request.for_row(row))
        except GlibGuardError as error:
            yield error


def _row(example: Example) -> dict[str, Any]:
    """A row with a problem is sent too, and refused for its missing answer. That keeps the two streams in step."""
    return {
        "question": example.messages(),
        "answer": example.answer,
        "context": example.passages,
        "choices": example.choices,
    }


def _entry(example: Example, result: Verdict | GlibGuardError, reveal: bool) -> journal.Entry:
    if isinstance(result, Verdict):
        return {"id": example.id, "error": None, **_for_operator(result, reveal), "input": example.digest}
    unanswered = NO_ANSWER if example.answer is None else None
    return {"id": example.id, "error": example.problem or unanswered or str(result), "input": example.digest}


def _for_operator(verdict: Verdict, reveal: bool) -> dict[str, Any]:
    """A verdict with its true counts, which an end user may not see, and with withheld text only if `reveal`."""
    whole = verdict.to_dict(reveal=True)
    if reveal or not verdict.withholds:
        return whole
    posterior = whole["posterior"] and {name: value for name, value in whole["posterior"].items() if name != "clusters"}
    return verdict.to_dict() | {
        "finish_reason": whole["finish_reason"],
        "usage": whole["usage"],
        "posterior": posterior,
    }


def _outcome(entry: journal.Entry) -> str:
    return str(entry.get("action", "error"))
