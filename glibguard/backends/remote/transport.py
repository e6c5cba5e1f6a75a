"""HTTP through the official client, under one deadline that covers retries and slow replies alike.

The calls run on an event loop of our own, because only there can one be dropped part-way. Closing its connection is
what tells a server to stop generating.
"""

import asyncio
import ipaddress
import os
import re
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import openai

from glibguard.backends.remote.exchange import Body, Deadline, Exchange, Inbox, send
from glibguard.backends.remote.failures import retry_after
from glibguard.errors import BackendError, InputError

#: A function is called for each request, so that it can renew a token.
ApiKey = str | Callable[[], str] | None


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
    ) -> Exchange:
        """Send concurrent requests."""
        loop, client = self._started()
        exchange = Exchange(self.url, bodies, Inbox(), {}, translate)
        for i, body in enumerate(bodies):
            call = exchange.calls[i] = asyncio.run_coroutine_threadsafe(
                send(client, path, body, exchange.inbox, i), loop
            )
            self._choices[call] = (body or {}).get("n", 1)
            call.add_done_callback(self._choices.pop)
        return exchange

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
    if not isinstance(api_key, str | None) or not re.fullmatch("[ -~]*", key := (api_key or "").strip()):
        raise InputError("The API key must be one line of ASCII text, or a function that returns one. Check it.")
    # Azure's versioned routes take a key in a header of their own, and as a bearer only an Entra token, a JWT.
    credential = {"api-key": key} if is_azure and key.count(".") != 2 else {"authorization": f"Bearer {key}"}
    return {"user-agent": "glibguard", **(credential if key else {})}


def _api_root(url: str) -> tuple[str, dict[str, str]]:
    """The URL that the routes hang from, and its query. One that is refused is not quoted: it may hold a password."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except (ValueError, AttributeError, TypeError):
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
