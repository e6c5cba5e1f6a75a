"""The guard behind OpenAI's HTTP API. Importing this stays cheap, for `--help`."""

from contextvars import ContextVar
from importlib.util import find_spec
from typing import Any

lazy from fastapi import FastAPI, Request

from glibguard.errors import InputError
from glibguard.server.settings import ServerSettings
lazy from glibguard.documents import Documents
lazy from glibguard.guard import GuardedGenerator
lazy from glibguard.server.app import build, warm_up

__all__ = ["ServerSettings", "create_app", "current_request", "require_extra"]

#: The HTTP request in hand, for an `on_verdict` that wants its headers, `state.user` or `state.metadata`.
current_request: ContextVar[Request | None] = ContextVar("current_request", default=None)


def require_extra() -> None:
    """Refuse, with the install command, if the server's packages are missing."""
    if not all(map(find_spec, ("fastapi", "prometheus_client", "pydantic_settings", "uvicorn"))):
        raise InputError("The server needs more packages. Install them: pip install 'glibguard[server]'")


def create_app(
    guard: GuardedGenerator, *, documents: Documents | None = None, warm: bool = True, **settings: Any
) -> FastAPI:
    """An ASGI app that serves `guard`, with the fields of `ServerSettings` as its options.

    A request that brings no passages is answered from `documents`.
    Unless `warm` is false, every model that the guard uses is first loaded and run once.
    """
    require_extra()
    chosen = ServerSettings(**settings)
    if chosen.shadow and guard.fallback:
        raise InputError("Shadow mode serves every draft, so a fallback would get no turns. Leave one of them out.")
    if not isinstance(documents, Documents | None):
        raise InputError(f"documents cannot be a {type(documents).__name__}. Pass Documents.read('folder').")
    if warm:
        warm_up(guard)
        if documents:
            documents.index.search("Who wrote Middlemarch?")
    return build(guard, chosen, documents)
