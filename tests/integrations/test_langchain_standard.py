"""LangChain's own suites for chat models."""

import json

import pytest
from langchain_glibguard import ChatGlibGuard
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests
from scripted import SMOL, scripted_guard, written

from glibguard import GuardedGenerator

NEED_A_CALL = {
    "test_agent_loop",
    "test_bind_runnables_as_tools",
    "test_structured_output",
    "test_structured_output_async",
    "test_structured_output_optional_param",
    "test_structured_output_pydantic_2_v1",
    "test_tool_calling",
    "test_tool_calling_async",
    "test_tool_calling_with_no_arguments",
    "test_tool_choice",
    "test_unicode_tool_call_integration",
}


def calls_the_first_tool(request):
    if not request.decoding.tools or request.messages[-1]["role"] == "tool":
        return written("Hello there.")
    function = request.decoding.tools[0]["function"]
    word = next((word for word in ("你好啊集团", "こんにちは株式会社") if word in request.turn.message), "Cats")
    fields = function["parameters"].get("properties", {})
    arguments = {name: 3 if field.get("type") == "integer" else word for name, field in fields.items()}
    return written(f"<tool_call>{json.dumps({'name': function['name'], 'arguments': arguments})}</tool_call>")


class Scripted:
    chat_model_class = ChatGlibGuard
    supports_model_override = False

    @property
    def standard_chat_model_params(self):
        """The suite's own include an API key, a timeout and retries, which a model in this process has no use for."""
        return {"temperature": 0, "max_tokens": 100, "stop": []}

    @property
    def chat_model_params(self):
        return {"guard": scripted_guard(calls_the_first_tool)}


class TestUnit(Scripted, ChatModelUnitTests):
    @pytest.fixture
    def benchmark(self, benchmark):
        """Run the suite's benchmark once, untimed."""
        benchmark.disabled = True
        return benchmark


class TestScriptedModel(Scripted, ChatModelIntegrationTests):
    pass


@pytest.fixture(scope="module")
def real_guard():
    """The suite's `model` fixture hides the one that the shared `guard` is built on."""
    return GuardedGenerator.from_pretrained(SMOL)


class TestRealModel(Scripted, ChatModelIntegrationTests):
    @pytest.fixture(autouse=True)
    def small_model(self, request, real_guard):
        if request.node.originalname in NEED_A_CALL:
            pytest.skip("SmolLM2-135M was not trained to call tools. TestScriptedModel runs this test.")
        self.guard = real_guard

    @property
    def chat_model_params(self):
        return {"guard": self.guard, "max_tokens": 6}
