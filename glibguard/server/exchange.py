"""One HTTP request and its reply, which is a JSON document or a stream of server-sent events."""

import asyncio
import json
import re
from collections.abc import Coroutine
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from glibguard.server.errors import ApiError
from glibguard.turn.images import is_image_part, source_in
from glibguard.turn.request import new_turn_id

# The last one asks nginx not to hold the stream back.
_STREAM = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]
# Some JSON writers escape a slash.
_IMAGE = re.compile(rb'url"\s{0,9}:\s{0,9}"data:[^,"]{0,200};base64,([\w+/\\]*+)')


class ClientExchange:
    """A stream starts with its first event, so that a failure before that still gets its own status."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.request = Request(scope, receive)
        self.streaming = False
        self.turn_id = new_turn_id()
        #: For the reply. A stream that has begun is past them.
        self.headers: dict[str, str] = {}
        self._send = send

    async def body(self, limit: int, image_limit: int) -> bytes:
        """The request's bytes: at most `limit` of them, besides the base64 of `image_limit` bytes of images."""
        headers = self.request.headers
        # A web page on another site can make a browser post any other type here without asking first.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise ApiError(415, "not_json", "Send JSON, with the header 'Content-Type: application/json'.")
        too_large = _too_large(f"{limit:,} bytes, and {image_limit:,} more of images. Make it smaller.")
        most = limit + image_limit * 4 // 3
        if int(headers.get("content-length", 0)) > most:
            raise too_large
        body = bytearray()
        async for part in self.request.stream():
            if len(body) + len(part) > most:
                raise too_large
            body += part
        encoded = sum(len(found) - found.count(b"\\") for found in _IMAGE.findall(body))
        if encoded * 3 // 4 > image_limit:
            raise _too_large(f"{image_limit:,} bytes of images. Scale them down.")
        # The pattern bounds what there is to parse, but it also matches in a schema, which is text to the model.
        if (excess := len(body) - limit) > 0 and (encoded < excess or _size_of_images(body) < excess):
            raise _too_large(f"{limit:,} bytes. Shorten it.")
        return bytes(body)

    async def while_connected[T](self, work: Coroutine[Any, Any, T]) -> T:
        """The result of `work`, which is cancelled if the client leaves. Call it once the body has been read."""
        working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(self.request.receive())
        try:
            await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise ClientDisconnect
            return working.result()
        finally:
            working.cancel()
            leaving.cancel()

    async def reply(self, response: Response) -> None:
        """Send a whole reply."""
        response.headers.update(self._all_headers)
        await response(self.request.scope, self.request.receive, self._send)

    async def event(self, data: dict[str, Any]) -> None:
        """Send an event of a stream, named by its `type` if it has one."""
        await self._write(json.dumps(data, allow_nan=False), more=True, name=data.get("type"))

    async def end(self) -> None:
        """End a stream that went well."""
        await self._write("[DONE]", more=False)

    async def fail(self, failure: ApiError) -> None:
        """End with an error. In a stream that has begun it is the last event, on which OpenAI's client raises."""
        if self.streaming:
            await self._write(json.dumps(failure.to_dict()), more=False)
        else:
            await self.reply(failure.response())

    @property
    def _all_headers(self) -> dict[str, str]:
        return self.headers | {"glibguard-turn-id": self.turn_id}

    async def _write(self, data: str, *, more: bool, name: str | None = None) -> None:
        if not self.streaming:
            self.streaming = True
            headers = [*_STREAM, *((key.encode(), value.encode()) for key, value in self._all_headers.items())]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        text = (f"event: {name}\n" if name else "") + f"data: {data}\n\n"
        await self._send({"type": "http.response.body", "body": text.encode(), "more_body": more})


def _too_large(limit: str) -> ApiError:
    return ApiError(413, "body_too_large", f"The body is over the limit of {limit}")


def _size_of_images(body: bytearray) -> int:
    """The characters that the images in a request's messages take up, in any of the APIs."""

    def listed(holder: object, *names: str) -> list[Any]:
        values = [holder.get(name) for name in names] if isinstance(holder, dict) else []
        return [item for value in values if isinstance(value, list) for item in value]

    try:
        messages = listed(json.loads(body), "messages", "input", "question")
    except ValueError, RecursionError:
        return 0
    parts = (part for message in messages for part in listed(message, "content", "output"))
    return sum(len(url) for part in parts if is_image_part(part) and isinstance(url := source_in(part), str))
