"""What a back end writes: a draft or a sample."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from glibguard.text.structure import answer_start
from glibguard.turn.trace import Trace

THINK, END_THINK = "<think>", "</think>"


def split_reasoning(text: str, starts_thinking: bool = False) -> tuple[str, str]:
    """A text's reasoning, without its tags, and its reply."""
    if not (start := answer_start(text, starts_thinking)):
        return "", text
    return text[:start].replace(THINK, "").replace(END_THINK, "").strip(), text[start:].lstrip()


class FinishReason(StrEnum):
    """Why the model stopped writing."""

    STOP = "stop"
    LENGTH = "length"
    TOOL_CALLS = "tool_calls"
    CONTENT_FILTER = "content_filter"


@dataclass(frozen=True)
class Generation:
    """Text with its trace. Where the trace has `tokens`, they join to `text`."""

    text: str = field(repr=False)
    trace: Trace = field(default_factory=Trace, repr=False)
    finish_reason: FinishReason = FinishReason.STOP
    prompt_tokens: int = 0
    #: The prompt's template opened a `<think>` block, so the text starts inside it.
    starts_thinking: bool = False
    #: A server's own count of the tokens that it wrote, where the trace is empty.
    reported_tokens: int = 0
    #: The server refused `temperature`, so a draft is a sample even if the request asked for a greedy one.
    sampled: bool = False
    #: A server's ids for the tool calls in the text. They are not stored.
    call_ids: tuple[str, ...] = field(default=(), repr=False, compare=False)

    @property
    def token_count(self) -> int:
        """How many tokens were written, or 0 if that is not known."""
        return len(self.trace) or self.reported_tokens

    @property
    def reply(self) -> str:
        """The text without its reasoning."""
        return self.text[answer_start(self.text, self.starts_thinking) :]

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON, as stored in a recorded run."""
        stored = {name: value for name, value in vars(self).items() if name != "call_ids"}
        return stored | {"trace": self.trace.to_dict()}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        parsed = {"trace": Trace.from_dict(data["trace"]), "finish_reason": FinishReason(data["finish_reason"])}
        return cls(**{**data, **parsed})
