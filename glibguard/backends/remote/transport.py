"""HTTP through the official client, under one deadline that covers retries and slow replies alike.

The calls run on an event loop of our own, because only there can one be dropped part-way. Closing its connection is
what tells a server to stop generating.
"""

import asyncio
import ipaddress
import os
import queue
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import jiter
import openai

from glibguard.backends.base import cancellation
from glibguard.backends.remote.dialect import Body
from glibguard.backends.remote.errors import as_completion, broken_off, explain, parsing, retry_after
from glibguard.errors import BackendError, BackendTimeoutError, InputError

#: A function is called for each request, so that it can renew a token.
ApiKey = str | Callable[[], str] | None
Inbox = queue.SimpleQueue[tuple[int, Any]]

#: Follows the last part of a reply.
_END = sentinel("_END")
_POLL_SECONDS = 0.05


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
            raise cancellation()
        if (left := self.ends - time.monotonic()) <= 0:
            raise BackendTimeoutError(
                f"The server at {self.url} did not answer within {self.seconds:g} s. Check it, or raise timeout."
            )
        return min(left, _POLL_SECONDS)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock for work that is not the server's."""
        started = time.monotonic()
        yield
        self.ends += time.monotonic() - started


@dataclass
class PendingReplies:
    """Requests that are under way, known by their places in `bodies`. The event loop never waits for their reader."""

    url: str
    bodies: Sequence[Body | None]
    inbox: Inbox
    calls: Sequence[Future[None]]
    #: Puts what arrives into OpenAI's format.
    translate: Callable[[Any], Any] | None = None

    def arrivals(self, deadline: Deadline) -> Iterator[tuple[int, Any]]:
        """Each reply, or each chunk of a stream, with the place of its request."""
        waiting = set(range(len(self.bodies)))
        while waiting:
            try:
                number, arrival = self.inbox.get(timeout=deadline.next_wait())
            except queue.Empty:
                continue
            if arrival is _END:
                waiting.discard(number)
            elif number in waiting:
                body = self.bodies[number] or {}
                data = self._parsed(arrival, body)
                if isinstance(data, Exception):
                    waiting.remove(number)
                    data = as_completion(data, body.get("n", 1))
                yield number, data

    def replies(self, deadline: Deadline) -> list[Any]:
        """The whole replies, in order. If one fails the others are dropped."""
        with closing(self):
            replies = dict(self.arrivals(deadline))
        return [replies[number] for number in range(len(self.bodies))]

    def close(self) -> None:
        """Close the connections that are still open, which tells the server to stop generating."""
        for call in self.calls:
            call.cancel()

    def _parsed(self, arrival: bytes | Exception, body: Body) -> Any:
        """The data, or our error for a failure."""
        if isinstance(arrival, Exception):
            return explain(arrival, self.url, body)
        with parsing(self.url):
            data = jiter.from_json(arrival)
            if isinstance(data, dict) and (error := data.get("error")):
                return broken_off(self.url, error, body)
            return self.translate(data) if self.translate else data


class Transport:
    """One server's API. It is safe to share between threads, and survives a fork."""

    def __init__(self, url: str, api_key: ApiKey, timeout: float, max_retries: int) -> None:
        self.url, query = _api_root(url)
        self._timeout = timeout
        if not callable(api_key):
            _headers(api_key, is_azure=False)
        self._connect = partial(_client, self.url, query, api_key, max_retries, timeout / 10)
        self._choices: dict[Future[None], int] = {}
        self._lock = threading.Lock()
        self._running: dict[int, tuple[asyncio.AbstractEventLoop, openai.AsyncOpenAI]] = {}

    @property
    def load(self) -> int:
        """How many replies the server is writing for us."""
        return sum(self._choices.copy().values())

    @property
    def is_local(self) -> bool:
        """Whether the server is on this machine."""
        host = urlsplit(self.url).hostname or ""
        try:
            return (address := ipaddress.ip_address(host)).is_loopback or address.is_unspecified
        except ValueError:
            return host == "localhost"

    def beside(self, path: str) -> str:
        """The URL of one of the server's own routes, which lie outside OpenAI's."""
        return f"{self.url.removesuffix('/v1')}/{path}"

    def deadline(self, cancelled: threading.Event | None = None) -> Deadline:
        """Start the clock."""
        return Deadline(self.url, self._timeout, time.monotonic() + self._timeout, cancelled)

    def fetch(self, path: str, body: Body | None, deadline: Deadline) -> Any:
        """The reply to a POST, or to a GET if there is no body."""
        return self.start(path, [body]).replies(deadline)[0]

    def start(
        self, path: str, bodies: Sequence[Body | None], translate: Callable[[Any], Any] | None = None
    ) -> PendingReplies:
        """Send concurrent requests."""
        loop, client = self._started()
        inbox, calls = Inbox(), []
        for number, body in enumerate(bodies):
            calls.append(call := asyncio.run_coroutine_threadsafe(_send(client, path, body, inbox, number), loop))
            self._choices[call] = (body or {}).get("n", 1)
            call.add_done_callback(self._choices.pop)
        return PendingReplies(self.url, bodies, inbox, calls, translate)

    def _started(self) -> tuple[asyncio.AbstractEventLoop, openai.AsyncOpenAI]:
        with self._lock:
            if os.getpid() not in self._running:
                loop, client = self._running[os.getpid()] = asyncio.new_event_loop(), self._connect()
                threading.Thread(target=_serve, args=(loop, client), name="glibguard-http", daemon=True).start()
                weakref.finalize(self, loop.call_soon_threadsafe, loop.stop).atexit = False
            return self._running[os.getpid()]


