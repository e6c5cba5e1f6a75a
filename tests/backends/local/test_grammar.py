"""`response_format` and `tool_choice` on a local model. A random one writes JSON only if it is made to."""

import copy
import json

import pytest
import torch
from models import tiny
from scripted import FixedTriage

from glibguard import GhostGuard, GuardedGenerator, InputError
from glibguard.backends.driver import Task, run_each
from glibguard.backends.local.backend import LocalBackend
from glibguard.judges import LexicalJudge
from glibguard.text.structure import tool_calls
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, Fork, SampleRequest

CITIES = ["Oslo", "Århus", "東京"]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/city"}, "days": {"type": "integer", "minimum": 1, "maximum": 9}},
    "required": ["city", "days"],
    "additionalProperties": False,
    "$defs": {"city": {"enum": CITIES}},
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": 'the "time"'}},
]


def shaped(schema=SCHEMA):
    return {"type": "json_schema", "json_schema": {"name": "trip", "schema": schema}}


def fits(value):
    return value.keys() == {"city", "days"} and value["city"] in CITIES and value["days"] in range(1, 10)


@pytest.fixture(scope="module")
def backend(tokenizer):
    # Its logits outnumber the tokenizer's tokens, as many real models' do.
    return LocalBackend(tiny("llama", vocab_size=49200, max_position_embeddings=16384), tokenizer)


def write(backend, sampling=None, **options):
    """A draft and its samples."""

    def program(draft):
        return [draft, *(yield sampling or SampleRequest(0, 4, 90))]

    (written,) = run_each(
        backend, [Request.build("Where to?", max_new_tokens=90, **options)], lambda r: Task(r, program)
    )
    if isinstance(written, Exception):
        raise written
    return written


def urged(backend, text):
    """The option under which the model writes this text, as far as the grammar lets it."""
    script, lengths = [*backend.codec.encode(text), backend.codec.tokenizer.eos_token_id], []

    def urge(ids, scores):
        lengths.append(ids.shape[1])
        if (at := lengths[-1] - lengths[0]) < len(script):
            scores[0, script[at]] += 1e4
        return scores

    return {"logits_processor": [urge]}


@pytest.mark.parametrize("options", [{}, {"temperature": 1.0, "top_p": 0.1, "repetition_penalty": 1.2}])
def test_the_draft_and_every_sample_fit_the_schema(backend, options):
    written = write(backend, response_format=shaped(), **options)
    assert [(fits(json.loads(each.text)), each.finish_reason) for each in written] == [(True, "stop")] * 5
    assert len({each.text for each in written}) > 1


def test_branches_go_on_within_the_grammar(backend):
    draft, *branches = write(backend, Branches((Fork(3, 0, 3, 60),)), response_format=shaped())
    assert [fits(json.loads("".join(draft.trace.tokens[:3]) + each.text)) for each in branches] == [True] * 3


