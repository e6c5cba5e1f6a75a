"""Putting short questions to an instruct model, for the LLM locator and the LLM judge."""

import threading
from collections.abc import Sequence
from typing import Any

from glibguard.backends import Backend
from glibguard.errors import GlibGuardError, JudgeError
from glibguard.generation import Generation
from glibguard.request import Request


class Instructed:
    """An instruct model: a name to load on first use, a guard whose model to share, or a model and its tokenizer."""

    def __init__(self, model: Any, tokenizer: Any = None) -> None:
        self._lock = threading.Lock()
        self._name = model if isinstance(model, str) else None
        self._backend: Backend | None = getattr(model, "backend", None)
        if self._name is None and self._backend is None:
            from glibguard.backends.local.backend import LocalBackend

            self._backend = LocalBackend(model, tokenizer)

    @property
    def name(self) -> str:
        """The model's name."""
        return self._name or self._loaded().identity["model"]

    def run(self, requests: Sequence[Request]) -> list[Generation]:
        """Each request's draft."""
        backend, results = self._loaded(), []
        for start in range(0, len(requests), backend.batch_size):
            for result in backend.open(requests[start : start + backend.batch_size]).draft():
                if isinstance(result, GlibGuardError):
                    raise JudgeError(f"The helper model {self.name} failed. {result}")
                results.append(result)
        return results

    def _loaded(self) -> Backend:
        with self._lock:
            if self._backend is None:
                from glibguard.backends.local.backend import LocalBackend

                self._backend = LocalBackend.from_pretrained(str(self._name))
            return self._backend
