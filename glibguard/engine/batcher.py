"""Gathers requests that arrive while the model is busy into its next batch."""

import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from glibguard.engine.backend import Backend
from glibguard.engine.driver import Task, run

# Long enough for requests that were sent together to be batched together.
_LINGER_SECONDS = 0.002


class Batcher:
    """Runs tasks on worker threads. It keeps no queue limit or deadline: those belong to whoever serves requests."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._waiting: deque[Task[Any]] = deque()
        self._lock = threading.Lock()
        self._workers = ThreadPoolExecutor(backend.concurrency, thread_name_prefix="glibguard")

    def submit(self, task: Task[Any]) -> None:
        """Queue a task. Its `on_done` is called on a worker thread."""
        self._waiting.append(task)
        self._workers.submit(self._work)

    def _work(self) -> None:
        size = self._backend.batch_size
        if 0 < len(self._waiting) < size:
            time.sleep(_LINGER_SECONDS)
        batch: list[Task[Any]] = []
        with self._lock:
            while self._waiting and len(batch) < size:
                if (task := self._waiting.popleft()).still_wanted():
                    batch.append(task)
        if batch:
            run(self._backend, batch)
