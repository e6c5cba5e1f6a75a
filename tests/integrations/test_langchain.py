import asyncio
import json
import threading
import time
import traceback

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.load import dumps
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.runnables import ConfigurableField
from langchain_glibguard import AbstentionError, ChatGlibGuard
from pydantic import BaseModel, ValidationError
from scripted import FixedTriage, scripted_guard, written

from glibguard import BackendError, GhostGuard, InputError, JudgeError

QUESTION = "Who wrote Middlemarch?"
ABSTENTION = GhostGuard().abstention_message
CALL = '<tool_call>{"name": "Author", "arguments": {"name": "%s"}}</tool_call>'


class Author(BaseModel):
    """The author of a book."""

    name: str


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.events = []

    def record(self, *args, **kwargs):
        self.events.append((args, kwargs))

    on_chat_model_start = on_llm_new_token = on_llm_end = on_llm_error = record
    on_chain_start = on_chain_end = on_chain_error = record


async def every_way(model, config=None):
    """The reply through each way of calling, with streams joined."""
    streams = [list(model.stream(QUESTION, config)), [chunk async for chunk in model.astream(QUESTION, config)]]
    return [
        model.invoke(QUESTION, config),
        await model.ainvoke(QUESTION, config),
        *model.batch([QUESTION] * 2, config),
        *await model.abatch([QUESTION] * 2, config),
        *(sum(chunks[1:], chunks[0]) for chunks in streams),
    ]


def sent(guard):
    return guard.backend.batches[-1][0]


@pytest.mark.parametrize("checks", [True, False])
async def test_every_way_gives_the_guards_verdict_and_usage(checks):
    guard = scripted_guard(
        "George Eliot.", ["George Eliot."], policy=GhostGuard.exhaustive(2), triage=FixedTriage(checks)
    )
    expected = guard.ask(QUESTION).to_dict()
    written_tokens = 3 + expected["usage"]["sample_tokens"]
    for reply in await every_way(ChatGlibGuard(guard=guard)):
        verdict = reply.response_metadata["glibguard"]
        assert reply.content == "George Eliot."
        assert verdict | {"usage": None, "turn_id": None} == expected | {"usage": None, "turn_id": None}
        assert verdict["usage"]["samples"] == 2 * checks
        assert reply.usage_metadata == {
            "input_tokens": 7,
            "output_tokens": written_tokens,
            "total_tokens": 7 + written_tokens,
        }


def test_tokens_flow_when_nothing_can_be_withheld(chatty):
    assert [c.text for c in ChatGlibGuard(guard=chatty).stream("Hi")] == ["Hello", " there", ",", " friend", ".", ""]
    flagging = ChatGlibGuard(guard=scripted_guard("George Eliot.", policy=GhostGuard(abstain_above=None)))
    assert [chunk.text for chunk in flagging.stream(QUESTION, live=True)] == ["George", " Eliot", ".", ""]


def test_a_calls_options_override_the_models(chatty):
    model = ChatGlibGuard(guard=chatty, max_tokens=9, temperature=0.5, stop=["a"], model_kwargs={"seed": 3})
    model.invoke("Hi")
    decoding = sent(chatty).decoding
    assert (decoding.max_new_tokens, decoding.temperature, decoding.stop, decoding.seed) == (9, 0.5, ("a",), 3)
    model.invoke("Hi", stop=["b"], max_tokens=4, context="A passage.", stream=True)
    decoding = sent(chatty).decoding
    assert (decoding.max_new_tokens, decoding.stop, decoding.extra) == (4, ("b",), {})
    assert sent(chatty).turn.context == ("A passage.",)


def test_fields_are_configurable(chatty):
    model = ChatGlibGuard(guard=chatty)
    model.invoke("Hi")
    model.configurable_fields(max_tokens=ConfigurableField("limit")).invoke("Hi", {"configurable": {"limit": 5}})
    assert sent(chatty).decoding.max_new_tokens == 5


def test_bad_input_is_refused(chatty):
    model = ChatGlibGuard(guard=chatty)
    with pytest.raises(InputError, match="image is damaged"):
        model.invoke([HumanMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}])])
    with pytest.raises(InputError, match="not other"):
        model.invoke("Hi", model="other")
    with pytest.raises(InputError, match="names no bound tool"):
        model.bind_tools([Author], tool_choice="Editor")
    with pytest.raises(ValidationError, match="policy"):
        ChatGlibGuard(guard=chatty, policy=GhostGuard())
    assert not chatty.backend.batches


