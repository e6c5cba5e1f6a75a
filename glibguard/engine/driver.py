"""Runs per-request programs against a back end, batching their drafts and their waves of samples."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Generic, Protocol, TypeVar, cast

from glibguard.conversation import Turn
from glibguard.engine.backend import Backend, Written
from glibguard.engine.request import Request
from glibguard.engine.sampling import Sampling, Wave
from glibguard.errors import BackendError, GlibGuardError, InputError, RequestCancelledError
from glibguard.generation import Generation
from glibguard.verdict import Verdict

R = TypeVar("R")
T = TypeVar("T")

#: Asks for samples or polls, is handed each answer, and returns its result.
Program = Generator[Sampling, Sequence[Generation], T]


class Inspector(Protocol):
    """What takes drafts to verdicts, for a back end that writes its drafts in its own way."""

    @property
    def may_sample(self) -> bool:
        """Whether a draft might need samples."""

    def needs_check(self, turn: Turn) -> bool:
        """Whether the turn asks for facts."""

    def check(self, request: Request, draft: Generation, needed: bool | None = None) -> Program[Verdict]:
        """The program for one draft. `needed` is the result of `needs_check`, if that is known."""


@dataclass
class Task(Generic[T]):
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
            self.finish(RequestCancelledError("The request was cancelled before it had a verdict."))
        return self.outcome is None


def draft_only(draft: Generation) -> Program[Generation]:
    """The program that wants no samples."""
    yield from ()
    return draft


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Consecutive lists of at most `size` items, read lazily."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def run_each(backend: Backend, rows: Sequence[R], start: Callable[[R], Task[T]]) -> list[T | GlibGuardError]:
    """Each row's outcome, in order. A row that `start` refuses has that error as its outcome."""
    started: list[Task[T] | GlibGuardError] = []
    for row in rows:
        try:
            started.append(start(row))
        except GlibGuardError as error:
            started.append(error)
    groups = batches((task for task in started if isinstance(task, Task)), backend.batch_size)
    if backend.concurrency == 1:
        for group in groups:
            run(backend, group)
    else:
        with ThreadPoolExecutor(backend.concurrency) as workers:
            list(workers.map(partial(run, backend), groups))
    return [cast(T, task.outcome) if isinstance(task, Task) else task for task in started]


def run(backend: Backend, tasks: Sequence[Task[Any]]) -> None:
    """Give every task an outcome. A batch that fails, for memory or for one bad row, is halved and tried again."""
    failure = _attempt(backend, tasks)
    if failure is None:
        return
    left = [task for task in tasks if task.still_wanted()]
    if len(tasks) == 1 and left:
        left.pop().finish(failure)
    # Its traceback holds the failed batch's tensors.
    del failure
    for half in batches(left, (len(left) + 1) // 2):
        run(backend, half)


def _attempt(backend: Backend, tasks: Sequence[Task[Any]]) -> GlibGuardError | None:
    on_written = ProgramRunner(tasks)
    try:
        backend.open([task.request for task in tasks]).run(on_written)
    except GlibGuardError as error:
        return error
    except Exception as error:
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in ("out of memory", "allocate memory")):
            return BackendError("Memory ran out on one request. Shorten it, lower max_samples or use a smaller model.")
        if on_written.has_draft:
            # From here on an error's own message could quote a draft.
            return BackendError(f"Sampling failed with {type(error).__name__}, so the draft could not be checked.")
        failure = BackendError(f"The model failed with {type(error).__name__}: {error}")
        failure.__cause__ = error
        return failure
    return None


class ProgramRunner:
    """An `OnWritten` that takes a session's tasks from their drafts to their outcomes."""

    def __init__(self, tasks: Sequence[Task[Any]]) -> None:
        self._tasks = tasks
        self._programs: dict[int, Program[Any]] = {}
        self.has_draft = False

    def __call__(self, i: int, written: Written) -> Sampling | None:
        task = self._tasks[i]
        if not task.still_wanted():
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


def replay(program: Program[T], samples: Sequence[Generation]) -> T:
    """Run a program on recorded samples. These hold no polls or branches, so it is handed none."""
    try:
        wanted = next(program)
        while True:
            if not isinstance(wanted, Wave):
                wanted = program.send([])
            elif (end := wanted.start + wanted.count) <= len(samples):
                wanted = program.send([wanted.shorten(sample) for sample in samples[wanted.start : end]])
            else:
                break
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise InputError(f"The policy wants more than the {len(samples)} recorded samples. Lower max_samples.")