async def _send(client: openai.AsyncOpenAI, path: str, body: Body | None, inbox: Inbox, number: int) -> None:
    """Make one request, and put what comes of it in the inbox."""
    # The client's typed methods build an object for every log-probability, which costs more than all our own work.
    try:
        if body is None:
            inbox.put((number, await client.get(path, cast_to=bytes)))
        elif body.get("stream"):
            events = await client.post(path, body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[Any])
            async with events:
                field = b"" if "ndjson" in events.response.headers.get("content-type", "") else b"data:"
                async for line in _lines(events.response.aiter_bytes()):
                    if line.startswith(field) and (data := line[len(field) :].strip()) not in (b"", b"[DONE]"):
                        inbox.put((number, data))
        else:
            inbox.put((number, await client.post(path, body=body, cast_to=bytes)))
        inbox.put((number, _END))
    except Exception as error:
        inbox.put((number, error))


async def _lines(parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    # The client's readers are slow, and one also splits at characters that JSON may hold as they are, such as U+0085.
    rest = b""
    async for part in parts:
        *lines, rest = (rest + part).split(b"\n")
        for line in lines:
            yield line


def _serve(loop: asyncio.AbstractEventLoop, client: openai.AsyncOpenAI) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.get_loop().run_forever()
        runner.run(client.close())


def _client(
    url: str, query: Mapping[str, str], api_key: ApiKey, max_retries: int, longest_wait: float
) -> openai.AsyncOpenAI:
    async def send_only_ours(request: Any) -> None:
        key = await asyncio.to_thread(_renewed, api_key) if callable(api_key) else api_key
        # The client adds keys, organisations and headers from OPENAI_* variables, which were meant for another server.
        length = request.headers.get("content-length")
        request.headers.clear()
        request.headers.update({"host": request.url.netloc.decode(), **_headers(key, is_azure=bool(query))})
        if length is not None:
            request.headers.update({"content-length": length, "content-type": "application/json"})

    async def skip_long_waits(response: Any) -> None:
        # Waiting would turn a rate limit into a time-out, and the caller would never learn how long to wait.
        if response.status_code == 429 and (retry_after(response.headers) or 0) > longest_wait:
            response.headers["x-should-retry"] = "false"

    hooks: dict[str, list[Any]] = {"request": [send_only_ours], "response": [skip_long_waits]}
    http = openai.DefaultAsyncHttpxClient(follow_redirects=False, event_hooks=hooks)
    return openai.AsyncOpenAI(
        base_url=url, api_key="unused", default_query=query, timeout=None, max_retries=max_retries, http_client=http
    )


def _renewed(api_key: Callable[[], str]) -> str:
    try:
        return api_key()
    except Exception as error:
        # Its own message may hold a secret.
        raise BackendError(f"The api_key function failed with {type(error).__name__}. Call it to see why.") from None


def _headers(api_key: str | None, *, is_azure: bool) -> dict[str, str]:
    if not isinstance(api_key, str | None) or not ((key := (api_key or "").strip()).isascii() and key.isprintable()):
        raise InputError("The API key must be one line of ASCII text, or a function that returns one. Check it.")
    # Azure's versioned routes take a key in a header of their own, and as a bearer only an Entra token, a JWT.
    credential = {"api-key": key} if is_azure and key.count(".") != 2 else {"authorization": f"Bearer {key}"}
    return {"user-agent": "glibguard", **(credential if key else {})}


def _api_root(url: str) -> tuple[str, dict[str, str]]:
    """The URL under which the routes lie, and its query. One that is refused is not quoted: it may hold a password."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError, AttributeError, TypeError:
        valid = False
    if not valid:
        raise InputError("The server's URL must look like http://localhost:8000/v1, with its http:// or https://.")
    query = dict(parse_qsl(parts.query, keep_blank_values=True))
    if "@" in parts.netloc or query.keys() - {"api-version"} or parts.fragment:
        raise InputError(
            "The server's URL cannot hold a user, a password or any query but api-version. Pass a key as api_key."
        )
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return parts._replace(path=path, query="").geturl(), query
