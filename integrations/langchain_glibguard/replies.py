"""From the guard's events to LangChain's chunks."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain_core.documents import Document
from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.tool import ToolCallChunk, tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk

from glibguard.errors import GlibGuardError
from glibguard.runtime.streaming import Event, ReasoningSplitter, VerdictEvent
from glibguard.text.calls import MARKUP
from glibguard.text.structure import answer_start
from glibguard.turn.generation import split_reasoning
from glibguard.verdict import Action, Verdict
from glibguard.verifiers.citing import citing


class AbstentionError(GlibGuardError):
    """The guard withheld the reply. `verdict` is what `response_metadata["glibguard"]` would have held."""

    def __init__(self, verdict: Mapping[str, Any]) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        return f"The guard abstained. {self.verdict['reason']} Catch this error, or add a fallback model."


@dataclass(kw_only=True)
class ChunkBuilder:
    """Makes the chunks of one reply. Reasoning is never checked, so it goes in a block of its own, out of `text`."""

    has_tools: bool
    reveal: bool
    raise_on_abstain: bool
    #: What the conversation's tools retrieved.
    documents: Sequence[Document] = ()
    _splitter: ReasoningSplitter = field(default_factory=ReasoningSplitter)
    #: The reasoning and the text that have not gone out in a chunk.
    _held: tuple[str, str] = ("", "")
    _begun: bool = False

    def chunks(self, event: Event) -> Iterator[ChatGenerationChunk]:
        """What an event releases."""
        if isinstance(event, VerdictEvent):
            self._hold(*self._splitter.rest(*split_reasoning(event.verdict.text)))
            yield ChatGenerationChunk(message=self._last(citing(event.verdict, self.documents)))
        elif event.text:
            # A first text may be the abstention message, and LangChain turns to a fallback only before any chunk.
            waits = self.has_tools or (self.raise_on_abstain and not self._begun and event.trace is None)
            self._hold(*self._splitter.add(event))
            self._begun = True
            if not waits and any(self._held):
                (reasoning, text), self._held = self._held, ("", "")
                yield ChatGenerationChunk(message=_chunk(reasoning, text))

    def _hold(self, reasoning: str, text: str) -> None:
        self._held = self._held[0] + reasoning, self._held[1] + text

    def _last(self, verdict: Verdict) -> AIMessageChunk:
        """Only this chunk has metadata: LangChain merges chunks by joining their strings and adding their numbers."""
        data, usage = verdict.to_dict(reveal=self.reveal), verdict.public_usage
        if verdict.action is Action.ABSTAIN and self.raise_on_abstain:
            raise AbstentionError(data)
        calls = _calls(verdict) if self.has_tools and not verdict.withholds else []
        read, written = usage.prompt_tokens, usage.draft_tokens + usage.sample_tokens
        reasoning, text = self._held
        return _chunk(
            reasoning,
            "" if calls else text,
            tool_call_chunks=calls,
            usage_metadata={"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
            response_metadata={
                "model_name": verdict.model,
                "finish_reason": "stop" if verdict.withholds else verdict.finish_reason.value,
                "glibguard": data,
            },
            chunk_position="last",
        )


def _chunk(reasoning: str, text: str, **fields: Any) -> AIMessageChunk:
    """LangChain shows `reasoning_content` as a reasoning block in `content_blocks`, and `content` stays a string."""
    extra = {"reasoning_content": reasoning} if reasoning else {}
    return AIMessageChunk(content=text, additional_kwargs=extra, **fields)


def _calls(verdict: Verdict) -> list[ToolCallChunk]:
    calls: list[tuple[str | None, str]] = [(call.name, json.dumps(call.arguments)) for call in verdict.tool_calls]
    if not calls and (markup := MARKUP.search(verdict.text, answer_start(verdict.text))):
        # The markup is kept so that LangChain lists the call as invalid. It would complete cut JSON, and run it.
        calls = [(None, verdict.text[markup.start() :])]
    return [
        tool_call_chunk(name=name, args=arguments, id=verdict.call_id(index), index=index)
        for index, (name, arguments) in enumerate(calls)
    ]


def require_call(message: AIMessage) -> AIMessage:
    """Stop a reply with no call from reaching LangChain's parsers, which would quietly give `None`."""
    verdict = message.response_metadata["glibguard"]
    if verdict["action"] == Action.ABSTAIN:
        raise AbstentionError(verdict)
    if not message.tool_calls:
        raise OutputParserException(
            "The model did not fill in the schema. Raise max_tokens, or use a model that is trained to call tools."
        )
    return message
