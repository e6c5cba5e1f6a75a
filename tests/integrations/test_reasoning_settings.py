import pytest
from langchain_glibguard import ChatGlibGuard
from llama_index_glibguard import GlibGuardLLM
from scripted import scripted_guard


@pytest.mark.parametrize(("kind", "method"), [(ChatGlibGuard, "invoke"), (GlibGuardLLM, "complete")])
def test_settings_for_reasoning_reach_the_guard(kind, method):
    guard = scripted_guard("George Eliot.")
    call = getattr(kind(guard=guard, reasoning_effort="low"), method)
    call("Who?", max_reasoning_tokens=9, chat_template_kwargs={"mode": 1})
    call("Who?", reasoning_effort="none")
    first, second = (batch[0].decoding for batch in guard.backend.batches)
    assert (first.reasoning_effort, first.max_reasoning_tokens, first.chat_template_kwargs) == ("low", 9, {"mode": 1})
    assert second.reasoning_effort == "none"
