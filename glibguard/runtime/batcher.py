"""Batches requests as they arrive: into the model's running session if it can take them, or else into its next."""

import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from glibguard.backends.base import Backend
from glibguard.backends.driver import Task, run
from glibguard.models.hardware import release_threads

# Long enough for requests that were sent together to be batched together.
_LINGER_SECONDS = 0.002


class Batcher:
    """Runs tasks on worker threads. It keeps no queue limit or deadline: those belong to whoever serves requests."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiting: deque[Task[Any]] = deque()
        #: The calls of `_work` that have yet to take tasks.
        self._calls = 0
        self._lock = threading.RLock()
        self._workers = ThreadPoolExecutor(backend.concurrency, thread_name_prefix="glibguard")

    def submit(self, task: Task[Any]) -> None:
        """Queue a task. Its `on_done` is called on a worker thread."""
        if self._backend.device == "cpu":
            # The caller may have run a model of its own, as a retriever does.
            release_threads()
        with self._lock:
            self._waiting.append(task)
            # When a running session takes in a task, that task's call of `_work` stays queued, and can be reused.
            if self._calls < len(self._waiting):
                self._workers.submit(self._work)
                self._calls += 1

    def _work(self) -> None:
        size = self._backend.batch_size
        if 0 < len(self._waiting) < size:
            time.sleep(_LINGER_SECONDS)
        with self._lock:
            self._calls -= 1
            batch = self._take(size)
        if batch:
            run(self._backend, batch, self._take)

    def _take(self, most: int) -> list[Task[Any]]:
        tasks: list[Task[Any]] = []
        with self._lock:
            while self._waiting and len(tasks) < most:
                if (task := self._waiting.popleft()).still_wanted():
                    tasks.append(task)
        return tasks
