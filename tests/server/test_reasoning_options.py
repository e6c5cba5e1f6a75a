import json

import pytest
from scripted import scripted_guard, written


def decoding_of(guard):
    return guard.backend.batches[-1][0].decoding


def test_both_apis_pass_on_how_to_reason_within_the_operators_limit(serve):
    guard = scripted_guard("George Eliot.")
    served, switches = serve(guard, max_tokens=300), {"enable_thinking": True, "mode": "brief"}
    served.ask(reasoning_effort="low", extra_body={"chat_template_kwargs": switches, "max_reasoning_tokens": 0})
    asked = decoding_of(guard)
    assert (asked.reasoning_effort, asked.chat_template_kwargs, asked.max_reasoning_tokens) == ("low", switches, 0)
    served.openai.responses.create(model="any", input="Who?", reasoning={"effort": "high", "summary": "auto"})
    assert (decoding_of(guard).reasoning_effort, decoding_of(guard).max_reasoning_tokens) == ("high", 300)


@pytest.mark.parametrize(
    "switches", [{"chat_template": "other"}, {"add_generation_prompt": False}, {"identity": "two words"}, {"a": [1]}]
)
def test_a_client_gives_the_template_only_switches(serve, switches):
    refused = serve(scripted_guard("George Eliot.")).post(chat_template_kwargs=switches)
    assert refused.status_code == 400
    assert refused.json()["error"]["param"].startswith("chat_template_kwargs")


def test_a_structured_reply_comes_without_its_reasoning(serve):
    guard = scripted_guard(written('Hm.</think>\n{"author": "George Eliot"}', starts_thinking=True))
    reply = serve(guard).ask(response_format={"type": "json_object"})
    assert json.loads(reply.choices[0].message.content) == {"author": "George Eliot"}


def test_the_guards_own_limits_stand_where_neither_client_nor_operator_lowers_them(serve):
    guard = scripted_guard("George Eliot.")
    serve(guard).ask()
    asked = decoding_of(guard)
    assert (asked.max_new_tokens, asked.after_reasoning(256), asked.max_reasoning_tokens) == (256, 1024, None)