@pytest.mark.parametrize("asynchronous", [False, True])
async def test_a_batch_shares_passes_and_keeps_callbacks_order_and_errors(asynchronous):
    numbers = range(12)

    def draft(request):
        # The first pass lasts until the other inputs wait, as a real model's would.
        deadline = time.monotonic() + 20
        while len(guard.backend.batches) == 1 and time.monotonic() < deadline:
            if len(guard.backend.batches[0]) + len(guard._batcher._waiting) == len(numbers):
                break
            time.sleep(0.001)
        return written(f"Number {request.turn.question}.")

    guard = scripted_guard(draft, triage=FixedTriage(checks=False))
    model, recorders = ChatGlibGuard(guard=guard), [Recorder() for _ in range(13)]
    arguments = [*map(str, numbers), " "], [{"callbacks": [recorder]} for recorder in recorders]
    if asynchronous:
        *replies, error = await model.abatch(*arguments, return_exceptions=True)
    else:
        *replies, error = model.batch(*arguments, return_exceptions=True)
    assert [reply.content for reply in replies] == [f"Number {n}." for n in numbers]
    assert isinstance(error, InputError)
    assert len(guard.backend.batches) <= 2
    assert [len(recorder.events) for recorder in recorders] == [2] * 13
    assert all(f"Number {n}." in repr(recorders[n].events[1]) for n in numbers)


async def test_cancelling_a_call_cancels_its_request():
    started, release = threading.Event(), threading.Event()
    guard = scripted_guard(lambda _: (started.set(), release.wait(20), written("Late."))[-1])
    call = asyncio.create_task(ChatGlibGuard(guard=guard).ainvoke(QUESTION))
    await asyncio.to_thread(started.wait, 20)
    call.cancel()
    await asyncio.gather(call, return_exceptions=True)
    cancelled = sent(guard).cancelled.is_set()
    release.set()
    assert cancelled


def test_the_cache_keeps_policies_apart(doubting):
    cache, lax = InMemoryCache(), scripted_guard(doubting.backend.draft, policy=GhostGuard(abstain_above=None))
    for _ in range(2):
        assert "Smith" in ChatGlibGuard(guard=lax, cache=cache).invoke(QUESTION).content
    assert len(lax.backend.batches) == 1
    assert ChatGlibGuard(guard=doubting, cache=cache).invoke(QUESTION).content == ABSTENTION


@pytest.mark.parametrize("checks", [True, False])
async def test_a_tool_call_is_never_content(checks):
    guard = scripted_guard(CALL % "George Eliot", triage=FixedTriage(checks))
    for reply in await every_way(ChatGlibGuard(guard=guard).bind_tools([Author])):
        assert (reply.content, reply.response_metadata["finish_reason"]) == ("", "tool_calls")
        assert [(call["name"], call["args"]) for call in reply.tool_calls] == [("Author", {"name": "George Eliot"})]


def test_a_cut_call_is_invalid_and_not_completed():
    guard = scripted_guard((CALL % "George Eliot")[:-20], policy=GhostGuard(abstain_above=None))
    reply = ChatGlibGuard(guard=guard).bind_tools([Author]).invoke(QUESTION)
    assert (reply.content, reply.tool_calls, len(reply.invalid_tool_calls)) == ("", [], 1)


def test_tool_choice_narrows_the_tools(chatty):
    def editor(name: str):
        """The editor of a book."""

    for choice, names, roles in [
        ("auto", ["Author", "editor"], ["user"]),
        ("none", [], ["user"]),
        ("any", ["Author", "editor"], ["system", "user"]),
        ({"type": "function", "function": {"name": "editor"}}, ["editor"], ["system", "user"]),
    ]:
        reply = ChatGlibGuard(guard=chatty).bind_tools([Author, editor], tool_choice=choice).invoke("Hi")
        assert reply.content == "Hello there, friend."
        assert [tool["function"]["name"] for tool in sent(chatty).decoding.tools] == names
        assert [message["role"] for message in sent(chatty).messages] == roles


def test_a_tools_result_is_context(chatty):
    call = AIMessage("", tool_calls=[{"name": "find", "args": {"book": "Middlemarch"}, "id": "1"}])
    history = [SystemMessage("Be brief."), HumanMessage(QUESTION), call, ToolMessage("By Eliot.", tool_call_id="1")]
    ChatGlibGuard(guard=chatty).invoke(history)
    assert sent(chatty).messages[2]["tool_calls"][0]["function"]["arguments"] == {"book": "Middlemarch"}
    assert sent(chatty).turn.context == ("By Eliot.",)


