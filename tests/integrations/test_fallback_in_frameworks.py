"""A guard with a fallback, in LangChain and LlamaIndex."""

from ferry import ASKED, CANARY, DRAFT, SOUND, WRONG
from langchain_core.caches import InMemoryCache
from langchain_glibguard import ChatGlibGuard
from llama_index_glibguard import GlibGuardLLM
from tiers import GROUNDED, pair, tier


def test_langchain_names_the_model_that_answered_and_caches_by_the_whole_pair():
    cache, guard = InMemoryCache(), pair()
    first, again = (
        ChatGlibGuard(guard=guard, cache=cache, raise_on_abstain=True).invoke(ASKED, **GROUNDED) for _ in "12"
    )
    assert (first.content, first.response_metadata["model_name"], CANARY in repr(first)) == (SOUND, "large", False)
    assert (again.response_metadata, len(guard.backend.batches)) == (first.response_metadata, 1)
    guards = [tier("small", DRAFT), pair(DRAFT), pair(DRAFT, fallback_on="flag"), tier("small", WRONG, fallback=pair())]
    for other in guards:
        ChatGlibGuard(guard=other, cache=cache).invoke(ASKED, **GROUNDED)
        assert len(other.backend.batches) == 1


def test_llamaindex_serves_the_fallback_and_fills_the_smaller_window():
    guard = pair()
    guard.backend.window, guard.fallback.backend.window = 8000, 1000
    llm = GlibGuardLLM(guard=guard)
    for response in (llm.complete(ASKED, **GROUNDED), [*llm.stream_complete(ASKED, **GROUNDED)][-1]):
        assert (response.text, response.additional_kwargs["glibguard"]["model"]) == (SOUND, "large")
    assert llm.metadata.context_window == 700
