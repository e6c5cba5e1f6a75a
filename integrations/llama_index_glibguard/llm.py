"""`GlibGuardLLM`."""

from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.generic_utils import (
    astream_chat_response_to_completion_response,
    chat_response_to_completion_response,
    prompt_to_messages,
    stream_chat_response_to_completion_response,
)
from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    ChatResponseAsyncGen,
    ChatResponseGen,
    CompletionResponse,
    CompletionResponseAsyncGen,
    CompletionResponseGen,
    LLMMetadata,
)
from llama_index.core.constants import DEFAULT_CONTEXT_WINDOW
from llama_index.core.llms import LLM
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from llama_index.core.prompts import BasePromptTemplate
from llama_index.core.types import TokenAsyncGen, TokenGen
from pydantic import ConfigDict, Field

from glibguard.errors import InputError
from glibguard.guard import GuardedGenerator
from glibguard.turn.request import DEFAULT_MAX_NEW_TOKENS
from llama_index_glibguard.replies import ResponseBuilder, as_message
from llama_index_glibguard.steps import Refinement
from llama_index_glibguard.verdicts import collect_verdicts

# LlamaIndex fills the window by OpenAI's tokenizer, and the model's own may need more tokens for the same text.
_WINDOW_SHARE = 0.7


class GlibGuardLLM(LLM):
    """An LLM that answers, flags or abstains. The verdict is in a response's `additional_kwargs["glibguard"]`, and
    `collect_verdicts` gets those of an engine's query.

    A call's keyword arguments are the options of `GuardedGenerator.ask`, such as `context` and `choices`.
    """

    # A setting that belongs to the guard, such as `policy`, must not be dropped in silence.
    model_config = ConfigDict(extra="forbid")

    guard: GuardedGenerator = Field(exclude=True, repr=False)
    max_tokens: int = Field(default=DEFAULT_MAX_NEW_TOKENS, gt=0)
    temperature: float | None = None
    reasoning_effort: str | None = None
    #: How many tokens engines may fill. By default most of a local model's window.
    context_window: int | None = Field(default=None, gt=0)
    #: Other options for every call, such as `seed` or `stop`.
    additional_kwargs: dict[str, Any] = Field(default_factory=dict)
    #: Put a withheld draft in the response's verdict, where callbacks and traces will see it.
    reveal: bool = False

    @classmethod
    def class_name(cls) -> str:
        return "GlibGuardLLM"

    @property
    def metadata(self) -> LLMMetadata:
        window = _window(self.guard)
        return LLMMetadata(
            context_window=self.context_window or (int(window * _WINDOW_SHARE) if window else DEFAULT_CONTEXT_WINDOW),
            num_output=self.max_tokens,
            is_chat_model=True,
            model_name=self.guard.backend.identity["model"],
        )

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return self._chat(messages, kwargs)

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        return await self._achat(messages, kwargs)

    @llm_chat_callback()
    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        return self._stream(messages, kwargs)

    @llm_chat_callback()
    async def astream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseAsyncGen:
        return self._astream(messages, kwargs)

    # These do not call the methods above, or callbacks would count each completion twice.

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return chat_response_to_completion_response(self._chat(prompt_to_messages(prompt), kwargs))

    @llm_completion_callback()
    async def acomplete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return chat_response_to_completion_response(await self._achat(prompt_to_messages(prompt), kwargs))

    @llm_completion_callback()
    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponseGen:
        return stream_chat_response_to_completion_response(self._stream(prompt_to_messages(prompt), kwargs))

    @llm_completion_callback()
    async def astream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponseAsyncGen:
        return astream_chat_response_to_completion_response(self._astream(prompt_to_messages(prompt), kwargs))

    # Engines call these four with their templates, which is where a refine step can be told from any other.

    def predict(self, prompt: BasePromptTemplate, **prompt_args: Any) -> str:
        if (step := self._refinement(prompt, prompt_args)) is None:
            return str(super().predict(prompt, **prompt_args))
        with collect_verdicts() as verdicts:
            return step.result(super().predict(prompt, **step.arguments(prompt_args)), verdicts[-1])

    async def apredict(self, prompt: BasePromptTemplate, **prompt_args: Any) -> str:
        if (step := self._refinement(prompt, prompt_args)) is None:
            return str(await super().apredict(prompt, **prompt_args))
        with collect_verdicts() as verdicts:
            return step.result(await super().apredict(prompt, **step.arguments(prompt_args)), verdicts[-1])

    def stream(self, prompt: BasePromptTemplate, **prompt_args: Any) -> TokenGen:
        if self._refinement(prompt, prompt_args):
            return _once(self.predict(prompt, **prompt_args))
        tokens: TokenGen = super().stream(prompt, **prompt_args)
        return tokens

    async def astream(self, prompt: BasePromptTemplate, **prompt_args: Any) -> TokenAsyncGen:
        if self._refinement(prompt, prompt_args):
            return _aonce(await self.apredict(prompt, **prompt_args))
        tokens: TokenAsyncGen = await super().astream(prompt, **prompt_args)
        return tokens

    def _refinement(self, prompt: BasePromptTemplate, arguments: dict[str, Any]) -> Refinement | None:
        return Refinement.of(prompt, arguments, self.guard.policy)

    def _chat(self, messages: Sequence[ChatMessage], given: dict[str, Any]) -> ChatResponse:
        builder = self._builder(messages)
        return builder.whole(self.guard.ask(builder.prompt, **self._options(given)))

    async def _achat(self, messages: Sequence[ChatMessage], given: dict[str, Any]) -> ChatResponse:
        builder = self._builder(messages)
        return builder.whole(await self.guard.aask(builder.prompt, **self._options(given)))

    def _stream(self, messages: Sequence[ChatMessage], given: dict[str, Any]) -> ChatResponseGen:
        builder = self._builder(messages)
        return builder.stream(self.guard.stream(builder.prompt, **self._options(given, streamed=True)))

    def _astream(self, messages: Sequence[ChatMessage], given: dict[str, Any]) -> ChatResponseAsyncGen:
        builder = self._builder(messages)
        return builder.astream(self.guard.astream(builder.prompt, **self._options(given, streamed=True)))

    def _builder(self, messages: Sequence[ChatMessage]) -> ResponseBuilder:
        return ResponseBuilder([as_message(message) for message in messages], self.reveal)

    def _options(self, given: dict[str, Any], *, streamed: bool = False) -> dict[str, Any]:
        defaults = {"temperature": self.temperature, "reasoning_effort": self.reasoning_effort}
        options = {**defaults, **self.additional_kwargs, **given}
        if options.get("tools"):
            raise InputError("GlibGuardLLM makes no native tool calls. Use ReActAgent, or guard.ask(..., tools=).")
        if not streamed:
            options.pop("live", None)
        # The guard's own default grows for a reply that follows reasoning.
        limit = self.max_tokens if "max_tokens" in self.model_fields_set else None
        return {"max_new_tokens": options.pop("max_tokens", limit), **options}


def _window(guard: GuardedGenerator) -> int | None:
    """The smallest window that is known, since a prompt must fit the fallback too."""
    windows = (getattr(guard.backend, "window", None), _window(guard.fallback) if guard.fallback else None)
    return min(filter(None, windows), default=None)


def _once(text: str) -> TokenGen:
    yield text


async def _aonce(text: str) -> TokenAsyncGen:
    yield text
