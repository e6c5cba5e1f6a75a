"""Runs per-request programs against a back end, batching their drafts and their rounds of samples."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, cast

from glibguard.backends.base import Backend, Written, cancellation
from glibguard.errors import BackendError, GlibGuardError
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sampling import Program, Sampling


@dataclass
class Task[T]:
    """A request, what to do with its draft, and in the end its outcome."""

    request: Request
    program: Callable[[Generation], Program[T]]
    #: Called once, as soon as there is an outcome.
    on_done: Callable[[T | GlibGuardError], None] | None = None
    outcome: T | GlibGuardError | None = None

    def finish(self, outcome: T | GlibGuardError) -> None:
        """Settle the task."""
        self.outcome = outcome
        if self.on_done:
            self.on_done(outcome)

    def still_wanted(self) -> bool:
        """Whether it needs more work. A task that was cancelled is settled."""
        if self.outcome is None and self.request.cancelled.is_set():
            self.finish(cancellation())
        return self.outcome is None


#: Gives at most so many tasks that are waiting to run.
More = Callable[[int], Sequence[Task[Any]]]


def draft_only(draft: Generation) -> Program[Generation]:
    """The program that wants no samples."""
    yield from ()
    return draft


def batches[T](items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Consecutive lists of at most `size` items, read lazily."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def run_each[R, T](backend: Backend, rows: Sequence[R], start: Callable[[R], Task[T]]) -> list[T | GlibGuardError]:
    """Each row's outcome, in order. A row that `start` refuses has that error as its outcome."""
    started: list[Task[T] | GlibGuardError] = []
    for row in rows:
        try:
            started.append(start(row))
        except GlibGuardError as error:
            started.append(error)
    groups = list(batches((task for task in started if isinstance(task, Task)), backend.batch_size))
    if backend.concurrency == 1 or len(groups) == 1:
        # In the caller's own thread, where Ctrl-C reaches it.
        for group in groups:
            run(backend, group)
    else:
        with ThreadPoolExecutor(backend.concurrency) as workers:
            list(workers.map(partial(run, backend), groups))
    return [cast(T, task.outcome) if isinstance(task, Task) else task for task in started]


def run(backend: Backend, tasks: Sequence[Task[Any]], more: More | None = None) -> None:
    """Give every task an outcome, and also those that `more` gives, if the back end batches continuously.

    If a session fails, for memory or for one bad row, its unfinished tasks are halved and tried again. Nothing joins
    those, so that the halving comes to an end.
    """
    runner = ProgramRunner(tasks)
    failure = _run_session(backend, runner, more)
    if failure is None:
        return
    left = [task for task in runner.unfinished.values() if task.still_wanted()]
    if runner.taken == 1 and left:
        left.pop().finish(failure)
    # Its traceback holds the failed batch's tensors.
    del failure, runner
    for half in batches(left, (len(left) + 1) // 2):
        run(backend, half)


def _run_session(backend: Backend, runner: ProgramRunner, more: More | None) -> GlibGuardError | None:
    arrivals = (lambda: runner.take(more(backend.batch_size - len(runner.unfinished)))) if more else None
    try:
        backend.open([task.request for task in runner.unfinished.values()]).run(runner, arrivals)
    except GlibGuardError as error:
        # The frames of its traceback may hold a draft.
        return error.with_traceback(None)
    except Exception as error:
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in ("out of memory", "allocate memory")):
            return BackendError("Memory ran out on one request. Shorten it, lower max_samples or use a smaller model.")
        if runner.has_draft:
            # From here on an error's own message could quote a draft.
            return BackendError(f"Sampling failed with {type(error).__name__}, so the draft could not be checked.")
        failure = BackendError(f"The model failed with {type(error).__name__}: {error}")
        failure.__cause__ = error
        return failure
    return None


class ProgramRunner:
    """An `OnWritten` that takes a session's tasks from their drafts to their outcomes."""

    def __init__(self, tasks: Sequence[Task[Any]]) -> None:
        #: By their places. A session may never end, so nothing is kept of the others.
        self.unfinished: dict[int, Task[Any]] = {}
        self.taken = 0
        self._programs: dict[int, Program[Any]] = {}
        self.has_draft = False
        self.take(tasks)

    def take(self, tasks: Sequence[Task[Any]]) -> list[Request]:
        """Give these tasks the next places. Returns their requests."""
        self.unfinished.update(enumerate(tasks, self.taken))
        self.taken += len(tasks)
        return [task.request for task in tasks]

    def __call__(self, i: int, written: Written) -> Sampling | None:
        wanted = self._advance(i, written)
        if wanted is None:
            self.unfinished.pop(i, None)
            self._programs.pop(i, None)
        return wanted

    def _advance(self, i: int, written: Written) -> Sampling | None:
        task = self.unfinished.get(i)
        if task is None or not task.still_wanted():
            return None
        try:
            if isinstance(written, GlibGuardError):
                raise written
            if not isinstance(written, Generation):
                return self._programs[i].send(written)
            self.has_draft = True
            self._programs[i] = task.program(written)
            return next(self._programs[i])
        except StopIteration as stop:
            task.finish(stop.value)
        except GlibGuardError as error:
            # Its traceback would hold the session's cache for as long as the outcome is kept.
            task.finish(error.with_traceback(None))
        return None
