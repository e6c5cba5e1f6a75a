"""A span for each turn, by OpenTelemetry's GenAI conventions. It does nothing until a tracer provider is set up."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from functools import cache
from importlib import import_module
from typing import Any
from urllib.parse import urlsplit

from glibguard.turn.generation import FinishReason, split_reasoning
from glibguard.turn.messages import Message, parts_of, plain_id
from glibguard.turn.request import Request
from glibguard.verdict import Verdict

CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
#: A variable of our own, since an operator may have set the standard one for another library.
DRAFTS_VARIABLE = "GLIBGUARD_TRACE_DRAFTS"

_ON = ("true", "1", "span_only", "span_and_event")


@cache
def _api() -> Any:
    try:
        return import_module("opentelemetry.trace")
    except ImportError:
        return None


def trace_turn(
    request: Request | None, outcome: Verdict | BaseException, seconds: float, url: str | None = None
) -> None:
    """Write the span of a turn that has just ended, under the caller's current span. `url` is the model's server."""
    if (api := _api()) is None:
        return
    operation = "chat" if request is None or request.answer is None else "check"
    model = _first_verdict(outcome).model if isinstance(outcome, Verdict) else None
    server = urlsplit(url or "")
    known = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": "glibguard",
        "gen_ai.request.model": model,
        "server.address": server.hostname,
        "server.port": server.port or {"http": 80, "https": 443}.get(server.scheme),
    }
    ended = time.time_ns()
    span = api.get_tracer("glibguard").start_span(
        f"{operation} {model}" if model else operation,
        kind=api.SpanKind.CLIENT if url else api.SpanKind.INTERNAL,
        attributes=_given(known),
        start_time=ended - round(seconds * 1e9),
    )
    if span.is_recording():
        span.set_attributes(_given(_asked(request) if request else {}))
        if isinstance(outcome, Verdict):
            span.set_attributes(_given(_decided(outcome) | dict(_content(outcome))))
        else:
            # Its message may quote the prompt.
            span.set_attribute("error.type", type(outcome).__name__)
            span.set_status(api.StatusCode.ERROR)
    span.end(ended)


def _given(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _first_verdict(verdict: Verdict) -> Verdict:
    return _first_verdict(verdict.earlier) if verdict.earlier else verdict


def _asked(request: Request) -> dict[str, Any]:
    decoding = request.decoding
    return {
        "gen_ai.response.id": request.turn_id,
        "gen_ai.request.max_tokens": int(decoding.max_new_tokens),
        "gen_ai.request.temperature": float(decoding.temperature),
        "gen_ai.request.top_p": float(decoding.top_p),
    }


def _decided(verdict: Verdict) -> dict[str, Any]:
    usage = verdict.usage if _is_on(DRAFTS_VARIABLE) else verdict.public_usage
    return {
        "gen_ai.response.id": verdict.turn_id,
        "gen_ai.response.model": verdict.model,
        "gen_ai.response.finish_reasons": [_finish_reason(verdict)],
        "gen_ai.usage.input_tokens": usage.prompt_tokens,
        "gen_ai.usage.output_tokens": usage.draft_tokens + usage.sample_tokens,
        "glibguard.action": verdict.action.value,
        "glibguard.cause": verdict.cause.value,
        "glibguard.risk": verdict.risk,
        "glibguard.samples": usage.samples,
        "glibguard.fell_back": verdict.earlier is not None,
    }


def _content(verdict: Verdict) -> Iterator[tuple[str, Any]]:
    if _is_on(CONTENT_VARIABLE) and verdict.request:
        calls = [{"id": plain_id(verdict.call_id(n)), **vars(call)} for n, call in enumerate(verdict.tool_calls)]
        reasoning, text = split_reasoning(verdict.text)
        said = {"content": "" if calls else text, "reasoning_content": reasoning, "tool_calls": calls}
        served = _message({"role": "assistant", **said}) | {"finish_reason": _finish_reason(verdict)}
        yield "gen_ai.input.messages", json.dumps(list(map(_message, verdict.request.messages)), default=str)
        yield "gen_ai.output.messages", json.dumps([served])
    if _is_on(DRAFTS_VARIABLE):
        yield "glibguard.drafts", _drafts(verdict)


def _drafts(verdict: Verdict) -> list[str]:
    return [*(_drafts(verdict.earlier) if verdict.earlier else ()), verdict.draft]


def _finish_reason(verdict: Verdict) -> str:
    reason = FinishReason.STOP if verdict.withholds else verdict.finish_reason
    return "tool_call" if reason is FinishReason.TOOL_CALLS else reason.value


def _message(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]] = [
        {"type": "text", "content": part} if isinstance(part, str) else part.to_part() for part in parts_of(message)
    ]
    if message["role"] == "tool":
        result = {"type": "tool_call_response", "id": message.get("tool_call_id"), "response": message["content"]}
        parts = [result, *(part for part in parts if part["type"] != "text")]
    if reasoning := message.get("reasoning_content"):
        parts.insert(0, {"type": "reasoning", "content": reasoning})
    calls = message.get("tool_calls")
    # Only a back end validates calls, and `Verifier` has none.
    parts += [_call(call) for call in calls if isinstance(call, Mapping)] if isinstance(calls, list | tuple) else []
    return {"role": message["role"], "parts": parts}


def _call(call: Mapping[str, Any]) -> dict[str, Any]:
    function = call["function"] if isinstance(call.get("function"), Mapping) else call
    return {"type": "tool_call", "id": call.get("id"), **{name: function.get(name) for name in ("name", "arguments")}}


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in _ON
