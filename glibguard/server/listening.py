"""The socket, and uvicorn on it."""

import asyncio
import ipaddress
import logging
import math
import socket
from contextlib import suppress

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.h11_impl import H11Protocol

from glibguard.errors import InputError
from glibguard.server.errors import log
from glibguard.server.settings import KEY_VARIABLE

# Time past the deadline for the last replies to be written out.
_FLUSH_SECONDS = 5


class HeaderTimeoutProtocol(H11Protocol):
    """Closes a connection that is slow to send a request's headers. uvicorn's own timer stops at the first byte."""

    seconds = 10.0
    _timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(self.seconds, self._close_if_waiting)

    def on_response_complete(self) -> None:
        self._timer.cancel()
        self._timer = self.loop.call_later(self.seconds, self._close_if_waiting)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _close_if_waiting(self) -> None:
        # A request in hand has the app's deadline.
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()


def reserve(host: str, port: int, *, may_expose: bool) -> socket.socket:
    """Bind without listening: a taken port shows before the model loads, and until then connections are refused."""
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except OSError, UnicodeError:
        raise InputError(f"--host {host!r} is not an address. Pass one such as 127.0.0.1.") from None
    if not may_expose and not ipaddress.ip_address(address[0]).is_loopback:
        raise InputError(
            f"On {host} other machines could use the model without a key. Set {KEY_VARIABLE}, or pass --allow-no-key."
        )
    reserved = socket.socket(family, kind, protocol)
    try:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(address)
    except OSError as error:
        reserved.close()
        raise InputError(f"Cannot listen on {host}:{port}: {error.strerror}. Pass another --port or --host.") from None
    return reserved


def server_for(app: FastAPI, *, deadline: float) -> uvicorn.Server:
    """uvicorn, set up for the app. Its access log is off, since query strings are the client's text."""
    drain = math.ceil(deadline) + _FLUSH_SECONDS
    config = uvicorn.Config(
        app, http=HeaderTimeoutProtocol, ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=drain
    )
    return uvicorn.Server(config)


def run(app: FastAPI, reserved: socket.socket, *, deadline: float) -> None:
    """Serve until SIGTERM or Ctrl-C, then finish the requests in hand."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    host, port = reserved.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    reserved.listen()
    log.info("Chat at %s/ and the API at %s/v1", url, url)
    with suppress(KeyboardInterrupt):
        server_for(app, deadline=deadline).run([reserved])
