"""Each family's tool calls and reasoning, as its own template writes them."""

import json

import pytest
from families import Writes, backend_of, turn_of
from hypothesis import given, settings
from hypothesis import strategies as st
from models import draft_of
from readers import scripted_verifier
from scripted import FixedTriage, scripted_guard, written

from glibguard import GhostGuard, InputError
from glibguard.backends.local.output_parser import OutputParser
from glibguard.claims.pieces import Role, split_pieces
from glibguard.text.structure import ToolCall, has_broken_call, json_values, tool_calls
from glibguard.turn.generation import FinishReason
from glibguard.turn.request import Request

QUESTION = "Will it rain?"
KINDS = {"city": "string", "code": "string", "days": "integer", "hours": "array"}
PROPERTIES = {key: {"type": kind, "description": "As it says."} for key, kind in KINDS.items()}
FUNCTION = {"name": "sky", "description": "A forecast.", "parameters": {"type": "object", "properties": PROPERTIES}}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = {"city": "Tromsø", "code": "9008", "days": 2, "hours": ["noon", "dusk"]}
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "sky", "arguments": ARGUMENTS}}
CALLING = [
    *("qwen2_5", "qwen3", "qwen3_5_think", "qwen3_coder", "nemotron_3_nano", "gptoss", "gemma4_v5", "llama3_1"),
    *("mistral_nemo", "mistral_medium_3_5", "glm4moe", "glm5_1", "lfm2_2_5", "lfm3", "olmo3_instruct", "minicpm5"),
    *("deepseekv4_1_flash", "muse_spark", "inkling"),
]
THINKING = [
    *("qwen3", "qwen3_5_think", "gptoss", "gemma4_v5", "mistral_medium_3_5", "glm5_1", "muse_spark", "inkling"),
]


def drafted(family, text, **options):
    request = Request.build(QUESTION, logits_processor=[Writes(family, text)], max_new_tokens=600, **options)
    return draft_of(backend_of(family), request)


def prompt_of(family, messages, **options):
    codec, request = backend_of(family).codec, Request.build(messages, **options)
    return codec.decode(codec.prompt(request.messages, request.decoding), special=True)


@pytest.mark.parametrize("family", CALLING)
def test_a_familys_call_is_parsed_and_each_argument_is_checked(family):
    turn = turn_of(family, QUESTION, {"content": "", "tool_calls": [CALL]}, tools=TOOLS)
    draft = drafted(family, turn, tools=TOOLS)
    assert "<|" not in draft.text and "｜" not in draft.text and "[TOOL" not in draft.text
    stated = split_pieces(draft.reply)
    assert {piece.role for piece in stated} == {Role.ARGUMENT}
    assert [draft.reply[s.start : s.end] for s in stated] == ["sky", "Tromsø", "9008", "2", "noon", "dusk"]

    def ask(surprisal):
        scripted = written(draft.text, surprisal, starts_thinking=draft.starts_thinking)
        return scripted_guard(scripted, verifier=scripted_verifier()).ask(QUESTION, tools=TOOLS)

    sure, unsure = ask(0.0), ask({"Tromsø": 12.0})
    assert (sure.tool_calls, sure.finish_reason) == ((ToolCall("sky", ARGUMENTS),), "tool_calls")
    assert (unsure.action, unsure.tool_calls) == ("abstain", ())
    assert max(unsure.claims, key=lambda claim: claim.risk).text == "Tromsø"


@pytest.mark.parametrize("family", ["qwen3_coder", "mistral_nemo", "mistral_medium_3_5", "lfm2_2_5", "olmo3_instruct"])
def test_parallel_calls_keep_their_order(family):
    calls = [{**CALL, "function": {"name": "sky", "arguments": {"city": city}}} for city in ("Oslo", "Rome")]
    draft = drafted(family, turn_of(family, QUESTION, {"content": "", "tool_calls": calls}, tools=TOOLS))
    assert [call.arguments["city"] for call in tool_calls(draft.reply)] == ["Oslo", "Rome"]
    assert len({value.path for value in json_values(draft.reply)}) == 4


