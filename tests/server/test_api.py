"""The wire format, as the official client reads it."""

import json
import runpy
import sys
import threading
from dataclasses import replace
from pathlib import Path

import openai
import pytest
from scripted import FixedTriage, scripted_guard, written

from glibguard import GhostGuard, Trace
from glibguard.turn.generation import FinishReason

ROOT = Path(__file__).parents[2]
SURE = "It was written by George Eliot."
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]
CALL = '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'


def last_request(guard):
    return guard.backend.batches[-1][0]


def test_a_reply_has_the_text_the_usage_and_the_verdict(serve):
    guard = scripted_guard(SURE)
    reply = serve(guard).ask()
    openai.types.chat.ChatCompletion.model_validate(reply.to_dict())
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (SURE, "stop")
    assert (reply.model, reply.usage.prompt_tokens, reply.usage.total_tokens) == ("scripted", 7, 14)
    assert (reply.glibguard["action"], reply.glibguard["risk"]) == ("answer", guard.ask("Who wrote Middlemarch?").risk)


def test_a_stream_joins_to_the_same_reply(serve):
    chunks = list(serve(scripted_guard(SURE)).ask(stream=True, stream_options={"include_usage": True}))
    *content, last, usage = [openai.types.chat.ChatCompletionChunk.model_validate(c.to_dict()) for c in chunks]
    assert content[0].choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content for chunk in content) == SURE
    assert [chunk for chunk in chunks if "glibguard" in chunk.model_extra] == [chunks[-2]]
    assert (last.choices[0].finish_reason, usage.choices, usage.usage.completion_tokens) == ("stop", [], 7)
    assert len({chunk.id for chunk in chunks}) == 1


@pytest.mark.parametrize("settings", [{"triage": FixedTriage(False)}, {"policy": GhostGuard(abstain_above=None)}])
def test_text_that_cannot_be_withheld_arrives_while_the_model_writes(serve, settings):
    received = threading.Event()

    def draft(request):
        request.on_token(0, written("It"))
        return written(SURE) if received.wait(20) else RuntimeError("The first token was held back.")

    texts = []
    for chunk in serve(scripted_guard(draft, **settings)).ask(stream=True):
        texts.append(chunk.choices[0].delta.content or "")
        received.set()
    assert (texts[1], "".join(texts)) == ("It", SURE)


def test_the_usual_parameters_reach_the_guard_and_nothing_else_does(serve):
    guard = scripted_guard(SURE)
    served = serve(guard, max_tokens=100)
    neutral = {"n": 1, "frequency_penalty": 0.0, "response_format": {"type": "text"}, "user": "u", "logit_bias": None}
    served.ask(max_completion_tokens=9, temperature=0.5, top_p=0.9, seed=3, stop="END", **neutral)
    got = last_request(guard).decoding
    assert (got.max_new_tokens, got.temperature, got.top_p, got.seed, got.stop) == (9, 0.5, 0.9, 3, ("END",))
    assert got.extra == {}
    served.ask(extra_body={"glibguard": {"context": ["A passage."], "choices": ["Eliot", "Austen"]}})
    request = last_request(guard)
    assert (request.turn.context, request.turn.choices) == (("A passage.",), ("Eliot", "Austen"))
    assert request.decoding.max_new_tokens == 100


@pytest.mark.parametrize("stream", [False, True])
def test_what_cannot_be_honoured_is_a_400_that_names_it(serve, stream):
    guard = scripted_guard(SURE)
    served = serve(guard, max_tokens=100)
    refused = {
        "n": 2,
        "max_tokens": -1,
        "max_completion_tokens": 0,
        "temperature": "hot",
        "seed": True,
        "stop": ["x"] * 17,
        "top_logprobs": 3,
        "presence_penalty": 1,
        "logit_bias": {"5": 100},
        "response_format.type": "yaml",
        "tool_choice": {"type": "function", "function": {"name": "absent"}},
        "repetition_penalty": 2,
        "abstain_above": 1,
        "glibguard.abstain_above": 1,
        "glibguard.reveal": True,
    }
    for name, value in refused.items():
        outer, _, inner = name.partition(".")
        with pytest.raises(openai.BadRequestError) as raised:
            served.ask(stream=stream, extra_body={outer: {inner: value} if inner else value})
        assert (raised.value.param, raised.value.type) == (name, "invalid_request_error")
    assert guard.backend.batches == []


