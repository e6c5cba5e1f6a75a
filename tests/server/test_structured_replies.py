"""JSON, forced calls, refusals, and the marks of a flag, in each of OpenAI's APIs as its own client reads them."""

import json

import openai
import pytest
from backends.remote.fake_server import QUESTION, FakeServer, choice, completion
from ferry import ASKED, CANARY, DRAFT, PASSAGES, TRIMMED, trimming
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter
from scripted import FixedTriage, scripted_guard, written

from glibguard import GhostGuard, GuardedGenerator, InputError
from glibguard.judges import LexicalJudge
from glibguard.server import create_app
from glibguard.turn.generation import FinishReason

WHO, SURE, JSON = "Who wrote Middlemarch?", "It was written by George Eliot.", '{"name": "George Eliot"}'
CALL = '{"name": "Author", "arguments": {"name": "George Eliot"}}'
USER = [{"role": "user", "content": WHO}]
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("other", "Author")]
ABSTENTION, NOTICE = GhostGuard().abstention_message, "Please verify this."


class Author(BaseModel):
    name: str


def decoding(guard):
    return guard.backend.batches[-1][0].decoding


def unsure(draft):
    return scripted_guard(written(draft.replace("George Eliot", CANARY), 9), policy=GhostGuard.exhaustive(4))


def texts(served, question=WHO, **options):
    """The text from each API, whole and streamed."""
    client, options = served.openai, {"model": "any", **options}
    chat = {"messages": [{"role": "user", "content": question}], **options}
    events = list(client.responses.create(input=question, stream=True, **options))
    return [
        client.chat.completions.create(**chat).choices[0].message.content,
        "".join(c.choices[0].delta.content or "" for c in client.chat.completions.create(stream=True, **chat)),
        client.completions.create(prompt=question, **options).choices[0].text,
        "".join(c.choices[0].text for c in client.completions.create(prompt=question, stream=True, **options)),
        client.responses.create(input=question, **options).output_text,
        "".join(event.delta for event in events if event.type == "response.output_text.delta"),
        events[-1].response.output_text,
    ]


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({}, TRIMMED),
        ({"flag_notice": NOTICE}, f"{TRIMMED}\n\n{NOTICE}"),
        ({"flag_notice": NOTICE, "shadow": True}, DRAFT),
    ],
)
def test_every_api_serves_the_same_text(serve, settings, text):
    assert set(texts(serve(trimming(), **settings), ASKED, extra_body={"glibguard": {"context": PASSAGES}})) == {text}


def test_the_notice_follows_flagged_prose_alone(serve):
    flagging = GhostGuard(abstain_above=None, max_samples=0)
    for draft, surprisal, text in ((SURE, 9, f"{SURE}\n\n{NOTICE}"), (SURE, 0, SURE), (JSON, 9, JSON)):
        served = serve(scripted_guard(written(draft, surprisal), policy=flagging), flag_notice=NOTICE)
        assert (set(texts(served)), served.ask().glibguard["action"]) == ({text}, "flag" if surprisal else "answer")
    with pytest.raises(InputError, match="notice must be"):
        create_app(scripted_guard(SURE), warm=False, flag_notice=" ")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("chat/completions", {"messages": [{"role": "user", "content": ASKED}]}),
        ("completions", {"prompt": ASKED}),
        ("responses", {"input": ASKED}),
    ],
)
def test_headers_say_what_the_verdict_says_and_no_api_shows_a_gap(serve, path, body):
    served, body = serve(trimming(), details=True), {**body, "glibguard": {"context": PASSAGES}}
    plain, cut, streamed = (
        served.http.post(f"/v1/{path}", json=body | more) for more in ({}, {"stop": "Q"}, {"stream": True})
    )
    said = [plain.headers[f"glibguard-{name}"] for name in ("action", "cause", "risk")]
    assert said == ["flag", "trimmed", str(plain.json()["glibguard"]["risk"])]
    assert float(said[2]) < float(cut.headers["glibguard-risk"]) == 1
    assert plain.json()["usage"]["total_tokens"] == 7
    assert '"cause": "trimmed"' in streamed.text
    assert CANARY not in plain.text + cut.text + streamed.text


def test_headers_come_with_a_check_and_with_a_stream_that_was_held(serve):
    served = serve(scripted_guard(JSON, triage=FixedTriage(False)))
    checked = served.http.post("/v1/check", json={"question": WHO, "answer": JSON})
    for response in (checked, served.post(stream=True, response_format={"type": "json_object"})):
        assert (response.headers["glibguard-action"], "glibguard-risk" in response.headers) == ("answer", False)


def parsed(served):
    """The object and the refusal from each API's `parse`, whole and streamed."""
    chat, responses = served.openai.chat.completions, served.openai.responses
    asked = {"model": "any", "messages": USER, "response_format": Author}
    with chat.stream(**asked) as stream:
        parts = [each.choices[0].message for each in (stream.get_final_completion(), chat.parse(**asked))]
    asked = {"model": "any", "input": WHO, "text_format": Author}
    with responses.stream(**asked) as stream:
        parts += [each.output[0].content[0] for each in (stream.get_final_response(), responses.parse(**asked))]
    return [(getattr(part, "parsed", None), getattr(part, "refusal", None)) for part in parts]


