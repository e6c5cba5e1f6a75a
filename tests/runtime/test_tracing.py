"""The span of a turn, as OpenTelemetry's SDK exports it."""

import json
from contextlib import closing

import pytest
from backends.remote.fake_server import QUESTION, FakeServer
from backends.remote.upstreams import CALL, TOOLS, Gemini
from ferry import ASKED, CANARY, DRAFT, SOUND, TRIMMED, WRONG
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from tiers import GROUNDED, pair, tier

from glibguard import BackendError, GhostGuard
from glibguard.runtime.tracing import CONTENT_VARIABLE, DRAFTS_VARIABLE


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The global provider can be set only once in a process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    for variable in (CONTENT_VARIABLE, DRAFTS_VARIABLE):
        monkeypatch.delenv(variable, raising=False)
    return exporter.get_finished_spans


async def test_a_turn_is_one_span_under_the_callers(spans):
    with trace.get_tracer("app").start_as_current_span("handler") as parent:
        verdict = await pair().aask(ASKED, max_new_tokens=40, **GROUNDED)
    span, _ = spans()
    assert (span.name, span.parent.span_id) == ("chat small", parent.get_span_context().span_id)
    assert (span.end_time - span.start_time) / 1e9 == pytest.approx(verdict.usage.seconds, abs=1e-6)
    assert dict(span.attributes) == {
        gen_ai.GEN_AI_OPERATION_NAME: "chat",
        gen_ai.GEN_AI_PROVIDER_NAME: "glibguard",
        gen_ai.GEN_AI_REQUEST_MODEL: "small",
        gen_ai.GEN_AI_REQUEST_MAX_TOKENS: 40,
        gen_ai.GEN_AI_REQUEST_TEMPERATURE: 0,
        gen_ai.GEN_AI_REQUEST_TOP_P: 1,
        gen_ai.GEN_AI_RESPONSE_ID: verdict.turn_id,
        gen_ai.GEN_AI_RESPONSE_MODEL: "large",
        gen_ai.GEN_AI_RESPONSE_FINISH_REASONS: ("stop",),
        gen_ai.GEN_AI_USAGE_INPUT_TOKENS: 7,
        gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS: 5,
        "glibguard.action": "answer",
        "glibguard.cause": "supported",
        "glibguard.risk": verdict.risk,
        "glibguard.samples": 0,
        "glibguard.fell_back": True,
    }


def test_text_is_traced_only_when_asked_for_and_drafts_have_their_own_switch(spans, monkeypatch):
    for variable in ("UNRELATED", CONTENT_VARIABLE, DRAFTS_VARIABLE):
        monkeypatch.setenv(variable, "true")
        pair(large=DRAFT).ask(ASKED, **GROUNDED)
    plain, content, drafts = spans()
    assert "ferry" not in plain.to_json()
    assert CANARY not in plain.to_json() + content.to_json()
    assert plain.attributes[gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS] == 0
    for name, text in ((gen_ai.GEN_AI_INPUT_MESSAGES, ASKED), (gen_ai.GEN_AI_OUTPUT_MESSAGES, TRIMMED)):
        assert json.loads(content.attributes[name])[0]["parts"] == [{"type": "text", "content": text}]
    assert drafts.attributes["glibguard.drafts"] == (WRONG, DRAFT)


def test_failures_and_closed_streams_are_errors_without_their_messages(spans):
    failing = tier("small", RuntimeError(ASKED))
    with pytest.raises(BackendError, match="ferry"):
        failing.ask(ASKED)
    failing.ask_many([ASKED], return_errors=True)
    events = tier("small", SOUND).stream(ASKED, **GROUNDED)
    next(events)
    events.close()
    assert [span.attributes["error.type"] for span in spans()] == [*["BackendError"] * 2, "RequestCancelledError"]
    assert all(span.status.status_code is trace.StatusCode.ERROR and "ferry" not in span.to_json() for span in spans())


def test_a_remote_tool_loop_is_a_client_span_with_calls_and_results(spans, monkeypatch):
    monkeypatch.setenv(CONTENT_VARIABLE, "true")
    with closing(FakeServer()) as server:
        Gemini(server, reasoning_content="Look.")
        guard, asked = server.guard(policy=GhostGuard(abstain_above=None)), {"role": "user", "content": QUESTION}
        call_id = guard.ask([asked], tools=TOOLS).call_id(0)
        called = {"role": "assistant", "tool_calls": [CALL | {"id": call_id}]}
        guard.ask([asked, called, {"role": "tool", "tool_call_id": call_id, "content": "Paris."}], tools=TOOLS)
    first, second = spans()
    address = first.attributes["server.address"], first.attributes["server.port"]
    assert (first.kind, address) == (trace.SpanKind.CLIENT, server.server_address)
    (said,) = json.loads(first.attributes[gen_ai.GEN_AI_OUTPUT_MESSAGES])
    call = {"type": "tool_call", "id": "7", "name": "capital", "arguments": {"country": "France"}}
    assert (said["parts"], said["finish_reason"]) == ([{"type": "reasoning", "content": "Look."}, call], "tool_call")
    _, earlier, result = json.loads(second.attributes[gen_ai.GEN_AI_INPUT_MESSAGES])
    assert earlier["parts"] == [call | {"arguments": CALL["function"]["arguments"]}]
    assert result["parts"] == [{"type": "tool_call_response", "id": "7", "response": "Paris."}]