def test_structured_output_never_gives_a_silent_none(doubting, chatty):
    with pytest.raises(AbstentionError):
        ChatGlibGuard(guard=doubting).with_structured_output(Author).invoke(QUESTION)
    with pytest.raises(OutputParserException, match="did not fill in"):
        ChatGlibGuard(guard=chatty).with_structured_output(Author).invoke(QUESTION)
    result = ChatGlibGuard(guard=doubting).with_structured_output(Author, include_raw=True).invoke(QUESTION)
    assert (result["parsed"], result["raw"].content) == (None, ABSTENTION)


async def test_an_abstention_falls_back_in_every_way(doubting, canary):
    recorder, other = Recorder(), ChatGlibGuard(guard=scripted_guard("George Eliot."))
    first = ChatGlibGuard(guard=doubting, raise_on_abstain=True)
    chain = first.with_fallbacks([other], exceptions_to_handle=(AbstentionError,))
    assert {reply.content for reply in await every_way(chain, {"callbacks": [recorder]})} == {"George Eliot."}
    assert "AbstentionError" in repr(recorder.events)
    assert canary not in repr(recorder.events)


@pytest.mark.parametrize("with_tools", [False, True])
async def test_a_withheld_draft_goes_nowhere(doubting, canary, with_tools):
    recorder, cache = Recorder(), InMemoryCache()
    model = ChatGlibGuard(guard=doubting, streaming=True)
    if with_tools:
        doubting.backend.draft = written(CALL % canary, 6.0)
        model = model.bind_tools([Author])
    replies = await every_way(model, {"callbacks": [recorder]})
    events = [event async for event in model.astream_events(QUESTION, version="v2")]
    protocol = list(model.stream_events(QUESTION, version="v3"))
    ChatGlibGuard(guard=doubting, cache=cache).invoke(QUESTION)
    assert {(reply.content, len(reply.tool_calls + reply.invalid_tool_calls)) for reply in replies} == {(ABSTENTION, 0)}
    for seen in (dumps(replies), repr(recorder.events), repr(events), repr(protocol), repr(vars(cache))):
        assert "abstain" in seen
        assert canary not in seen


def test_errors_hold_no_draft(doubting, canary):
    class Quoting:
        def support(self, question, pairs):
            raise ValueError(repr(pairs))

    broken = scripted_guard(doubting.backend.draft, policy=doubting.policy, judge=Quoting())
    for guard, kind in [(doubting, AbstentionError), (broken, JudgeError)]:
        with pytest.raises(kind) as caught:
            ChatGlibGuard(guard=guard, raise_on_abstain=True).invoke(QUESTION)
        assert canary not in repr([traceback.format_exception(caught.value), caught.value, vars(caught.value)])


def test_a_failure_is_not_an_abstention():
    with pytest.raises(BackendError):
        ChatGlibGuard(guard=scripted_guard(RuntimeError("broken"))).invoke(QUESTION)


def test_only_the_operator_reveals_and_the_model_never_reads_it(doubting, canary):
    assert canary not in dumps(ChatGlibGuard(guard=doubting).invoke(QUESTION, reveal=True))
    model = ChatGlibGuard(guard=doubting, reveal=True)
    reply = model.invoke(QUESTION)
    assert (reply.content, reply.response_metadata["glibguard"]["draft"]) == (ABSTENTION, f"It was {canary} Smith.")
    model.invoke([HumanMessage(QUESTION), reply, HumanMessage("Try again.")])
    assert canary not in json.dumps(sent(doubting).messages)


@pytest.mark.slow
def test_real_rag_example(example, guard):
    known, unknown = example("langchain_rag.py")(guard)
    assert "1931" in known.content
    assert known.response_metadata["glibguard"]["claims"][0]["evidence"][0]["passage"] == "history"
    assert unknown.response_metadata["glibguard"]["action"] != "answer"


def test_real_fallback_example(example, guard):
    known, unknown = example("langchain_fallback.py")(guard, GenericFakeChatModel(messages=iter(["Handed over."])))
    assert "Paris" in known.content
    assert unknown.content == "Handed over."


def test_real_stop_sequence(guard):
    reply = ChatGlibGuard(guard=guard, max_tokens=12, reveal=True).invoke(
        "What is the capital of France?", stop=[" is"]
    )
    assert reply.response_metadata["glibguard"]["draft"] == "The capital of France"
