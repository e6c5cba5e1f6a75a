"""`ChatGlibGuard`."""

import hashlib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import aclosing, closing
from typing import Any, cast

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.language_models.chat_models import agenerate_from_stream, generate_from_stream
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence, get_config_list
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ConfigDict, Field

from glibguard.errors import InputError
from glibguard.guard import GuardedGenerator
from glibguard.turn.messages import Message
from langchain_glibguard.prompts import as_message, asking_for_call, offer, retrieved
from langchain_glibguard.replies import ChunkBuilder, require_call

# The stream releases no text early, so a late filter gives an abstention and not an interrupted stream.
_HELD: dict[str, Any] = {"live": None}


def _described(guard: GuardedGenerator) -> dict[str, Any]:
    """All of a guard that decides its replies."""
    fallback = {"fallback": _described(guard.fallback), "fallback_on": guard.fallback_on} if guard.fallback else {}
    calibration = hashlib.sha256(repr(guard.checker.calibration).encode()).hexdigest()[:12]
    return {**guard.identity, "policy": repr(guard.policy), "calibration": calibration, **fallback}


class ChatGlibGuard(BaseChatModel):
    """A chat model that answers, flags or abstains. The verdict is in `response_metadata["glibguard"]`.

    A call's keyword arguments are the options of `GuardedGenerator.ask`, such as `context` and `choices`.
    """

    # A setting that belongs to the guard, such as `policy`, must not be dropped in silence.
    model_config = ConfigDict(extra="forbid")

    guard: GuardedGenerator = Field(exclude=True, repr=False)
    max_tokens: int | None = None
    temperature: float | None = None
    stop: list[str] | None = None
    reasoning_effort: str | None = None
    #: Other options for every call, such as `seed` or `top_p`.
    model_kwargs: dict[str, Any] = Field(default_factory=dict)
    #: Raise `AbstentionError` in place of replying with the abstention message, as `with_fallbacks` needs.
    raise_on_abstain: bool = False
    #: Put a withheld draft in the verdict, where callbacks, traces and stored histories will see it.
    reveal: bool = False
    #: Have `invoke` pass chunks to `on_llm_new_token`.
    streaming: bool = False

    @property
    def model_name(self) -> str:
        """The name of the guard's model."""
        return self.guard.backend.identity["model"]

    @property
    def _llm_type(self) -> str:
        return "glibguard"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        """LangChain's cache is keyed by these, so a lax guard's reply is never served for a strict one."""
        settings = ("max_tokens", "temperature", "reasoning_effort", "model_kwargs", "raise_on_abstain", "reveal")
        return {**_described(self.guard), **{name: getattr(self, name) for name in settings}, "default_stop": self.stop}

    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: dict[str, Any] | str | bool | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Offer tools. `tool_choice` narrows them and asks for a call, but does not constrain the decoding."""
        schemas = [convert_to_openai_tool(tool, strict=strict) for tool in tools]
        offer(schemas, tool_choice)
        return self.bind(tools=schemas, tool_choice=tool_choice, **kwargs)

    def with_structured_output(
        self, schema: dict[str, Any] | type, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """Fill in a schema through a tool call. Unless `include_raw`, an abstention raises `AbstentionError`."""
        chain = super().with_structured_output(schema, include_raw=include_raw, **kwargs)
        if include_raw:
            return chain
        model, parser = cast(RunnableSequence[Any, Any], chain).steps
        return model | require_call | parser

    def batch(
        self,
        inputs: list[LanguageModelInput],
        config: RunnableConfig | list[RunnableConfig] | None = None,
        **kwargs: Any,
    ) -> list[AIMessage]:
        """Each input is a run of its own, with its callbacks and cache, and the guard batches the runs that wait.

        LangChain sizes its threads by the CPU count. This has enough to fill the next batch while one is running.
        """
        width = 2 * self.guard.backend.batch_size * self.guard.backend.concurrency
        configs = get_config_list(config, len(inputs))
        for each in configs:
            each["max_concurrency"] = each.get("max_concurrency") or width
        return super().batch(inputs, configs, **kwargs)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        # Unlike `guard.ask`, a stream shares a batch with the calls of other threads.
        return generate_from_stream(self._stream(messages, stop, **kwargs | _HELD))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        return await agenerate_from_stream(self._astream(messages, stop, **kwargs | _HELD))

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: object = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        prompt, options, builder = self._prepare(messages, stop, kwargs)
        with closing(self.guard.stream(prompt, **options)) as events:
            for event in events:
                yield from builder.chunks(event)

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: object = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        prompt, options, builder = self._prepare(messages, stop, kwargs)
        async with aclosing(self.guard.astream(prompt, **options)) as events:
            async for event in events:
                for chunk in builder.chunks(event):
                    yield chunk

    def _prepare(
        self, messages: list[BaseMessage], stop: list[str] | None, given: dict[str, Any]
    ) -> tuple[list[Message], dict[str, Any], ChunkBuilder]:
        """The guard's prompt and options for one call, and what turns its events into chunks."""
        defaults = {name: getattr(self, name) for name in ("temperature", "stop", "reasoning_effort")}
        defaults["max_new_tokens"] = self.max_tokens
        options = {**defaults, **self.model_kwargs, **given, **({} if stop is None else {"stop": stop})}
        options.pop("stream", None)
        if "max_tokens" in options:
            options["max_new_tokens"] = options.pop("max_tokens")
        name = self.model_name
        if (asked := options.pop("model", name)) != name:
            raise InputError(f"This guard runs {name}, not {asked}. Make a ChatGlibGuard for each model.")
        tools, must_call = offer(options.pop("tools", None) or (), options.pop("tool_choice", None))
        prompt = [as_message(message) for message in messages]
        builder = ChunkBuilder(
            has_tools=bool(tools),
            reveal=self.reveal,
            raise_on_abstain=self.raise_on_abstain,
            documents=retrieved(messages) if options.get("context") is None else (),
        )
        if tools:
            # Any text may turn out to be a call.
            options |= _HELD
        return asking_for_call(prompt) if must_call else prompt, {**options, "tools": tools}, builder
