"""Reasoning is never checked, so both frameworks keep it out of a reply's text."""

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_glibguard import ChatGlibGuard
from llama_index.core.llms import ChatMessage
from llama_index_glibguard import GlibGuardLLM, collect_verdicts
from readers import scripted_verifier
from scripted import FixedTriage, scripted_guard, written

from glibguard import GhostGuard

THOUGHT, REPLY = "The user wants a name, and I know it.", "George Eliot."
LENIENT = GhostGuard(flag_above=0.99, abstain_above=0.99, max_samples=0)


@pytest.fixture(params=[(opened, checks) for opened in (False, True) for checks in (False, True)], ids=str)
def reasoner(request):
    """Its template may open the reasoning, and its tokens flow as they are written unless the turn is checked."""
    opened, checks = request.param
    draft = written(f"{'' if opened else '<think>'}\n{THOUGHT}\n</think>\n\n{REPLY}", starts_thinking=opened)
    return scripted_guard(draft, triage=FixedTriage(checks), verifier=scripted_verifier(), policy=LENIENT)


@pytest.mark.parametrize("raise_on_abstain", [False, True])
def test_langchain_gets_a_reasoning_block(reasoner, raise_on_abstain):
    model = ChatGlibGuard(guard=reasoner, raise_on_abstain=raise_on_abstain)
    first, *rest = model.stream("Who?")
    for message in (model.invoke("Who?"), sum(rest, first)):
        assert message.content == REPLY
        assert message.content_blocks == [{"type": "reasoning", "reasoning": THOUGHT}, {"type": "text", "text": REPLY}]


def test_llamaindex_gets_a_thinking_block(reasoner):
    llm, asked = GlibGuardLLM(guard=reasoner), [ChatMessage("Who?")]
    streamed = list(llm.stream_chat(asked))
    assert "".join(response.delta for response in streamed) == REPLY
    assert "".join(response.additional_kwargs.get("thinking_delta", "") for response in streamed) == THOUGHT
    for response in (llm.chat(asked), streamed[-1]):
        thinking, text = response.message.blocks
        assert (thinking.block_type, thinking.content, text.text) == ("thinking", THOUGHT, REPLY)
    with collect_verdicts() as verdicts:
        completion = llm.complete("Who?")
    assert (completion.text, verdicts.behind(completion)) == (REPLY, verdicts[0])


def test_the_reasoning_of_a_withheld_reply_is_withheld_too(canary):
    draft = written(f"<think>Perhaps {canary}.</think>It was Ann Lee.", 6.0)
    guard = scripted_guard(draft, verifier=scripted_verifier(), policy=GhostGuard(flag_above=None, abstain_above=0.0))
    model, llm = ChatGlibGuard(guard=guard), GlibGuardLLM(guard=guard)
    shown = [model.invoke("Who?"), llm.complete("Who?"), *model.stream("Who?"), *llm.stream_chat([ChatMessage("Who?")])]
    assert shown[0].text == shown[1].text == guard.policy.abstention_message
    assert canary not in repr(shown)


def test_the_reasoning_behind_a_call_goes_back_with_its_result():
    draft = f'<think>{THOUGHT}</think><tool_call>{{"name": "look_up", "arguments": {{}}}}</tool_call>'
    guard = scripted_guard(draft, triage=FixedTriage(False))
    model = ChatGlibGuard(guard=guard).bind_tools([{"name": "look_up", "parameters": {}}])
    called = model.invoke("Who?")
    assert [block["type"] for block in called.content_blocks] == ["reasoning", "tool_call"]
    model.invoke([HumanMessage("Who?"), called, ToolMessage("Eliot", tool_call_id=called.tool_calls[0]["id"])])
    assert guard.backend.batches[-1][0].messages[1]["reasoning_content"] == THOUGHT


@pytest.mark.parametrize(("kind", "method"), [(ChatGlibGuard, "invoke"), (GlibGuardLLM, "complete")])
def test_settings_for_reasoning_reach_the_guard(kind, method):
    guard = scripted_guard("George Eliot.")
    call = getattr(kind(guard=guard, reasoning_effort="low"), method)
    call("Who?", max_reasoning_tokens=9, chat_template_kwargs={"mode": 1})
    call("Who?", reasoning_effort="none")
    first, second = (batch[0].decoding for batch in guard.backend.batches)
    assert (first.reasoning_effort, first.max_reasoning_tokens, first.chat_template_kwargs) == ("low", 9, {"mode": 1})
    assert second.reasoning_effort == "none"