def test_a_structured_reply_is_parsed_or_is_a_refusal(serve):
    guard = scripted_guard(JSON)
    assert parsed(serve(guard)) == [(Author(name="George Eliot"), None)] * 4
    forms = [batch[0].decoding.extra["response_format"] for batch in guard.backend.batches]
    assert forms == [forms[0]] * 4
    assert forms[0]["json_schema"]["schema"]["required"] == ["name"]
    assert parsed(serve(unsure(JSON))) == [(None, ABSTENTION)] * 4
    assert parsed(serve(unsure(JSON), shadow=True)) == [(Author(name=CANARY), None)] * 4


@pytest.mark.parametrize(("forced", "offered"), [("required", ["other", "Author"]), (TOOLS[1], ["Author"])])
def test_a_forced_call_is_made_or_is_a_refusal(serve, forced, offered):
    guard = scripted_guard(CALL)
    (call,) = serve(guard).ask(tools=TOOLS, tool_choice=forced).choices[0].message.tool_calls
    assert (call.function.name, call.function.arguments) == ("Author", JSON)
    assert [tool["function"]["name"] for tool in decoding(guard).tools] == offered
    assert decoding(guard).extra == {"tool_choice": "required"}
    message = serve(unsure(CALL)).ask(tools=TOOLS, tool_choice=forced).choices[0].message
    assert (message.content, message.refusal, message.tool_calls) == (None, ABSTENTION, None)


def test_the_form_of_a_reply_goes_to_an_upstream_server_for_draft_and_samples(serve):
    upstream, form = FakeServer(), {"type": "json_schema", "json_schema": {"name": "a", "schema": {"type": "object"}}}
    try:
        upstream.answer = completion(choice(JSON))
        served = serve(upstream.guard(policy=GhostGuard.exhaustive(2)))
        served.ask(QUESTION, response_format=form, tools=TOOLS, tool_choice=TOOLS[1])
    finally:
        upstream.close()
    assert len(upstream.asked) > 1
    for body in upstream.asked:
        assert (body["response_format"], body["tools"], body["tool_choice"]) == (form, TOOLS[1:], "required")


def test_what_clients_send_by_default_is_accepted(serve):
    guard = scripted_guard(SURE, triage=FixedTriage(False))
    call = {"id": "1", "type": "function", "function": {"name": "now", "arguments": ""}}
    history = [
        *USER,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": None},
        {"role": "assistant", "content": None},
        {"role": "assistant", "content": None, "refusal": "No."},
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "Never."}]},
        *USER,
    ]
    serve(guard).ask(messages=history, max_tokens=4096, top_p=0, temperature=1, tool_choice="required")
    messages, got = guard.backend.batches[0][0].messages, decoding(guard)
    assert [message["content"] for message in messages[1:-1]] == ["", "", "", "No.", "Never."]
    assert messages[1]["tool_calls"][0]["function"]["arguments"] == {}
    assert (got.max_new_tokens, got.temperature, got.top_p, got.extra) == (1024, 0, 1, {})


@pytest.mark.parametrize(
    ("draft", "options", "last"),
    [
        (written(SURE), {}, "completed"),
        (written("Roses are", finish=FinishReason.LENGTH), {}, "incomplete"),
        (
            written(f"[{CALL}, {CALL}]"),
            {"tools": [{"type": "function", "name": "Author", "strict": False}]},
            "completed",
        ),
        (written(""), {"text": {"format": {"type": "json_object"}}}, "completed"),
    ],
)
def test_responses_and_their_events_fit_openais_types(serve, draft, options, last):
    served, body = serve(scripted_guard(draft, triage=FixedTriage(False))), {"input": WHO, **options}
    whole = Response.model_validate(served.http.post("/v1/responses", json=body).json())
    blocks = served.http.post("/v1/responses", json=body | {"stream": True}).text.split("\n\n")[:-2]
    events = [TypeAdapter(ResponseStreamEvent).validate_json(block.partition("data: ")[2]) for block in blocks]
    assert [block.partition("\n")[0] for block in blocks] == [f"event: {event.type}" for event in events]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type, whole.status) == ("response.created", f"response.{last}", last)
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert done == events[-1].response.output
    assert [item.type for item in done] == [item.type for item in whole.output]


@pytest.mark.parametrize(
    ("path", "body", "param"),
    [
        ("responses", {"input": WHO, "previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", {"input": WHO, "tools": [{"type": "web_search", "name": "web"}]}, "tools.0.type"),
        ("responses", {"input": WHO, "text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ("responses", {"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, None),
        ("completions", {"prompt": [WHO, WHO]}, "prompt"),
        ("completions", {"prompt": WHO, "echo": True}, "echo"),
    ],
)
def test_what_the_other_apis_cannot_honour_is_a_400(serve, path, body, param):
    with pytest.raises(openai.BadRequestError) as raised:
        serve(scripted_guard(SURE)).openai.post(f"/{path}", body=body, cast_to=object)
    assert raised.value.param == param


def test_a_real_model_is_held_to_the_schema_over_http(serve, model, tokenizer):
    guard = GuardedGenerator(model, tokenizer, triage=FixedTriage(False), judge=LexicalJudge())
    served = serve(guard)
    reply = served.openai.chat.completions.parse(model="any", messages=USER, response_format=Author, max_tokens=24)
    assert reply.choices[0].message.parsed.name == json.loads(reply.glibguard["text"])["name"]
    with pytest.raises(openai.BadRequestError, match="cannot be enforced"):
        served.ask(response_format={"type": "json_schema", "json_schema": {"schema": {"type": "colour"}}})
