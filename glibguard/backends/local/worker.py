"""Checking drafts on a thread of their own, so that one request's check holds up no other request's tokens."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace

from glibguard.backends.local.jobs import Job
from glibguard.turn.generation import Generation
from glibguard.turn.request import Monitor
from glibguard.turn.sampling import Sampling

#: On a CPU a check would only take cores from the decode loop, so a worker gains nothing.
INLINE_DEVICES = ("cpu",)


def monitored_on(worker: Executor, job: Job) -> Job:
    """The job, with its monitor's work moved to `worker`, which must run its calls one at a time and in order."""
    monitor = job.request.monitor
    return replace(job, request=replace(job.request, monitor=_Deferred(monitor, worker))) if monitor else job


class _Deferred:
    """A `Monitor` that returns at once. The draft goes on meanwhile, so it may be stopped a few tokens later."""

    def __init__(self, monitor: Monitor, worker: Executor) -> None:
        self._monitor, self._worker = monitor, worker
        self._calls: list[Future[None]] = []
        #: Until this call is done, `stopped` and `wanted` are stale: it restarts the monitor, or gives it its samples.
        self._pending: Future[None] | None = None

    @property
    def stopped(self) -> bool:
        return self._is_current and self._monitor.stopped

    @property
    def wanted(self) -> Sampling | None:
        return self._monitor.wanted if self._is_current else None

    def add(self, position: int, token: Generation) -> None:
        call = self._submit(lambda: self._monitor.add(position, token))
        if position == 0:
            self._pending = call

    def give(self, drawn: Sequence[Generation]) -> None:
        self._pending = self._submit(lambda: self._monitor.give(drawn))

    @property
    def _is_current(self) -> bool:
        return self._pending is not None and self._pending.done()

    def _submit(self, call: Callable[[], None]) -> Future[None]:
        # Raise any error that an earlier call met on the worker.
        while self._calls and self._calls[0].done():
            self._calls.pop(0).result()
        self._calls.append(self._worker.submit(call))
        return self._calls[-1]
