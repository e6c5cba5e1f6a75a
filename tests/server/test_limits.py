"""The key, the limits, the deadline, faults and load."""

import asyncio
import json
import queue
import runpy
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest
from scripted import FixedTriage, scripted_guard, written

from glibguard import InputError, Verifier
from glibguard.errors import BackendError, BackendTimeoutError
from glibguard.server import create_app

SURE = "It was written by George Eliot."


class Stalled:
    """A draft that goes on until it is released or cancelled."""

    def __init__(self, first_token=False):
        self.requests, self.release, self.first_token = queue.Queue(), threading.Event(), first_token

    def __call__(self, request):
        if self.first_token and request.on_token:
            request.on_token(0, written("It"))
        self.requests.put(request)
        for _ in range(2000):
            if self.release.is_set() or request.cancelled.wait(0.01):
                break
        return written(SURE)


def start(served, body, length=None):
    """A connection on which a request has been sent."""
    connection = socket.create_connection(("127.0.0.1", httpx.URL(served.url).port), timeout=20)
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {length or len(body)}\r\n\r\n{body}".encode())
    return connection


def test_the_key_guards_all_but_health_and_the_page(serve):
    served = serve(scripted_guard(SURE), api_key="sesame")
    with pytest.raises(openai.AuthenticationError):
        served.ask()
    expected = {"/v1/models": 401, "/v1/models/scripted": 401, "/metrics": 401, "/health": 200, "/": 200}
    assert {path: served.http.get(path).status_code for path in expected} == expected
    assert served.http.post("/v1/check", headers={"authorization": "Bearer é".encode()}).status_code == 401
    served.openai.api_key = "sesame"
    assert served.ask().choices[0].message.content == SURE


def test_a_large_body_is_refused_before_it_is_read(serve):
    served = serve(scripted_guard(SURE), max_body_bytes=200, max_picture_bytes=0)
    with start(served, "", length=201) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    body = json.dumps({"messages": [{"role": "user", "content": "Who?"}]}).encode().ljust(200)
    for parts, status in (([body], 200), ([body, b" "], 413)):
        headers = {"content-type": "application/json"}
        assert served.http.post("/v1/chat/completions", content=iter(parts), headers=headers).status_code == status


def test_a_full_queue_is_a_429_and_those_that_waited_are_batched(serve):
    guard = scripted_guard(draft := Stalled())
    served = serve(guard, max_queue=4)
    with ThreadPoolExecutor(4) as clients:
        replies = [clients.submit(served.post)]
        draft.requests.get(timeout=20)
        replies += [clients.submit(served.post) for _ in range(3)]
        served.wait_for(4, "glibguard_queued")
        refused = served.post()
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert served.http.get("/health").json() == {"status": "ok"}
        draft.release.set()
    assert [reply.result().status_code for reply in replies] == [200] * 4
    assert [len(batch) for batch in guard.backend.batches] == [1, 3]
    assert served.post().status_code == 200


def test_the_deadline_stops_the_work_even_in_a_stream_or_an_upload(serve):
    served = serve(scripted_guard(draft := Stalled(first_token=True), triage=FixedTriage(False)), deadline=0.5)
    with start(served, "{", length=100) as upload:
        assert served.post().status_code == 504
        assert upload.recv(12) == b"HTTP/1.1 504"
    assert draft.requests.get(timeout=20).cancelled.wait(20)
    with pytest.raises(openai.APIError, match=r"no verdict within 0\.5 s"):
        list(served.ask(stream=True))
    served.wait_for(0, "glibguard_queued")


@pytest.mark.parametrize("stream", [False, True])
def test_a_disconnect_cancels_the_work(serve, stream):
    served = serve(scripted_guard(draft := Stalled(first_token=True), triage=FixedTriage(False)))
    with start(served, json.dumps({"messages": [{"role": "user", "content": "Who?"}], "stream": stream})):
        request = draft.requests.get(timeout=20)
        assert not request.cancelled.is_set()
    assert request.cancelled.wait(10)
    served.wait_for(1, "glibguard_requests_total", status="499")
    assert served.metric("glibguard_queued") == 0


@pytest.mark.parametrize(("error", "status"), [(BackendError, 502), (BackendTimeoutError, 504), (InputError, 400)])
def test_a_back_ends_fault_has_its_status_and_the_next_request_is_served(serve, caplog, error, status):
    guard = scripted_guard(error("The private host is down."))
    served = serve(guard)
    check = served.http.post("/v1/check", json={"question": "Who?", "answer": "Eliot."})
    for response in (served.post(), served.post(stream=True), check):
        assert response.status_code == status
        assert ("private host" in response.text, "private host" in caplog.text) == (status == 400, status != 400)
    guard.backend.draft = written(SURE)
    assert served.post().status_code == 200


def test_a_fault_in_mid_stream_ends_it_with_an_error_and_no_verdict(serve):
    def draft(request):
        request.on_token(0, written("Roses"))
        return BackendError("Killed.")

    chunks = []
    with pytest.raises(openai.APIError, match="The model failed"):
        chunks.extend(serve(scripted_guard(draft, triage=FixedTriage(False))).ask(stream=True))
    assert [(c.choices[0].delta.content, c.choices[0].finish_reason) for c in chunks] == [("", None), ("Roses", None)]


def test_warming_up_runs_every_part_and_records_no_verdict():
    used = []

    class Part:
        def needs_check(self, turn):
            used.append("triage")

        def support(self, question, pairs):
            used.append("judge")

        def probabilities(self, pairs):
            used.append("verifier")
            return [(0.0, 1.0)] * len(pairs)

    create_app(scripted_guard(SURE, judge=Part(), triage=Part(), verifier=Verifier(Part()), on_verdict=used.append))
    assert list(dict.fromkeys(used)) == ["triage", "judge", "verifier"]
    with pytest.raises(BackendError, match="Down"):
        create_app(scripted_guard(BackendError("Down.")))


@pytest.mark.parametrize("bad", [{"max_queue": 0}, {"deadline": float("nan")}, {"api_key": ""}, {"api_key": "a\n"}])
def test_bad_settings_are_refused(bad):
    with pytest.raises(InputError, match="must be"):
        create_app(scripted_guard(SURE), **bad)


def test_under_mixed_load_each_client_gets_its_own_reply(serve):
    load = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "server_load.py"))
    served = serve(scripted_guard(lambda request: written(f"Not {request.turn.question[:-1]}.")), reveal=True)
    expected = {question: (f"Not {question[:-1]}.", 7, True) for question in load["QUESTIONS"]}

    async def run():
        async with httpx.AsyncClient(base_url=served.url, timeout=60, trust_env=False) as client:
            return await load["mixed"](client, expected, requests=160)

    outcomes = asyncio.run(run())["outcomes"]
    assert (outcomes["own"], outcomes["malformed 400"], outcomes["malformed 413"]) == (128, 14, 2)
    served.wait_for(0, "glibguard_queued")
