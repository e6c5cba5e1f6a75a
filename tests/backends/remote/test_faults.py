"""A server that fails gives one of our errors, which shows neither a draft nor the key."""

import json
import logging
import traceback

import pytest
from backends.remote.fake_server import QUESTION, FakeServer, Raw, choice, chunk, completion, entries, error

from glibguard import GhostGuard
from glibguard.errors import BackendError, BackendTimeoutError, InputError

DRAFT, KEY = "Zanzibar", "sk-quince"
LEAK = f"{DRAFT} {KEY}"
WHOLE = json.dumps(completion(choice(DRAFT))).encode()

FAULTS = {
    "500": (error(500, LEAK), BackendError, "HTTP 500"),
    "429": (error(429, LEAK), BackendError, "rate limiting"),
    "401": (error(401, LEAK), BackendError, "api_key"),
    "404": (error(404, LEAK), BackendError, "model's name"),
    "400": (error(400, f"bad seed {LEAK}"), InputError, "mentioning seed"),
    "too long": (error(400, f"maximum context length {LEAK}"), InputError, "Shorten the prompt"),
    "killed": (Raw([WHOLE[:80]], headers={"content-length": "999"}), BackendError, "dropped the connection"),
    "html": (Raw([f"<p>{LEAK}".encode()]), BackendError, "OpenAI's format"),
    "not UTF-8": (Raw([b'{"a": "\xff"}']), BackendError, "OpenAI's format"),
    "list": ([LEAK], BackendError, "OpenAI's format"),
    "no choices": (completion(), BackendError, "OpenAI's format"),
    "aborted": (completion(choice(DRAFT, finish="abort")), BackendError, "unfinished"),
    "no finish": (completion(choice(DRAFT, finish=None)), BackendError, "unfinished"),
    "content": (completion(choice([LEAK], None)), BackendError, "OpenAI's format"),
}


def shown(caught):
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_draft_or_a_sample_is_an_error(server, caplog, fault):
    reply, kind, message = FAULTS[fault]
    caplog.set_level(logging.DEBUG)
    guard = server.guard(server.backend(api_key=KEY, max_retries=0), policy=GhostGuard.exhaustive(3))
    for server.answer in (reply, lambda body: reply if body["temperature"] else completion(choice(DRAFT))):
        with pytest.raises(kind, match=message) as caught:
            guard.ask(QUESTION)
        assert not any(secret in shown(caught) + caplog.text for secret in (DRAFT, KEY))


def test_a_rate_limit_is_waited_out(server):
    server.answer = lambda body: error(429) if len(server.asked) < 3 else completion(choice("Paris."))
    assert (server.draft().text, len(server.asked)) == ("Paris.", 3)


def test_a_server_that_is_down_is_named(server):
    guard = server.guard(server.backend(max_retries=0))
    server.close()
    with pytest.raises(BackendError, match=f"{server.url} cannot be reached"):
        guard.ask(QUESTION)


def test_a_failed_first_contact_is_tried_again(server):
    guard = server.guard()
    server.refuse = lambda body: error(503)
    with pytest.raises(BackendError, match="HTTP 503"):
        guard.ask(QUESTION)
    server.refuse = lambda body: None
    assert guard.ask(QUESTION).signals == ("logprob",)


def test_a_server_that_refuses_all_chat_is_not_the_users_fault(server):
    server.refuse = lambda body: error(400, "The model has no chat template")
    with pytest.raises(BackendError, match=r"mentioning .*chat template"):
        server.draft()


@pytest.mark.parametrize("how", ["drips", "is busy for long"])
def test_the_time_out_covers_the_whole_exchange(server, how):
    server.answer = Raw(server.drip(b"{")) if how == "drips" else error(503, headers={"retry-after-ms": "30000"})
    with pytest.raises(BackendTimeoutError, match=r"within 0\.7 s"):
        server.guard(server.backend(timeout=0.7)).ask(QUESTION)


def test_a_redirect_is_not_followed(server):
    elsewhere = FakeServer()
    server.answer = Raw([], 307, {"location": f"{elsewhere.url}/chat/completions"})
    with pytest.raises(BackendError, match="redirects"):
        server.draft()
    elsewhere.close()
    assert not elsewhere.headers


@pytest.mark.parametrize("end", [b"", b"data: {Zanzibar\n\n", b'data: {"error": {"message": "Zanzibar"}}\n\n'])
def test_a_stream_that_breaks_off_releases_nothing(server, end):
    server.answer = Raw([chunk(entries(DRAFT), content=DRAFT), end])
    with pytest.raises(BackendError) as caught:
        next(server.guard().stream(QUESTION))
    assert DRAFT not in shown(caught)


def test_closing_a_stream_hangs_up_on_the_server(server):
    server.answer = Raw(server.drip(chunk(entries("Paris"), content="Paris")))
    stream = server.guard(policy=GhostGuard(abstain_above=None)).stream(QUESTION, live=True)
    assert next(stream).text == "Paris"
    stream.close()
    assert server.hung_up.wait(20)


def test_one_failing_request_leaves_the_others_their_verdicts(server):
    server.answer = error(500)
    failed, fine = server.guard().ask_many([QUESTION, "Which word?"], return_errors=True)
    assert isinstance(failed, BackendError)
    assert fine.draft == "word 0"
