"""Putting short questions to an instruct model, for the LLM locator and the LLM judge."""

import threading
from collections.abc import Sequence
from typing import Any

from glibguard.backends.base import Backend
from glibguard.backends.driver import Task, draft_only, run_each
from glibguard.errors import GlibGuardError, JudgeError
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
lazy from glibguard.backends.local.backend import LocalBackend


class InstructModel:
    """An instruct model: a name to load on first use, a guard whose model to share, or a model and its tokenizer."""

    def __init__(self, model: Any, tokenizer: Any = None) -> None:
        self._lock = threading.Lock()
        self._name = model if isinstance(model, str) else None
        self._backend: Backend | None = getattr(model, "backend", None)
        if self._name is None and self._backend is None:
            self._backend = LocalBackend(model, tokenizer)

    @property
    def name(self) -> str:
        """The model's name."""
        return self._name or self._loaded().identity["model"]

    def run(self, requests: Sequence[Request]) -> list[Generation]:
        """Each request's draft."""
        results = []
        for result in run_each(self._loaded(), requests, lambda request: Task(request, draft_only)):
            if isinstance(result, GlibGuardError):
                # Another library's message could quote the prompt, which holds the draft.
                cause = result if result.__cause__ is None else f"It raised {type(result.__cause__).__name__}."
                raise JudgeError(f"The helper model {self.name} failed. {cause}")
            results.append(result)
        return results

    def _loaded(self) -> Backend:
        with self._lock:
            if self._backend is None:
                self._backend = LocalBackend.from_pretrained(str(self._name))
            return self._backend