def test_malformed_bodies_are_400s(serve):
    served = serve(scripted_guard(SURE))
    user = {"role": "user", "content": "Hi"}
    call = {"id": "1", "function": {"name": "f", "arguments": "{"}}
    messages = [[], [7], [{"role": "king", "content": "Hi"}], [{"role": "user"}], [user, {**user, "role": "assistant"}]]
    messages += [[{**user, "content": content}] for content in ("\ud800", " ", [{"type": "image_url"}], {"a": 1})]
    messages += [[user, {"role": "assistant", "tool_calls": calls}, user] for calls in ("x", [7], [call])]
    bodies = [b"", b"{", b"\xff", b"null", b"[" * 100_000, b'{"messages": [], "top_p": NaN}']
    for body in bodies + [json.dumps({"messages": bad}).encode() for bad in messages]:
        for path in ("/v1/chat/completions", "/v1/check"):
            response = served.http.post(path, content=body, headers={"content-type": "application/json"})
            assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error"), body
    assert served.http.post("/v1/check", data={"question": "Who?"}).status_code == 415
    assert served.http.get("/v1/check").headers["allow"] == "POST"
    assert served.http.post("/v1/embeddings").json()["error"]["code"] == "unknown_route"


def test_logprobs_are_the_models_and_absent_where_it_gave_none(serve):
    reply = serve(scripted_guard(written(SURE, {"by": 0.25}))).ask(logprobs=True)
    tokens = [(token.token, token.logprob) for token in reply.choices[0].logprobs.content]
    assert tokens[2:5] == [(" written", 0), (" by", -0.25), (" George", 0)]
    blind = replace(written(SURE), trace=Trace())
    assert serve(scripted_guard(blind, triage=FixedTriage(False))).ask(logprobs=True).choices[0].logprobs is None


def test_a_cut_reply_says_so(serve):
    guard = scripted_guard(written("Roses are red and", finish=FinishReason.LENGTH), triage=FixedTriage(False))
    assert serve(guard).ask().choices[0].finish_reason == "length"


def test_a_tool_call_goes_out_and_its_result_comes_back(serve):
    guard = scripted_guard(CALL + CALL, triage=FixedTriage(False))
    served, messages = serve(guard), [{"role": "user", "content": "Weather in Oslo?"}]
    with served.openai.chat.completions.stream(model="any", messages=messages, extra_body={"tools": TOOLS}) as stream:
        streamed = stream.get_final_completion()
    whole = served.ask(tools=TOOLS, parallel_tool_calls=False)
    for choice, count in ((streamed.choices[0], 2), (whole.choices[0], 1)):
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls]
        assert (calls, choice.finish_reason) == ([("weather", {"city": "Oslo"})] * count, "tool_calls")
        assert not choice.message.content

    message = whole.choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Rain."}
    reply = served.ask(messages=[*messages, message, result], tools=TOOLS, tool_choice="none")
    request = last_request(guard)
    assert request.messages[1]["tool_calls"][0]["function"] == {"name": "weather", "arguments": {"city": "Oslo"}}
    assert (request.turn.context, list(request.decoding.tools)) == (("Rain.",), [])
    assert (reply.choices[0].message.tool_calls, reply.choices[0].finish_reason) == (None, "stop")


def test_check_judges_the_clients_text(serve):
    served = serve(scripted_guard(lambda request: written(request.answer, {"Austen": 9})))

    def action(question, answer):
        return served.http.post("/v1/check", json={"question": question, "answer": answer}).json()["glibguard"][
            "action"
        ]

    assert action("Who wrote Middlemarch?", "George Eliot.") == "answer"
    assert action([{"role": "user", "content": "Who wrote Middlemarch?"}], "Austen.") == "abstain"


def test_models(serve):
    guard = scripted_guard(SURE)
    guard.backend.identity["model"] = "maker/model"
    models = serve(guard).openai.models
    assert [model.id for model in models.list()] == [models.retrieve("maker/model").id] == ["maker/model"]
    with pytest.raises(openai.NotFoundError):
        models.retrieve("other")


def test_metrics_count_actions_risk_samples_and_statuses(serve):
    served = serve(scripted_guard(written(SURE, 0.1), policy=GhostGuard.exhaustive(4)))
    verdicts = [served.ask().glibguard for _ in range(2)]
    served.post(n=2)
    served.wait_for(1, "glibguard_requests_total", route="chat", status="400")
    assert served.metric("glibguard_verdicts_total", action=verdicts[0]["action"]) == 2
    assert served.metric("glibguard_risk_sum") == pytest.approx(sum(verdict["risk"] for verdict in verdicts))
    assert (served.metric("glibguard_samples_sum"), served.metric("glibguard_request_seconds_count")) == (8, 2)


@pytest.mark.slow
def test_a_real_model_says_over_http_what_it_says_in_python(serve, guard, monkeypatch, capsys):
    served = serve(guard, warm=True)
    monkeypatch.setattr(sys, "argv", ["openai_client.py", f"{served.url}/v1"])
    runpy.run_path(str(ROOT / "examples" / "openai_client.py"))
    direct = guard.ask("What is the capital of France?", max_new_tokens=24)
    printed = capsys.readouterr().out
    assert "Paris" in direct.text
    assert printed.startswith(f"{direct.text}\n[{direct.action}] {direct.reason}\n")
    assert "Lyon: [abstain]" in printed or "Lyon: [flag]" in printed
    with pytest.raises(openai.BadRequestError, match="context window"):
        served.ask("word " * 9000, stream=True)
