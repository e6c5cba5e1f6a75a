"""Against LiteLLM's proxy in front of llama.cpp, which `scripts/test-servers.sh litellm` starts."""

import os

import pytest
from scripted import FixedTriage

from glibguard import ContextLengthError, GhostGuard, GuardedGenerator, RateLimitError
from glibguard.judges import LexicalJudge
from glibguard.turn.request import Request

URL, KEY = os.environ.get("GLIBGUARD_TEST_SERVER"), "sk-only-for-tests-on-loopback"
QUESTION, ANSWER = "What is the capital of France?", "The capital of France is Paris."
PARAMETERS = {"type": "object", "properties": {"country": {"enum": ["France"]}}, "required": ["country"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "capital", "description": "Finds one.", "parameters": PARAMETERS, "strict": True},
    }
]

pytestmark = pytest.mark.skipif(
    os.environ.get("GLIBGUARD_TEST_SERVER_KIND") != "litellm", reason="run scripts/test-servers.sh litellm"
)


def guarded(model):
    parts = {"judge": LexicalJudge(), "triage": FixedTriage(), "policy": GhostGuard(abstain_above=None, max_samples=3)}
    return GuardedGenerator.from_server(URL, model=model, api_key=lambda: KEY, **parts)


@pytest.fixture(scope="module", params=["chat", "responses", "anthropic"])
def guard(request):
    return guarded(request.param)


def test_a_question_is_answered_with_whatever_signals_the_api_has(guard):
    verdict = guard.ask(QUESTION, max_new_tokens=16)
    scored = guard.identity["model"] == "chat"
    assert (verdict.text, verdict.signals) == (ANSWER, ("logprob",) * scored)
    assert scored or verdict.usage.samples == 3


def test_a_stream_gives_the_same_reply(guard):
    *events, last = guard.stream(QUESTION, live=True, max_new_tokens=16)
    assert "".join(event.text for event in events) == last.verdict.text == ANSWER


def test_a_tools_result_reaches_the_model(guard):
    call = {"id": "call_1", "type": "function", "function": {"name": "capital", "arguments": {"country": "France"}}}

    def prompt_tokens(result):
        messages = [
            {"role": "user", "content": QUESTION},
            {"role": "assistant", "content": "<think>Look it up.</think>", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_1", "content": result},
        ]
        return guard.backend.draft(Request.build(messages, tools=TOOLS, max_new_tokens=4)).prompt_tokens

    assert prompt_tokens("Paris Paris Paris Paris") == prompt_tokens("Paris") + 3


def test_a_long_prompt_is_known_through_the_gateway(guard):
    with pytest.raises(ContextLengthError):
        guard.ask("word " * 600)


def test_a_rate_limit_keeps_its_meaning():
    with pytest.raises(RateLimitError):
        guarded("limited").ask(QUESTION)
