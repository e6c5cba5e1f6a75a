"""What the requests for a reply have in common, and the guard's options for one."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field

from glibguard.server.bodies import Body, Choices, Context, Part, bad
from glibguard.turn.messages import Prompt
from glibguard.turn.request import (
    DEFAULT_MAX_NEW_TOKENS,
    DEFAULT_MAX_NEW_TOKENS_AFTER_REASONING,
    DEFAULT_MAX_REASONING_TOKENS,
)

Limit = Annotated[int | None, Field(ge=1)]
Mode = Literal["auto", "none", "required"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

_MAX_STOPS = _MAX_SWITCHES = 16
# A template writes its arguments into the prompt as they are, so a client's are single words.
_Word = Annotated[str, Field(pattern=r"^\w{1,32}$")]
# These would replace the operator's template, or change how the conversation is rendered.
_RENDERING = re.compile(
    r"chat_template|conversations?|messages|tools|documents|add_generation_prompt|continue_final_message|tokenize\w*"
    r"|padding|truncation|max_length|return_\w+|\w+_token"
)


class Named(Part):
    """The function that a `tool_choice` forces."""

    name: str


class Function(Named):
    """A tool. Its other fields, such as `strict`, go on as they are."""

    model_config = ConfigDict(extra="allow")

    description: str | None = None
    parameters: dict[str, Any] | None = None


class Schema(Part):
    """The `json_schema` of a `response_format`."""

    name: str = "reply"
    description: str | None = None
    # pydantic's models have a method called `schema`.
    definition: dict[str, Any] | None = Field(default=None, alias="schema")
    strict: bool | None = None

    def as_format(self, kind: str, param: str) -> dict[str, Any] | None:
        """The `response_format` of this kind, or `None` for plain text."""
        if kind != "json_schema":
            return None if kind == "text" else {"type": kind}
        if self.definition is None:
            raise bad(param, f"{param} is missing. Give the JSON schema there, or use the type 'json_object'.")
        fields = self.model_dump(include=set(Schema.model_fields), by_alias=True, exclude_none=True)
        return {"type": kind, kind: fields}


@dataclass(frozen=True)
class ToolOffer:
    """The tools that the model may call, in the chat API's form."""

    tools: Sequence[dict[str, Any]] = ()
    required: bool = False
    parallel: bool = True

    @classmethod
    def of(cls, functions: Sequence[Function], choice: Mode | Named | None, parallel: bool | None) -> Self:
        """A named choice leaves one tool, since more upstream servers can require a call than name one."""
        if isinstance(choice, Named):
            if not (functions := [function for function in functions if function.name == choice.name]):
                raise bad("tool_choice", "tool_choice names a function that is not in tools. Add it there.")
            choice = "required"
        tools = [
            {"type": "function", "function": function.model_dump(exclude={"type"}, exclude_none=True)}
            for function in (() if choice == "none" else functions)
        ]
        # LlamaIndex sends "required" with no tools, when it has asked for JSON in the prompt.
        return cls(tools, bool(tools) and choice == "required", parallel is not False)


class _StreamOptions(Part):
    include_usage: bool | None = None


class _GuardField(Part):
    model_config = ConfigDict(extra="forbid")

    context: Context = None
    choices: Choices = None


class AskBody(Body):
    """A request for a reply, in any of the APIs."""

    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**63)
    stop: str | Annotated[list[str], Field(max_length=_MAX_STOPS)] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    reasoning_effort: Effort | None = None
    max_reasoning_tokens: int | None = Field(default=None, ge=0)
    chat_template_kwargs: dict[_Word, bool | int | _Word] | None = Field(default=None, max_length=_MAX_SWITCHES)
    glibguard: _GuardField | None = None

    @property
    @abstractmethod
    def prompt(self) -> Prompt:
        """The conversation."""

    @property
    @abstractmethod
    def limit(self) -> int | None:
        """The most tokens that the client wants."""

    @property
    def effort(self) -> Effort | None:
        """How hard the model should reason."""
        return self.reasoning_effort

    @property
    def offer(self) -> ToolOffer:
        """The tools."""
        return ToolOffer()

    @property
    def json_format(self) -> dict[str, Any] | None:
        """The guard's `response_format`."""
        return None

    @property
    def structured(self) -> bool:
        """Whether a program will parse the reply, and so cannot be sent prose."""
        return self.offer.required or self.json_format is not None

    @property
    def cuts(self) -> bool:
        """Whether the client has a say in where the draft ends."""
        return bool(self.stop or self.limit) or self.max_reasoning_tokens is not None

    @property
    def streams_usage(self) -> bool:
        """Whether a stream ends with the token counts."""
        return bool(self.stream_options and self.stream_options.include_usage)

    def options(self, max_tokens: int) -> dict[str, Any]:
        """The options of `GuardedGenerator.ask`, under the operator's token limit."""
        offer, thinking = self.offer, self.max_reasoning_tokens
        if name := next(filter(_RENDERING.fullmatch, self.chat_template_kwargs or ()), None):
            raise bad("chat_template_kwargs", f"A client cannot set '{name}' in chat_template_kwargs. Remove it.")
        # The guard's defaults suit the model, so they stand unless the operator's limit is below them.
        limit = self.limit
        if max_tokens < DEFAULT_MAX_NEW_TOKENS_AFTER_REASONING:
            limit = limit or DEFAULT_MAX_NEW_TOKENS
        if max_tokens < DEFAULT_MAX_REASONING_TOKENS and thinking is None:
            thinking = max_tokens
        return {
            "max_reasoning_tokens": thinking and min(thinking, max_tokens),
            "reasoning_effort": self.effort,
            "max_new_tokens": limit and min(limit, max_tokens),
            "tools": offer.tools,
            "tool_choice": "required" if offer.required else None,
            "response_format": self.json_format,
            **self.model_dump(include={"seed", "stop", "chat_template_kwargs"}),
            # A `top_p` of 0 leaves the likeliest token alone, as the default temperature does.
            **({} if self.top_p == 0 else self.model_dump(include={"temperature", "top_p"})),
            **(self.glibguard or _GuardField()).model_dump(),
        }
