"""What is particular to Ollama, SGLang, Azure, OpenAI and vLLM."""

import numpy as np
import pytest
from backends.remote.fake_server import QUESTION, Raw, choice, completion, entry, error, event
from backends.remote.upstreams import Ollama
from scipy.special import log_softmax

from glibguard import BackendError, GhostGuard, InputError
from glibguard.backends.remote import RemoteBackend
from glibguard.text.structure import ToolCall, tool_calls
from glibguard.turn.request import Request

PASSAGE = "Paris is in France. " * 20
HISTORY = [{"role": "user", "content": PASSAGE}, {"role": "assistant", "content": "I see."}]
TOOLS = [{"type": "function", "function": {"name": "weather"}}]
LOGITS = np.array([4.0, 3.5, 2.0, -1.0])


@pytest.mark.parametrize("behind_gateway", [False, True])
def test_a_prompt_that_ollama_would_shorten_is_refused(server, behind_gateway):
    Ollama(server, behind_gateway=behind_gateway)
    guard = server.guard()
    assert guard.ask(QUESTION).draft == "Paris."
    for prompt in (PASSAGE + QUESTION, [*HISTORY, {"role": "user", "content": QUESTION}]):
        with pytest.raises(InputError, match="too long"):
            guard.ask(prompt)


def test_ollama_samples_from_the_whole_distribution(server):
    ollama, guard = Ollama(server), server.guard(policy=GhostGuard.exhaustive(3))
    assert guard.identity["signals"] == "logprob"
    ollama.bodies.clear()
    guard.ask(QUESTION, top_k=5, reasoning_effort="none", response_format={"type": "json_object"})
    assert [body["options"]["top_k"] for body in ollama.bodies] == [5, -1, -1, -1]
    assert [body["options"].get("repeat_penalty") for body in ollama.bodies] == [None, 1, 1, 1]
    assert {(body["think"], body["format"]) for body in ollama.bodies} == {(False, "json")}
    # On some releases, setting this reloads the model.
    assert not any("shift" in body for body in ollama.bodies)


def test_ollamas_stream_is_split_only_at_line_feeds(server):
    Ollama(server).message = {"content": "Paris\x85is it."}
    *events, last = server.guard(policy=GhostGuard(abstain_above=None, max_samples=0)).stream(QUESTION, live=True)
    assert [event.text for event in events] == ["Paris", "\x85is", " it", "."]
    assert last.verdict.usage.prompt_tokens == 6


def test_tool_calls_and_thinking_cross_to_ollama_and_back(server):
    ollama, call = Ollama(server), {"id": "7", "function": {"name": "weather", "arguments": {"city": "Köln"}}}
    backend = server.backend()
    assert backend.identity["model"] == "fake"
    ollama.message = {"content": "", "thinking": "Again.", "tool_calls": [call]}
    messages = [
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "7", "content": "Rain"},
    ]
    draft = backend.draft(Request.build(messages, tools=TOOLS))
    assert (tool_calls(draft.reply), draft.finish_reason) == ((ToolCall("weather", {"city": "Köln"}),), "tool_calls")
    assert draft.text.startswith("<think>Again.</think>")
    _, called, result = ollama.bodies[-1]["messages"]
    assert (called["tool_calls"], result["tool_name"], ollama.bodies[-1]["tools"]) == ([call], "weather", TOOLS)


def second_best(tempered):
    """A server that writes the second-best token, with SGLang's log-probabilities if `tempered`."""

    def reply(body):
        values = log_softmax(LOGITS / ((body["temperature"] or 1) if tempered else 1)).tolist()
        best = [{"logprob": value} for value in values[: body["top_logprobs"]]]
        return completion(choice("Paris", [entry("Paris", values[1]) | {"top_logprobs": best}]))

    return reply


@pytest.mark.parametrize("tempered", [False, True])
@pytest.mark.parametrize("temperature", [0, 0.2, 1, 1.6])
def test_log_probabilities_are_those_before_the_temperature(server, tempered, temperature):
    server.answer = server.other = second_best(tempered)
    assert server.draft(temperature=temperature).trace.logprob == pytest.approx([log_softmax(LOGITS)[1]])


def test_a_temperature_that_cannot_be_undone_leaves_no_signals(server):
    server.answer = server.other = second_best(tempered=True)
    assert server.draft(temperature=0.01).trace.signals == ()


@pytest.mark.parametrize(("key", "sent"), [("k3y", ("k3y", None)), ("a.b.c", (None, "Bearer a.b.c"))])
@pytest.mark.parametrize("route", ["", "/chat/completions"])
def test_an_azure_deployment_is_reached_with_its_version_and_key(server, key, sent, route):
    url = f"{server.url.removesuffix('/v1')}/openai/deployments/chat{route}?api-version=2024-10-21"
    backend = RemoteBackend(url, api_key=key)
    assert (backend.draft(Request.build(QUESTION)).text, backend.identity["model"]) == ("Paris.", "chat")
    assert set(server.paths) == {"/openai/deployments/chat/chat/completions?api-version=2024-10-21"}
    assert {(headers.get("api-key"), headers.get("authorization")) for headers in server.headers} == {sent}


def test_a_long_prompt_is_known_by_its_code_alone(server):
    said = {"message": "Input tokens exceed the configured limit.", "code": "context_length_exceeded"}
    server.answer = error(400, **said)
    with pytest.raises(InputError, match="too long"):
        server.draft()
    server.answer = Raw([event({"error": said})])
    with pytest.raises(InputError, match="too long"):
        next(server.guard().stream(QUESTION))


@pytest.mark.parametrize(
    ("status", "said", "kind", "flags"),
    [
        (400, "requires --enable-auto-tool-choice and --tool-call-parser", InputError, "choice and --tool-call-parser"),
        (500, "tools param requires --jinja flag", BackendError, "--jinja"),
    ],
)
def test_the_flags_that_a_server_asks_for_are_named_and_nothing_else(server, status, said, kind, flags):
    server.answer = error(status, f"{said} --zanzibar")
    with pytest.raises(kind, match=f"started with .*{flags}") as caught:
        server.draft(tools=TOOLS)
    assert "zanzibar" not in str(caught.value)