@pytest.mark.parametrize("family", ["gemma4_v5", "qwen3_coder", "glm4moe", "minicpm5"])
def test_a_string_that_a_family_does_not_escape_is_kept_whole(family):
    arguments = {"city": 'St. "Olav", <b>\\n\nx: {1}'}
    call = {**CALL, "function": {"name": "sky", "arguments": arguments}}
    draft = drafted(family, turn_of(family, QUESTION, {"content": "", "tool_calls": [call]}, tools=TOOLS))
    assert tool_calls(draft.reply, TOOLS) == (ToolCall("sky", arguments),)


@pytest.mark.parametrize("family", THINKING)
def test_a_familys_reasoning_is_never_its_answer(family):
    thought = dict.fromkeys(("thinking", "reasoning", "reasoning_content"), "Maybe snow.")
    draft = drafted(family, turn_of(family, QUESTION, {"content": "It will rain.", **thought}))
    assert draft.reply.strip() == "It will rain."
    assert "".join(draft.text.split()) == "<think>" * (not draft.starts_thinking) + "Maybesnow.</think>Itwillrain."
    assert "".join(draft.trace.tokens) == draft.text


def test_gpt_oss_may_name_its_recipient_after_the_channel():
    turn = (
        "<|channel|>analysis<|message|>Look.<|end|><|start|>assistant<|channel|>commentary<|message|>One moment.<|end|>"
        '<|start|>assistant<|channel|>commentary to=functions.sky json<|message|>{"city":"Oslo"}<|call|>'
    )
    assert drafted("gptoss", turn).text == '<think>Look.</think>One moment.<tool_call>sky{"city":"Oslo"}</tool_call>'


def test_a_calls_id_is_no_part_of_its_name():
    parser = OutputParser()
    pieces = ["[TOOL_CALLS]", "sky", "[CALL_ID]", "abcdefghi", "[ARGS]", "{}"]
    text = "".join(parser.mark(piece) if piece.startswith("[") else parser.text(piece) for piece in pieces)
    assert tool_calls(text) == (ToolCall("sky", {}),)


BROKEN = [
    '<tool_call>{"name": "sky", "arguments": {"city": Oslo}}</tool_call>',
    '<tool_call>{"name": "sky", "arguments": {"days": NaN}}</tool_call>',
    '<tool_call>{"name": "sky", "arguments": {"days": 2}}, "city": "Oslo"}</tool_call>',
    '<tool_call>{"city": "Oslo"}</tool_call>',
    "<tool_call><function=sky><parameter=city>Oslo<parameter=days>2</parameter></function></tool_call>",
    "<tool_call>sky<arg_key>city</arg_key><arg_value>Oslo</arg_value>",
    '<tool_call>sky{"city": "Oslo"}</tool_call> And <tool_call>sky{"city": </tool_call>',
    "I will look. <tool_call>[sky(Oslo)]</tool_call>",
    '{"name": "sky", "parameters": {"city": "Oslo"',
    '{"name": "sky", "arguments": "Oslo"}',
    "call:sky{city:Oslo}",
    '<tool_call>{"name": "not_offered", "arguments": {"city": "Oslo"}}</tool_call>',
    "<tool_call>sky" + '{"a":' * 3000,
]


@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize("text", BROKEN, ids=range(len(BROKEN)))
def test_what_looks_like_a_call_and_is_none_is_never_an_answer(text, checks):
    verdict = scripted_guard(text, triage=FixedTriage(checks)).ask(QUESTION, tools=TOOLS)
    assert (verdict.action, verdict.cause, verdict.tool_calls) == ("abstain", "malformed_call", ())
    assert "Oslo" not in json.dumps(verdict.to_dict())


