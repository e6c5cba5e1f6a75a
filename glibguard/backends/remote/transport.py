"""HTTP through the official client, under one deadline that covers retries and slow replies alike.

The calls run on an event loop of our own, because only there can one be dropped part-way. Closing its connection is
what tells a server to stop generating.
"""

import asyncio
import json
import os
import queue
import re
import threading
import time
import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import openai

from glibguard.backends.remote.failures import explain, reading, timed_out
from glibguard.errors import InputError, RequestCancelledError

Body = Mapping[str, Any]

_POLL_SECONDS = 0.05
_END = object()


@dataclass
class Deadline:
    """When to give up: at `ends` on the monotonic clock, or once `cancelled` is set."""

    url: str
    seconds: float
    ends: float
    cancelled: threading.Event | None

    def next_wait(self) -> float:
        """How long to block before asking again. Raises once it is time to give up."""
        if self.cancelled and self.cancelled.is_set():
            raise RequestCancelledError("The request was cancelled before it had a verdict.")
        if (left := self.ends - time.monotonic()) <= 0:
            raise timed_out(self.url, self.seconds)
        return min(left, _POLL_SECONDS)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock for work that is not the server's."""
        started = time.monotonic()
        yield
        self.ends += time.monotonic() - started


class Transport:
    """One server's API. It is safe to share between threads, and survives a fork."""

    def __init__(self, url: str, api_key: str | None, timeout: float, max_retries: int) -> None:
        self.url, self._timeout = _api_root(url), timeout
        self._connect = partial(_client, self.url, _headers(api_key), max_retries)
        self._lock = threading.Lock()
        self._running: dict[int, tuple[asyncio.AbstractEventLoop, openai.AsyncOpenAI]] = {}

    def deadline(self, cancelled: threading.Event | None = None) -> Deadline:
        """Start the clock."""
        return Deadline(self.url, self._timeout, time.monotonic() + self._timeout, cancelled)

    def fetch(self, path: str, body: Body | None, deadline: Deadline) -> Any:
        """The reply to a POST, or to a GET if there is no body."""
        return self.fetch_all(path, [body], deadline)[0]

    def fetch_all(self, path: str, bodies: Sequence[Body | None], deadline: Deadline) -> list[Any]:
        """The replies to concurrent requests, in order. If one fails the others are dropped."""
        replies = dict(self._exchange(path, bodies, deadline))
        with reading(self.url):
            return [json.loads(replies[i]) for i in range(len(bodies))]

    def stream(self, path: str, body: Body, deadline: Deadline) -> Generator[Any, None, None]:
        """The chunks of a streamed reply. Closing this drops the request."""
        streamed = {**body, "stream": True}
        with closing(self._exchange(path, [streamed], deadline)) as events:
            yield from (chunk for _, chunk in events)

    def _exchange(
        self, path: str, bodies: Sequence[Body | None], deadline: Deadline
    ) -> Generator[tuple[int, Any], None, None]:
        """What arrives for each request, handed to the calling thread so that the loop never waits for its work."""
        deadline.next_wait()
        loop, client = self._started()
        inbox: queue.SimpleQueue[tuple[int, Any]] = queue.SimpleQueue()
        calls = [
            asyncio.run_coroutine_threadsafe(_send(client, path, body, inbox, i), loop) for i, body in enumerate(bodies)
        ]
        try:
            for i, arrival in _arrivals(inbox, len(calls), deadline):
                if isinstance(arrival, Exception):
                    raise explain(arrival, self.url, bodies[i] or ()) from None
                yield i, arrival
        finally:
            for call in calls:
                call.cancel()

    def _started(self) -> tuple[asyncio.AbstractEventLoop, openai.AsyncOpenAI]:
        with self._lock:
            if os.getpid() not in self._running:
                loop, client = self._running[os.getpid()] = asyncio.new_event_loop(), self._connect()
                threading.Thread(target=_serve, args=(loop, client), name="glibguard-http", daemon=True).start()
                weakref.finalize(self, loop.call_soon_threadsafe, loop.stop).atexit = False
            return self._running[os.getpid()]


def _serve(loop: asyncio.AbstractEventLoop, client: openai.AsyncOpenAI) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()
        runner.run(client.close())


async def _send(
    client: openai.AsyncOpenAI, path: str, body: Body | None, inbox: queue.SimpleQueue[tuple[int, Any]], number: int
) -> None:
    # The client's typed methods build an object for every log-probability, which costs more than all our own work.
    try:
        if body is None:
            inbox.put((number, await client.get(path, cast_to=bytes)))
        elif body.get("stream"):
            chunks = await client.post(path, body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[Any])
            async with chunks:
                async for chunk in chunks:
                    inbox.put((number, chunk))
        else:
            inbox.put((number, await client.post(path, body=body, cast_to=bytes)))
        inbox.put((number, _END))
    except Exception as error:
        inbox.put((number, error))


def _arrivals(inbox: queue.SimpleQueue[tuple[int, Any]], calls: int, deadline: Deadline) -> Iterator[tuple[int, Any]]:
    while calls:
        try:
            number, arrival = inbox.get(timeout=deadline.next_wait())
        except queue.Empty:
            continue
        if arrival is _END:
            calls -= 1
        else:
            yield number, arrival


def _client(url: str, headers: Mapping[str, str], max_retries: int) -> openai.AsyncOpenAI:
    async def send_only_ours(request: Any) -> None:
        # The client adds keys, organisations and headers from OPENAI_* variables, which were meant for another server.
        length = request.headers.get("content-length")
        request.headers.clear()
        request.headers.update({"host": request.url.netloc.decode(), **headers})
        if length is not None:
            request.headers.update({"content-length": length, "content-type": "application/json"})

    http = openai.DefaultAsyncHttpxClient(follow_redirects=False, event_hooks={"request": [send_only_ours]})
    return openai.AsyncOpenAI(base_url=url, api_key="unused", timeout=None, max_retries=max_retries, http_client=http)


def _headers(api_key: str | None) -> dict[str, str]:
    if not isinstance(api_key, str | None) or not re.fullmatch("[ -~]*", key := (api_key or "").strip()):
        raise InputError("The API key must be one line of ASCII text. Check how it was copied.")
    return {"user-agent": "glibguard", **({"authorization": f"Bearer {key}"} if key else {})}


def _api_root(url: str) -> str:
    """The URL that the routes hang from. One that is refused is not quoted, since it may hold a password."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except (ValueError, AttributeError, TypeError):
        valid = False
    if not valid:
        raise InputError("The server's URL must look like http://localhost:8000/v1, with its http:// or https://.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError("The server's URL cannot hold a user, password or query. Pass a key as api_key.")
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1").geturl()
