"""Concurrent requests on the transport's event loop, as the thread that sent them sees them."""

import queue
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jiter
import openai

from glibguard.backends.remote.failures import FilteredError, SpentError, broken_off, explain, reading, timed_out
from glibguard.errors import RequestCancelledError

Body = Mapping[str, Any]
Inbox = queue.SimpleQueue[tuple[int, Any]]
#: Other work, which is done again and again while replies are awaited.
Meanwhile = Callable[[], None] | None

#: Follows the last part of a reply.
END = object()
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


@dataclass
class Exchange:
    """Requests that are under way, known by their places in `bodies`. The loop never waits for their reader."""

    url: str
    bodies: Sequence[Body | None]
    inbox: Inbox
    #: The requests that have neither ended nor been dropped.
    calls: dict[int, Future[None]]
    #: Puts what arrives into OpenAI's format.
    translate: Callable[[Any], Any] | None = None

    def arrivals(self, deadline: Deadline | None, meanwhile: Meanwhile = None) -> Iterator[tuple[int, Any]]:
        """Each reply, or its chunks, and then `END`. With no deadline, only what has come already."""
        while self.calls and (deadline or not self.inbox.empty()):
            if deadline and meanwhile:
                with deadline.paused():
                    meanwhile()
            try:
                number, arrival = self.inbox.get(timeout=deadline.next_wait() if deadline else None)
            except queue.Empty:
                continue
            if number not in self.calls:
                continue
            body = self.bodies[number] or {}
            if isinstance(arrival, Exception):
                arrival = explain(arrival, self.url, body)
            elif arrival is not END:
                arrival = self._parsed(arrival, body)
            if arrival is not END and not isinstance(arrival, Exception):
                yield number, arrival
                continue
            self.drop(number)
            if isinstance(arrival, Exception):
                yield number, _as_completion(arrival, body.get("n", 1))
            yield number, END

    def replies(self, deadline: Deadline, meanwhile: Meanwhile = None) -> list[Any]:
        """The whole replies, in order. If one fails the others are dropped."""
        try:
            replies = {number: reply for number, reply in self.arrivals(deadline, meanwhile) if reply is not END}
        finally:
            self.close()
        return [replies[number] for number in range(len(self.bodies))]

    def drop(self, number: int) -> None:
        """Close a request's connection, which tells the server to stop generating."""
        self.calls.pop(number).cancel()

    def close(self) -> None:
        """Drop all that are left."""
        for number in list(self.calls):
            self.drop(number)

    def _parsed(self, arrival: bytes, body: Body) -> Any:
        """The data, or the error that it reports."""
        with reading(self.url):
            data = jiter.from_json(arrival)
            if isinstance(data, dict) and (error := data.get("error")):
                return broken_off(self.url, error, body)
            return self.translate(data) if self.translate else data


def _as_completion(error: Exception, choices: int) -> Any:
    """Raise an error, unless it only says how a reply ended. Then it must not fail the other requests."""
    if isinstance(error, FilteredError):
        reason = "content_filter"
    # Of several choices, others may have had an answer.
    elif isinstance(error, SpentError) and choices == 1:
        reason = "length"
    else:
        raise error from None
    return {"choices": [{"index": i, "message": {"content": None}, "finish_reason": reason} for i in range(choices)]}


async def send(client: openai.AsyncOpenAI, path: str, body: Body | None, inbox: Inbox, number: int) -> None:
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
        inbox.put((number, END))
    except Exception as error:
        inbox.put((number, error))


async def _lines(parts: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    # The client's readers are slow, and one also splits at characters that JSON may hold as they are, such as U+0085.
    rest = b""
    async for part in parts:
        *lines, rest = (rest + part).split(b"\n")
        for line in lines:
            yield line
