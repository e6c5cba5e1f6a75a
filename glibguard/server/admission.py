"""What stands between a client and the guard: the key, the limits, the deadline, and the record of the outcome."""

import asyncio
import secrets
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from glibguard.server import current_request
from glibguard.server.errors import ApiError, api_error, log
from glibguard.server.exchange import ClientExchange
from glibguard.server.hosts import require_known_site
from glibguard.server.metrics import Metrics
from glibguard.server.settings import ServerSettings
from glibguard.verdict import Verdict

#: Answers a request's body, and returns the verdict that it sent, if any.
Handler = Callable[[bytes, ClientExchange], Coroutine[Any, Any, Verdict | None]]

_CLIENT_LEFT = 499


class Admission:
    """Shared by an app's routes, and used on its event loop alone."""

    def __init__(self, settings: ServerSettings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._queued = 0
        metrics.queued.set_function(lambda: self._queued)

    async def authorise(self, request: Request) -> None:
        """Refuse a request without the key or, if there is none, one that a web page elsewhere may have sent."""
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        key = self._settings.api_key
        if key is None:
            require_known_site(request.headers, self._settings.allowed_hosts)
        elif not (scheme.lower() == "bearer" and secrets.compare_digest(given.encode(), key.encode())):
            raise ApiError(401, "invalid_api_key", "Send this server's API key as 'Authorization: Bearer KEY'.")

    async def handle(self, route: str, handler: Handler, exchange: ClientExchange, limit: int | None = None) -> None:
        """See a request through to a reply or an error, and record it without its text."""
        started, status, verdict = time.perf_counter(), 200, None
        serving = current_request.set(exchange.request)
        try:
            verdict = await self._admit(handler, exchange, limit or self._settings.max_body_bytes)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except Exception as error:
            failure = api_error(error, exchange.turn_id)
            status = failure.status
            await exchange.fail(failure)
        finally:
            current_request.reset(serving)
        seconds = time.perf_counter() - started
        self._metrics.record(route, status, seconds, verdict)
        outcome = f" {verdict.action} {verdict.cause} samples={verdict.usage.samples}" if verdict else ""
        outcome += " fell_back" if verdict and verdict.earlier else ""
        log.info("%s %d %.2fs%s turn=%s", route, status, seconds, outcome, exchange.turn_id)

    async def _admit(self, handler: Handler, exchange: ClientExchange, limit: int) -> Verdict | None:
        await self.authorise(exchange.request)
        try:
            async with asyncio.timeout(self._settings.deadline):
                # Read first, so that a slow upload takes no place in the queue.
                body = await exchange.body(limit, self._settings.max_picture_bytes)
                with self._place():
                    return await exchange.while_connected(handler(body, exchange))
        except TimeoutError:
            message = f"There was no verdict within {self._settings.deadline:g} s. Ask for fewer tokens, or try later."
            raise ApiError(504, "deadline_exceeded", message) from None

    @contextmanager
    def _place(self) -> Iterator[None]:
        if self._queued >= self._settings.max_queue:
            raise ApiError(429, "queue_full", f"The queue is full at {self._queued} requests. Try again shortly.")
        self._queued += 1
        try:
            yield
        finally:
            self._queued -= 1


@dataclass(frozen=True)
class Endpoint:
    """A handler as an ASGI app. A framework's streaming response would outlive the deadline and the queue's count."""

    route: str
    handler: Handler
    admission: Admission
    #: The most bytes in a body, for a route that takes more than `max_body_bytes`.
    limit: int | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.admission.handle(self.route, self.handler, ClientExchange(scope, receive, send), self.limit)
