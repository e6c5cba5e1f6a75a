"""Host and Origin on a server with no key, and connections that stall."""

import socket
from contextlib import suppress
from importlib import import_module

import httpx
import pytest
import typer
from scripted import scripted_guard
from typer.testing import CliRunner

from glibguard import InputError
from glibguard.cli.common import GuardOptions
from glibguard.cli.serve import serve as command
from glibguard.server import create_app, listening

CHAT = {"messages": [{"role": "user", "content": "Who wrote Middlemarch?"}]}


def statuses(served, **headers):
    posts = [("/v1/chat/completions", CHAT), ("/v1/check", {"question": "Who?", "answer": "George Eliot."})]
    replies = [served.http.post(path, json=body, headers=headers) for path, body in posts]
    replies += [served.http.get(path, headers=headers) for path in ("/v1/models", "/metrics")]
    return {reply.status_code for reply in replies}


def test_with_no_key_only_known_hosts_and_origins_are_answered(serve):
    served = serve(scripted_guard("George Eliot."), allowed_hosts=["Guard.test"])
    for host in ("localhost:8000", "LOCALHOST.", "[::1]:8000", "192.0.2.7:8000", "guard.test"):
        assert statuses(served, host=host) == statuses(served, host=host, origin=f"http://{host}") == {200}, host
    for host in ("other.test", "localhost.other.test", "127.0.0.1.other.test:8000", "[::1"):
        assert statuses(served, host=host) == statuses(served, host=host, origin=f"http://{host}") == {403}, host
    for origin in ("http://localhost:3000", "https://guard.test"):
        assert statuses(served, origin=origin) == {200}, origin
    for origin in ("https://other.test", "http://192.0.2.7", "null"):
        assert statuses(served, origin=origin) == {403}, origin
    assert served.http.get("/health", headers={"host": "other.test"}).status_code == 200
    assert "--allow-host" in served.http.get("/v1/models", headers={"host": "other.test"}).json()["error"]["message"]


@pytest.mark.parametrize("settings", [{"api_key": "sesame"}, {"allowed_hosts": ["*"]}])
def test_a_key_or_a_star_admits_any_name(serve, settings):
    served = serve(scripted_guard("George Eliot."), **settings)
    assert statuses(served, host="a.test", origin="https://b.test", authorization="Bearer sesame") == {200}


@pytest.mark.parametrize("hosts", ["guard.test", ["http://guard.test"], ["guard.test:8000"], [""]])
def test_allowed_hosts_are_bare_names(hosts):
    with pytest.raises(InputError, match="no scheme or port"):
        create_app(scripted_guard("George Eliot."), warm=False, allowed_hosts=hosts)


def test_the_command_allows_the_names_that_it_is_given_and_bound_by(monkeypatch):
    chosen, app = {}, typer.Typer()
    monkeypatch.setattr(GuardOptions, "build", lambda options: None)
    monkeypatch.setattr(import_module("glibguard.cli.serve"), "run", lambda *_, **__: None)
    monkeypatch.setitem(command.__wrapped__.__globals__, "create_app", lambda _, **settings: chosen.update(settings))
    app.command()(command)
    CliRunner().invoke(app, ["--host", "localhost", "--port", "0", "--allow-host", "a.test"], catch_exceptions=False)
    assert chosen["allowed_hosts"] == ("a.test", "localhost")


HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.mark.parametrize("whole", [b"", HEALTH], ids=["first request", "second request"])
@pytest.mark.parametrize("unfinished", [b"", HEALTH[:-2]], ids=["silent", "half"])
def test_a_connection_that_never_finishes_its_headers_is_closed(serve, monkeypatch, whole, unfinished):
    monkeypatch.setattr(listening.HeaderTimeoutProtocol, "seconds", 0.5)
    url, received = httpx.URL(serve(scripted_guard("George Eliot.")).url), b""
    with socket.create_connection((url.host, url.port), timeout=20) as connection, suppress(ConnectionError):
        connection.sendall(whole)
        received = connection.recv(4096) if whole else b""
        connection.sendall(unfinished)
        while part := connection.recv(4096):
            received += part
    assert received.count(b"200 OK") == bool(whole)


def test_a_request_in_hand_outlasts_the_limit_on_headers(serve, monkeypatch):
    monkeypatch.setattr(listening.HeaderTimeoutProtocol, "seconds", 0.5)
    guard = scripted_guard(lambda request: (request.cancelled.wait(20), RuntimeError())[1])
    assert serve(guard, deadline=1).post().status_code == 504
