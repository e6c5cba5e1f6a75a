"""What both frameworks show of a reply that is withheld, and what LangChain's cache tells apart."""

import pytest
from langchain_core.caches import InMemoryCache
from langchain_glibguard import ChatGlibGuard
from llama_index_glibguard import GlibGuardLLM
from scripted import FixedTriage, scripted_guard, written

from glibguard import BackendError, GuardedGenerator
from glibguard.turn.generation import FinishReason

QUESTION = "Who wrote Middlemarch?"


def test_an_abstention_counts_only_its_prompt(doubting):
    message, response = ChatGlibGuard(guard=doubting).invoke(QUESTION), GlibGuardLLM(guard=doubting).complete(QUESTION)
    assert message.usage_metadata == {"input_tokens": 7, "output_tokens": 0, "total_tokens": 7}
    assert response.raw["usage"] == {"prompt_tokens": 7, "completion_tokens": 0, "total_tokens": 7}
    for data in (message.response_metadata["glibguard"], response.additional_kwargs["glibguard"]):
        assert (sum(data["usage"].values()), data["posterior"]) == (7, None)


async def test_a_late_filter_breaks_a_stream_and_is_otherwise_an_abstention():
    guard = scripted_guard(written("Roses are", finish=FinishReason.CONTENT_FILTER), triage=FixedTriage(False))
    model, llm = ChatGlibGuard(guard=guard), GlibGuardLLM(guard=guard)
    for stream in (model.stream, llm.stream_complete):
        with pytest.raises(BackendError, match="filtered"):
            list(stream(QUESTION))
    (with_tools,) = model.bind_tools([{"name": "look_up", "parameters": {}}]).stream(QUESTION)
    for reply in (model.invoke(QUESTION), await model.ainvoke(QUESTION), with_tools, llm.complete(QUESTION)):
        assert reply.text == guard.policy.abstention_message


def test_the_cache_keeps_apart_guards_that_differ_in_any_part_of_their_identity(chatty, monkeypatch):
    model, identity = ChatGlibGuard(guard=chatty, cache=InMemoryCache()), chatty.identity
    changed = [identity | {part: "another"} for part in {*identity, "triage", "verifier"}]
    for each in (identity, *changed, identity):
        monkeypatch.setattr(GuardedGenerator, "identity", each)
        model.invoke(QUESTION)
    assert len(chatty.backend.batches) == 1 + len(changed)
