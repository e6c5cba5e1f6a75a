"""What passes between a client and the model's own server: calls, reasoning and errors."""

import openai
import pytest
from backends.remote.fake_server import QUESTION, FakeServer, Raw, error
from backends.remote.upstreams import CALL, SIGNATURE, TOOLS, Gemini
from scripted import FixedTriage, scripted_guard, written

from glibguard import GhostGuard
from glibguard.turn.generation import FinishReason

ASKED = {"role": "user", "content": QUESTION}


@pytest.fixture
def upstream():
    fake = FakeServer()
    yield fake
    fake.close()


@pytest.mark.parametrize("shadow", [False, True])
def test_a_tool_loop_keeps_its_signature_in_chat_completions(serve, upstream, shadow):
    Gemini(upstream)
    policy = GhostGuard(flag_above=None, abstain_above=0.0) if shadow else GhostGuard(abstain_above=None)
    served = serve(upstream.guard(policy=policy), shadow=shadow)
    first = served.ask(messages=[ASKED], tools=TOOLS)
    assert (first.glibguard["action"] == "abstain") == shadow
    (call,) = first.choices[0].message.tool_calls
    own = {"role": "assistant", "tool_calls": [CALL | SIGNATURE | {"index": 0}]}
    for called, call_id in ((first.choices[0].message, call.id), (own, CALL["id"])):
        served.ask(
            messages=[ASKED, called, {"role": "tool", "tool_call_id": call_id, "content": "Paris."}], tools=TOOLS
        )
        sent = upstream.asked[-1]
        assert (sent["messages"][1]["tool_calls"], sent["tools"]) == ([CALL | SIGNATURE], TOOLS)


def test_a_tool_loop_keeps_its_signature_and_reasoning_in_responses(serve, upstream):
    Gemini(upstream, reasoning_content="Look it up.")
    responses = serve(upstream.guard(policy=GhostGuard(abstain_above=None))).openai.responses
    tools = [{"type": "function", **TOOLS[0]["function"]}]
    thought, call = responses.create(model="any", input=[ASKED], tools=tools).output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Paris."}
    responses.create(model="any", input=[ASKED, thought, call, result], tools=tools)
    called = {"role": "assistant", "content": "", "tool_calls": [CALL | SIGNATURE], "reasoning_content": "Look it up."}
    assert (upstream.asked[-1]["messages"][1], upstream.asked[-1]["tools"]) == (called, TOOLS)


def test_an_upstreams_rate_limit_and_long_prompt_keep_their_meaning(serve, upstream):
    served = serve(upstream.guard())
    upstream.answer = Raw([b"{}"], 429, {"retry-after": "37"})
    for stream in (False, True):
        with pytest.raises(openai.RateLimitError) as limited:
            served.ask(QUESTION, stream=stream)
        assert limited.value.response.headers["retry-after"] == "37"
        assert upstream.url not in str(limited.value)
    upstream.answer = error(400, "prompt is too long")
    with pytest.raises(openai.BadRequestError) as refused:
        served.ask(QUESTION)
    assert refused.value.code == "context_length_exceeded"


@pytest.mark.parametrize("opened", [False, True], ids=["by the model", "by the template"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"triage": FixedTriage(checks=False)}, {"policy": GhostGuard(abstain_above=None)}],
    ids=["checked", "unchecked", "live"],
)
def test_reasoning_has_its_own_field_whole_or_streamed(serve, opened, settings):
    thought, answer = "Perhaps Dickens. No, I think not.", "George Eliot."
    draft = written(f"{'' if opened else '<think>'}\n{thought}\n</think>\n\n{answer}", starts_thinking=opened)
    served = serve(scripted_guard(draft, **settings))
    message = served.ask().choices[0].message
    assert (message.reasoning_content, message.content) == (thought, answer)
    field = served.ask().glibguard
    assert field["draft"][field["content_start"] :] == answer
    deltas = [chunk.choices[0].delta.model_dump() for chunk in served.ask(stream=True)]
    streamed = ["".join(delta.get(name) or "" for delta in deltas) for name in ("reasoning_content", "content")]
    assert streamed == [thought, answer]

    with served.openai.responses.stream(model="any", input="Who wrote Middlemarch?") as stream:
        events, response = list(stream), stream.get_final_response()
    assert (response.output[0].content[0].text, response.output_text) == (thought, answer)
    assert [event.item.type for event in events if event.type == "response.output_item.done"] == [
        "reasoning",
        "message",
    ]
    assert "".join(event.delta for event in events if event.type == "response.reasoning_text.delta") == thought
    assert served.openai.completions.create(model="any", prompt="Who wrote Middlemarch?").choices[0].text == answer


def test_reasoning_that_never_ends_is_not_content_even_in_shadow_mode(serve):
    draft = written("Perhaps Dickens, or", finish=FinishReason.LENGTH, starts_thinking=True)
    message = serve(scripted_guard(draft), shadow=True).ask().choices[0].message
    assert (message.reasoning_content, message.content) == ("Perhaps Dickens, or", "")


def test_the_reasoning_of_a_withheld_reply_is_not_served(serve):
    served = serve(scripted_guard(written("<think>Dickens?</think>Charles Dickens.", 6.0)))
    for stream in (False, True):
        reply = served.post(stream=stream).text
        assert '"abstain"' in reply.replace(" ", "") and "Dickens" not in reply