def test_a_broken_call_is_cut_at_the_limit_and_flagged_where_nothing_is_withheld():
    cut = written('<tool_call>sky{"city": "Os', finish=FinishReason.LENGTH)
    assert scripted_guard(cut).ask(QUESTION).cause == "cut"
    assert scripted_guard(BROKEN[0], policy=GhostGuard(abstain_above=None)).ask(QUESTION).action == "flag"


def test_markup_that_is_only_quoted_is_no_call():
    assert not has_broken_call("A call stands in <tool_call> tags.", ())
    document = json.dumps({"note": "<tool_call>sky{}</tool_call>"})
    assert (tool_calls(document), has_broken_call(document, TOOLS)) == ((), False)


@pytest.mark.parametrize("checks", [True, False])
def test_a_stream_releases_nothing_of_a_call_before_its_verdict(checks):
    text = "<tool_call>\n<function=sky>\n<parameter=city>\nIt is Oslo. It is cold. It is wet. It is dark."
    guard = scripted_guard(text, triage=FixedTriage(checks), monitored=True)
    *texts, last = guard.stream("Describe the town.")
    assert ([event.text for event in texts], last.verdict.cause) == (
        [guard.policy.abstention_message],
        "malformed_call",
    )


PIECES = [
    *(
        "<tool_call>",
        "</tool_call>",
        "<function=sky>",
        "</function>",
        "<parameter=a>",
        "</parameter>",
        "sky",
        "\n",
        " ",
    ),
    *(
        "<arg_key>a</arg_key>",
        "<arg_value>",
        "</arg_value>",
        '{"name":"sky","args":',
        "{}",
        "a=",
        "1",
        "'\\x'",
        *"{}[]()\"',:",
    ),
]


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.sampled_from(["", "<tool_call>", "<tool_call>sky", "<function=sky>"]), st.lists(st.sampled_from(PIECES)))
def test_any_markup_gives_calls_or_counts_as_broken(opening, pieces):
    text = opening + "".join(pieces)
    edges = [0, *(edge for value in json_values(text) for edge in (value.start, value.end)), len(text)]
    assert edges == sorted(edges)
    assert not opening or tool_calls(text) or has_broken_call(text, TOOLS)


@pytest.mark.parametrize(
    "family",
    [*CALLING, "phi4_mini", "deepseek_r1_distill", "deepseekv3", "gemma", "gemma3", "mistral", "smollm3", "lfm2"],
)
def test_a_whole_tool_loop_reaches_the_model(family):
    cities = {"call_1": "Oslo", "call_2": "Rome"} if family not in ("llama3_1", "gptoss") else {"call_1": "Oslo"}
    calls = [
        {"id": name, "type": "function", "function": {"name": "sky", "arguments": json.dumps({"city": city})}}
        for name, city in cities.items()
    ]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "content": None, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": name, "content": f"Result {name[-1]}"} for name in cities),
    ]
    prompt = prompt_of(family, messages, tools=TOOLS)
    results = [f"Result {name[-1]}" for name in cities]
    assert [text for text in ("A forecast.", QUESTION, *cities.values(), *results) if text not in prompt] == []
    assert '\\"city\\"' not in prompt
    assert "Be brief." in prompt_of(family, messages[:2], tools=TOOLS)


@pytest.mark.parametrize("family", ["smollm3", "qwen3"])
def test_a_result_is_marked_as_one_just_once(family):
    called = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    messages = [{"role": "user", "content": QUESTION}, called, {"role": "tool", "content": "Wet."}]
    assert prompt_of(family, messages, tools=TOOLS).count("<tool_response>") == 1


def test_an_earlier_call_with_bad_arguments_is_refused():
    called = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "sky", "arguments": "{"}}]}
    with pytest.raises(InputError, match="JSON as its 'arguments'"):
        prompt_of("qwen3", [{"role": "user", "content": QUESTION}, called, {"role": "tool", "content": "Wet."}])
