"""A canary in the draft and its samples, looked for in all that a client or a log can see."""

import json
import logging

import pytest
from scripted import scripted_guard, written

from glibguard import GhostGuard

CANARY = "Zanzibar"
DRAFT = f"It was written by {CANARY}."
CALL = f'<tool_call>{{"name": "look_up", "arguments": {{"author": "{CANARY}"}}}}</tool_call>'
TOOLS = [{"type": "function", "function": {"name": "look_up"}}]


def withholding(draft=DRAFT, **settings):
    samples = [f"{CANARY} Smith.", "Jane Austen.", "Mark Twain.", "Leo Tolstoy."]
    return scripted_guard(written(draft, 8), samples, policy=GhostGuard.exhaustive(4), **settings)


class BrokenJudge:
    def support(self, question, pairs):
        raise ValueError(f"Cannot judge {pairs} for {question}")


@pytest.mark.parametrize("draft", [DRAFT, CALL])
def test_an_abstention_is_a_normal_reply_with_nothing_of_the_draft(serve, caplog, draft):
    caplog.set_level(logging.DEBUG, "glibguard")
    served = serve(withholding(draft), details=True)
    for fields in ({}, {"tools": TOOLS}):
        whole, streamed = (served.post(stream=stream, logprobs=True, **fields) for stream in (False, True))
        (choice,) = whole.json()["choices"]
        assert choice["message"] == {"role": "assistant", "content": GhostGuard().abstention_message, "refusal": None}
        assert (choice["finish_reason"], choice["logprobs"]) == ("stop", None)
        assert not {"draft", "spans", "trace", "tool_calls"} & whole.json()["glibguard"].keys()
        assert GhostGuard().abstention_message in streamed.text
        assert CANARY not in f"{whole.text}{whole.headers}{streamed.text}{streamed.headers}"
    served.wait_for(4, "glibguard_verdicts_total", action="abstain")
    assert "chat 200" in caplog.text
    assert not any(word in caplog.text + served.http.get("/metrics").text for word in (CANARY, "Middlemarch"))


def crashing_callback(verdict):
    raise KeyError(verdict.draft)


@pytest.mark.parametrize(
    ("make", "status", "logged"),
    [
        (lambda: withholding(judge=BrokenJudge()), 500, "ValueError"),
        (lambda: withholding(on_verdict=crashing_callback), 500, "KeyError"),
        (lambda: scripted_guard(RuntimeError(f"Cannot decode {CANARY}")), 502, "RuntimeError"),
    ],
)
def test_a_failure_is_never_an_answer_and_quotes_nothing(serve, caplog, make, status, logged):
    served = serve(make())
    for stream in (False, True):
        response = served.post(stream=stream)
        # `on_verdict` runs after a stream's text has gone, so its failure is the last event.
        assert response.status_code == (200 if stream and logged == "KeyError" else status)
        assert json.loads(response.text.rpartition("data: ")[2]).keys() == {"error"}
        assert CANARY not in response.text + caplog.text
    assert logged in caplog.text


def test_energies_and_other_answers_are_shown_only_where_the_operator_allows(serve):
    samples = ["George Eliot."] * 9 + [f"{CANARY}."]
    guard = scripted_guard("It was George Eliot.", samples, policy=GhostGuard.exhaustive(10))
    plain, detailed = serve(guard).ask().glibguard, serve(guard, details=True).ask().glibguard
    assert (plain["spans"][0]["text"], "trace" in plain, CANARY in json.dumps(plain)) == ("George Eliot", False, False)
    assert "".join(detailed["trace"]["tokens"]) == "It was George Eliot."
    assert CANARY in json.dumps(detailed["posterior"]["clusters"])


def test_reveal_puts_the_draft_in_the_verdict_alone(serve):
    reply = serve(withholding(), reveal=True).ask()
    assert (reply.choices[0].message.content, reply.glibguard["draft"]) == (GhostGuard().abstention_message, DRAFT)


def test_shadow_mode_serves_every_draft_and_counts_what_it_would_withhold(serve):
    served = serve(withholding(), shadow=True)
    reply = served.ask()
    assert reply.choices[0].message.content == DRAFT
    assert (reply.glibguard["action"], reply.glibguard["shadow"]) == ("abstain", True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in served.ask(stream=True)) == DRAFT
    served.wait_for(2, "glibguard_shadow_withheld_total")
    (call,) = serve(withholding(CALL), shadow=True).ask(tools=TOOLS).choices[0].message.tool_calls
    assert json.loads(call.function.arguments) == {"author": CANARY}
