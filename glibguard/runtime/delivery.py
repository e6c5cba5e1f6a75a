"""Hands a runner's outcomes to a caller, in the caller's own thread or task: timed, traced and reported once."""

import asyncio
import queue
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from glibguard.backends.driver import batches
from glibguard.errors import GlibGuardError, InputError, RequestCancelledError
from glibguard.runtime.runner import Attempt, Outcome, Runner
from glibguard.runtime.streaming import Event, TextEvent, VerdictEvent
from glibguard.runtime.tracing import trace_turn
from glibguard.turn.request import Request
from glibguard.verdict import Verdict

T = TypeVar("T")


@dataclass(frozen=True)
class Delivery:
    """`live` is as in `GuardedGenerator.stream`."""

    runner: Runner
    on_verdict: Callable[[Verdict], object] | None

    def deliver(self, outcome: Outcome | None, started: float, request: Request | None = None) -> Verdict:
        """Raise an error, or time a verdict and pass it to `on_verdict`."""
        assert outcome is not None, "The driver gives every task an outcome."
        seconds = time.perf_counter() - started
        self._trace(request, outcome, seconds)
        if not isinstance(outcome, Verdict):
            raise outcome
        verdict = replace(outcome, usage=replace(outcome.usage, seconds=seconds))
        if self.on_verdict:
            self.on_verdict(verdict)
        return verdict

    def one(self, request: Request) -> Verdict:
        """One request's verdict."""
        started = time.perf_counter()
        return self.deliver(self.runner.run([Attempt(request)])[0], started, request)

    def many(self, rows: Iterable[T], build: Callable[[T], Request], return_errors: bool) -> Iterator[Outcome]:
        """Each row's verdict, lazily and a batch at a time."""
        backend = self.runner.backend
        for batch in batches(as_rows(rows), backend.batch_size * backend.concurrency):
            started, built = time.perf_counter(), [_or_error(build, row) for row in batch]
            outcomes = iter(self.runner.run([Attempt(one) for one in built if isinstance(one, Request)]))
            for one in built:
                request, outcome = (one, next(outcomes)) if isinstance(one, Request) else (None, one)
                if return_errors and isinstance(outcome, GlibGuardError):
                    self._trace(request, outcome, time.perf_counter() - started)
                    yield outcome
                else:
                    yield self.deliver(outcome, started, request)

    def events(self, request: Request, live: bool | None) -> Generator[Event, None, None]:
        """A request's stream."""
        events: queue.SimpleQueue[Event | GlibGuardError] = queue.SimpleQueue()
        with self._running(request, events.put, live) as end:
            while isinstance(event := events.get(), TextEvent):
                yield event
            yield end(event)

    async def aevents(self, request: Request, live: bool | None) -> AsyncGenerator[Event, None]:
        """`events`, without blocking the event loop."""
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[Event | GlibGuardError] = asyncio.Queue()

        def put(event: Event | GlibGuardError) -> None:
            # The loop may have closed, and the rest of the batch must not suffer for it.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(events.put_nowait, event)

        with self._running(request, put, live) as end:
            while isinstance(event := await events.get(), TextEvent):
                yield event
            yield end(event)

    async def awaited(self, request: Request) -> Verdict:
        """`one`, without blocking the event loop."""
        async with aclosing(self.aevents(request, None)) as events:
            (verdict,) = [event.verdict async for event in events if isinstance(event, VerdictEvent)]
        return verdict

    def _trace(self, request: Request | None, outcome: Outcome, seconds: float) -> None:
        trace_turn(request, outcome, seconds, getattr(self.runner.backend, "url", None))

    @contextmanager
    def _running(
        self, request: Request, put: Callable[[Event | GlibGuardError], object], live: bool | None
    ) -> Iterator[Callable[[VerdictEvent | GlibGuardError], VerdictEvent]]:
        """Keep a request going in the background. Gives the function that delivers its last event."""
        started, ended = time.perf_counter(), False

        def end(last: VerdictEvent | GlibGuardError) -> VerdictEvent:
            nonlocal ended
            ended, outcome = True, last.verdict if isinstance(last, VerdictEvent) else last
            return VerdictEvent(self.deliver(outcome, started, request))

        self.runner.submit(Attempt(request), put, live)
        try:
            yield end
        finally:
            request.cancelled.set()
            if not ended:
                self._trace(request, RequestCancelledError(), time.perf_counter() - started)


def as_rows(rows: Iterable[T]) -> Iterable[T]:
    """Refuse one row that was passed in place of several."""
    if isinstance(rows, str | Mapping) or not isinstance(rows, Iterable):
        raise InputError("Pass a list of rows. For one, call ask() or check().")
    return rows


def _or_error(build: Callable[[T], Request], row: T) -> Request | GlibGuardError:
    try:
        return build(row)
    except GlibGuardError as error:
        return error
