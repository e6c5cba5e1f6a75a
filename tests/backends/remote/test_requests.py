"""What is sent: samples, fields that a server refuses, names and keys."""

import subprocess
import sys
import threading

import pytest
from backends.remote.fake_server import QUESTION, choice, completion, error

from glibguard.backends.remote import RemoteBackend
from glibguard.errors import InputError
from glibguard.turn.request import Request
from glibguard.turn.sampling import SampleRequest


def by_seed(body, most=100, step=1):
    return completion(*(choice(f"Seed {body['seed'] + step * i}") for i in range(min(most, body.get("n", 1)))))


@pytest.mark.parametrize(
    ("script", "requests"),
    [
        pytest.param(by_seed, [1, 1], id="honoured"),
        pytest.param(lambda body: by_seed(body, most=1), [5, 5], id="ignored"),
        pytest.param(lambda body: by_seed(body, step=0), [5, 5], id="one seed for all"),
        pytest.param(lambda body: by_seed(body, most=3), [6, 5], id="silently capped"),
        pytest.param(lambda body: error(400) if body.get("n", 1) > 4 else by_seed(body), [6, 5], id="capped"),
        pytest.param(lambda body: error(400) if "n" in body else by_seed(body), [5, 5], id="refused"),
        pytest.param(lambda body: error(500) if "n" in body else by_seed(body), [5, 5], id="fails"),
    ],
)
def test_every_sample_has_its_own_seed_however_n_is_treated(server, script, requests):
    server.answer = server.other = script
    backend, request = server.backend(), Request.build(QUESTION)
    texts, counts = [], []
    for start in (0, 5):
        server.asked.clear()
        texts += [sample.text for sample in backend.sampler(request).sample(SampleRequest(start, 5, 16))]
        counts.append(len(server.asked))
    first = int(texts[0].split()[1])
    assert texts == [f"Seed {first + i}" for i in range(10)]
    assert counts == requests


def test_samples_are_drawn_from_the_whole_distribution_and_shortened(server):
    server.answer = completion(choice("Paris is the one."))
    request = Request.build(QUESTION, temperature=0.3, top_p=0.5)
    (sample,) = server.backend().sampler(request).sample(SampleRequest(0, 1, 16, lambda text: "is" in text.split()))
    wanted = {"temperature": 1, "top_p": 1, "top_k": -1, "min_p": 0, "max_tokens": 16}
    assert {field: server.asked[0][field] for field in wanted} == wanted
    assert sample.text == "Paris is"


def test_requests_and_separate_samples_do_not_wait_for_each_other(server):
    together = threading.Barrier(6, timeout=20)
    server.other = completion(choice("one"))
    server.answer = lambda body: (together.wait(), completion(choice("Paris.")))[1]
    assert len(server.backend().sampler(Request.build(QUESTION)).sample(SampleRequest(0, 6, 16))) == 6
    server.answer = lambda body: (body["temperature"] or together.wait(), completion(choice("Paris.")))[1]
    assert [verdict.text for verdict in server.guard().ask_many([QUESTION] * 6)] == ["Paris."] * 6
    assert not together.broken


@pytest.mark.parametrize(
    ("refused", "signals"),
    [({"top_k", "min_p"}, "logprob"), ({"top_k", "min_p", "max_tokens", "temperature", "top_p", "logprobs"}, "none")],
)
def test_only_the_fields_that_a_server_refuses_are_left_out(server, refused, signals):
    server.refuse = lambda body: refused & body.keys() and error(400)
    server.other = lambda body: completion(choice("one", ... if "logprobs" in body else None))
    backend = server.backend()
    assert backend.draft(Request.build(QUESTION)).text == "Paris."
    (body,) = server.asked
    assert {"seed", "temperature", "top_p", "logprobs"} - refused <= body.keys()
    assert body["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] == 256
    assert backend.identity["signals"] == signals


def test_earlier_tool_calls_are_sent_in_openais_format(server):
    call = {"id": "7", "function": {"name": "look", "arguments": {"city": "Köln"}}}
    messages = [
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "7", "content": "Paris"},
    ]
    server.backend().draft(Request.build(messages))
    function = {"name": "look", "arguments": '{"city": "Köln"}'}
    assert server.asked[0]["messages"][1]["tool_calls"] == [{"id": "7", "type": "function", "function": function}]


@pytest.mark.parametrize("option", [{"n": 2}, {"logprobs": False}, {"logits_processor": [print]}])
def test_an_option_that_cannot_be_sent_is_named(server, option):
    with pytest.raises(InputError, match=f"^{next(iter(option))} "):
        server.draft(**option)
    assert not server.headers


def test_the_identity_names_the_checkpoint_and_adapter_behind_a_name(server):
    server.models = [
        {"id": "chat", "root": "/models/Smol", "owned_by": "vllm"},
        {"id": "legal", "root": "/adapters/legal", "parent": "chat", "owned_by": "vllm"},
    ]
    found = [server.backend(model=name).identity for name in ("chat", "legal")]
    assert [(each["model"], each["adapter"]) for each in found] == [("Smol", "none"), ("Smol", "legal")]
    for name in (None, "other"):
        with pytest.raises(InputError, match="It lists: 'chat', 'legal'"):
            server.backend(model=name).draft(Request.build(QUESTION))


def test_a_named_model_needs_no_listing(server):
    server.models = error(404)
    assert server.backend(model="hosted").identity["model"] == "hosted"


@pytest.mark.parametrize("key", [None, "ours"])
def test_nothing_meant_for_openai_is_sent(server, monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "theirs")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: theirs\nAuthorization: Bearer theirs")
    server.backend(api_key=key).draft(Request.build(QUESTION))
    assert "theirs" not in str(server.headers)
    assert {headers.get("authorization") for headers in server.headers} == {key and "Bearer ours"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"url": "127.0.0.1:1"},
        {"url": "http://me:secret@127.0.0.1:1"},
        {"url": "http://127.0.0.1:1/v1?key=secret"},
        {"url": "http://127.0.0.1:secret"},
        {"url": None},
        {"api_key": "secret\nmore"},
        {"timeout": 0},
        {"timeout": float("nan")},
        {"concurrency": 0},
        {"top_logits": 5},
    ],
)
def test_bad_arguments_are_refused_without_showing_secrets(arguments):
    with pytest.raises(InputError) as caught:
        RemoteBackend(**{"url": "http://127.0.0.1:1", **arguments})
    assert "secret" not in str(caught.value)


def test_it_loads_no_torch_and_works_after_a_fork(server):
    program = f"""
import os, sys
from glibguard.backends.remote import RemoteBackend
from glibguard.turn.request import Request
backend = RemoteBackend({server.url.removesuffix("/v1")!r}, timeout=20)
backend.identity
if os.fork() == 0:
    print(backend.draft(Request.build({QUESTION!r})).text, "torch" in sys.modules)
else:
    os.wait()
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "Paris. False\n"


def test_a_missing_client_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    monkeypatch.delitem(sys.modules, "glibguard.backends.remote")
    with pytest.raises(InputError, match=r"pip install 'glibguard\[remote\]'"):
        import glibguard.backends.remote  # noqa: F401
