"""The routes, put together."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from importlib.resources import files
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.routing import Route

from glibguard.backends.driver import Task, draft_only, run_each
from glibguard.claims.pieces import split_pieces
from glibguard.documents import Documents
from glibguard.errors import GlibGuardError
from glibguard.guard import GuardedGenerator
from glibguard.server.admission import Admission, Endpoint
from glibguard.server.apis.chat import ChatApi
from glibguard.server.apis.completions import CompletionsApi
from glibguard.server.apis.responses import ResponsesApi
from glibguard.server.documents import DocumentRoutes
from glibguard.server.errors import ApiError
from glibguard.server.feedback import Feedback
from glibguard.server.handlers import Handlers
from glibguard.server.metrics import Metrics
from glibguard.server.settings import ServerSettings
from glibguard.turn.request import Request as GuardRequest

_SCRIPTS = ("api", "chat", "conversation", "documents", "dom", "markdown", "reply", "thumbs", "vendor/markdown-it")
_PAGE = {
    "/": ("index.html", "text/html"),
    "/chat.css": ("chat.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def warm_up(guard: GuardedGenerator) -> None:
    """Run each of the guard's models once, so that a client neither waits for one to load nor finds it broken.

    There is no verdict, and so nothing for `on_verdict` to record.
    """
    request = GuardRequest.build("Who wrote Middlemarch?", max_new_tokens=2)
    (draft,) = run_each(guard.backend, [request], lambda request: Task(request, draft_only))
    if isinstance(draft, GlibGuardError):
        raise draft
    guard.checker.needs_check(request.turn)
    # A judge that settles easy pairs by their words would leave its model unloaded.
    judge = getattr(guard.checker.judge, "nli", guard.checker.judge)
    judge.support(request.turn.question, [("George Eliot wrote it.", "It is by Mary Ann Evans.")])
    grounded, pieces = GuardRequest.build("Who wrote it?", context="Eliot wrote it."), split_pieces("Austen did.")
    guard.checker.verifier.sort(request, pieces)
    # The exam is left to the first turn with evidence, which may never come.
    guard.checker.verifier.without_exam().verify(grounded, pieces)
    if guard.fallback:
        warm_up(guard.fallback)


def build(guard: GuardedGenerator, settings: ServerSettings, own: Documents | None = None) -> FastAPI:
    """The app. `own` are the operator's documents."""
    model, started, metrics = guard.backend.identity["model"], int(time.time()), Metrics()
    admission, feedback = Admission(settings, metrics), Feedback(settings, metrics)
    documents = DocumentRoutes(guard, own, settings)
    handlers = Handlers(guard, model, settings, metrics, feedback, documents)
    keyed = [Depends(admission.authorise)]
    card = {"id": model, "object": "model", "created": started, "owned_by": "glibguard"}
    card["glibguard"] = documents.card | {"gap_mark": guard.policy.gap_mark}
    if guard.fallback:
        card["fallback"] = guard.fallback.backend.identity["model"]

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        feedback.close()

    # FastAPI's own documentation pages load scripts from a CDN.
    app = FastAPI(title="glibguard", openapi_url=None, lifespan=lifespan)
    for path, endpoint in {
        "/v1/chat/completions": Endpoint("chat", partial(handlers.ask, ChatApi), admission),
        "/v1/completions": Endpoint("completions", partial(handlers.ask, CompletionsApi), admission),
        "/v1/responses": Endpoint("responses", partial(handlers.ask, ResponsesApi), admission),
        "/v1/check": Endpoint("check", handlers.check, admission),
        "/v1/documents": Endpoint("documents", documents.read, admission, documents.file_limit),
        "/v1/passages": Endpoint("passages", documents.passages, admission, documents.question_limit),
        "/v1/feedback": Endpoint("feedback", feedback.rate, admission),
    }.items():
        app.router.routes.append(Route(path, endpoint, methods=["POST"]))
    for path, (name, media_type) in _PAGE.items():
        app.add_route(path, _static(name, media_type))

    @app.get("/v1/models", dependencies=keyed)
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [card]}

    @app.get("/v1/models/{name:path}", dependencies=keyed)
    async def one_model(name: str) -> dict[str, Any]:
        if name != model:
            raise ApiError(404, "model_not_found", f"This server has one model, {model}.", param="model")
        return card

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/metrics", dependencies=keyed)
    async def scrape() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(ApiError)
    async def refused(_: Request, failure: ApiError) -> Response:
        return failure.response()

    @app.exception_handler(HTTPException)
    async def unrouted(_: Request, error: HTTPException) -> Response:
        message = f"{error.detail}. POST to /v1/chat/completions, /v1/responses or /v1/check, or GET /v1/models."
        response = ApiError(error.status_code, "unknown_route", message).response()
        response.headers.update(error.headers or {})
        return response

    return app


def _static(name: str, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    content = (files("glibguard.server") / "static" / name).read_bytes()

    async def page(_: Request) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)

    return page