def test_energies_are_those_of_the_raw_logits(backend):
    draft, *_ = write(backend, response_format=shaped())
    asked = f"Where to?\n\nGive your answer as JSON that fits this schema: {json.dumps(SCHEMA, ensure_ascii=False)}"
    request = Request.build(asked)
    prompt, ids = backend.codec.prompt(request.messages, request.decoding), draft.trace.token_ids
    with torch.no_grad():
        logprobs = backend.model(torch.tensor([[*prompt, *ids]])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    assert list(draft.trace.logprob) == pytest.approx(logprobs[range(len(ids)), list(ids)].tolist(), abs=1e-3)


def test_a_forced_call_names_a_tool_and_fits_its_parameters(backend):
    calls = [
        tool_calls(each.text) for each in write(backend, SampleRequest(0, 8, 90), tools=TOOLS, tool_choice="required")
    ]
    assert {(call.name, (call.arguments and fits(call.arguments)) or None) for (call,) in calls} == {
        ("weather", True),
        ('the "time"', None),
    }
    named = write(backend, tools=TOOLS, tool_choice={"type": "function", "function": {"name": "weather"}})
    assert [tool_calls(each.text)[0].name for each in named] == ["weather"] * 5


@pytest.mark.parametrize(
    ("schema", "text", "allowed"),
    [
        (SCHEMA, '{"city": "Oslo", "days": 2}', True),
        (SCHEMA, '{"name": "weather", "arguments": {"city": "Oslo", "days": 2}}', True),
        (SCHEMA, '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo", "days": 2}}\n</tool_call>', True),
        ({"type": "object"}, '{"name": "weather", "age": 2}', True),
        ({"properties": {"name": {"type": "string"}}}, '{"name": "weathervane"}', True),
        (SCHEMA, '{"name": "weather", "arguments": {"city": "Rome", "days": 2}}', False),
        (SCHEMA, "Oslo", False),
    ],
)
def test_with_tools_and_a_format_a_reply_is_either(backend, schema, text, allowed):
    draft, *_ = write(
        backend, SampleRequest(0, 1, 1), tools=TOOLS, response_format=shaped(schema), **urged(backend, text)
    )
    assert (draft.text == text) is allowed


def test_a_model_may_write_its_own_tokens_for_the_tags_of_a_call(tokenizer):
    own = copy.deepcopy(tokenizer)
    own.add_tokens(["<tool_call>", "</tool_call>"])
    backend = LocalBackend(tiny("llama", vocab_size=len(own)), own)
    text = '<tool_call>{"name": "weather", "arguments": {"city": "Oslo", "days": 2}}</tool_call>'
    draft, *_ = write(backend, SampleRequest(0, 1, 1), tools=TOOLS, tool_choice="required", **urged(backend, text))
    assert (draft.text, draft.trace.tokens[0]) == (text, "<tool_call>")


def test_reasoning_that_the_prompt_opens_is_left_free(backend, tokenizer, monkeypatch):
    monkeypatch.setattr(tokenizer, "chat_template", "{{ messages[-1].content }}<think>")
    draft, *_ = write(
        backend, SampleRequest(0, 1, 1), response_format=shaped(), **urged(backend, "Hm, north.</think>Oslo")
    )
    reasoning, _, reply = draft.text.partition("</think>")
    assert (reasoning, fits(json.loads(reply))) == ("Hm, north.", True)


def chain(length):
    steps = {f"d{n}": {"$ref": f"#/$defs/d{n + 1}"} for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": steps}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"response_format": "json"}, "response_format must be"),
        ({"response_format": {"type": "json_schema"}}, "response_format must be"),
        ({"response_format": shaped({"type": "array", "uniqueItems": True})}, "uniqueItems"),
        ({"response_format": shaped({"$ref": "#/$defs/absent"})}, "cannot be enforced"),
        ({"response_format": shaped({"const": float("nan")})}, "not plain JSON"),
        ({"response_format": shaped(chain(400))}, "over the limit"),
        ({"response_format": shaped(chain(390))}, "d390"),
        ({"tool_choice": "required"}, "need that tool"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "absent"}}}, "need that tool"),
    ],
)
def test_a_form_that_cannot_be_enforced_is_refused(backend, options, message):
    with pytest.raises(InputError, match=message):
        write(backend, **options)


def test_a_real_model_fills_in_a_schema(model, tokenizer):
    policy = GhostGuard.exhaustive(2, abstain_above=None)
    guard = GuardedGenerator(model, tokenizer, policy=policy, judge=LexicalJudge(), triage=FixedTriage())
    schema = {"type": "object", "properties": {"capital": {"type": "string"}}, "required": ["capital"]}
    form = shaped(schema | {"additionalProperties": False})
    verdict = guard.ask("What is the capital of France?", response_format=form, max_new_tokens=16)
    assert (json.loads(verdict.text), verdict.usage.samples) == ({"capital": "Paris"}, 2)
    assert [claim.text for claim in verdict.claims] == ["Paris"]
