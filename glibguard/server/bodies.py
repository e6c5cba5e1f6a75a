"""What a client may send. Guard options are built from named fields alone, so no other field can reach the guard."""

import re
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, Json, ValidationError

from glibguard.conversation import Message, Prompt
from glibguard.engine.request import DEFAULT_MAX_NEW_TOKENS
from glibguard.server.refusals import RefusalError

T = TypeVar("T")
# Describing every fault of a long list would hold up the event loop.
_List = Annotated[list[T], Field(fail_fast=True)]

# pydantic puts the form that it tried, such as `list[str]`, in the path to a fault.
_FORM = re.compile(r"\[|^_|^(str|int)$")

_MAX_STOPS = 16
_MAX_CHOICES = 256
# Parameters that we cannot honour, each with the values that ask for nothing, which many clients send by default.
_ONLY_AS: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "store": (False,),
}
# Bookkeeping, which cannot change a reply.
_IGNORED = frozenset({"model", "user", "metadata", "service_tier", "safety_identifier", "prompt_cache_key"})


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)


class _Body(_Part):
    model_config = ConfigDict(extra="allow")

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        """Validate JSON, or refuse it with a 400 that names the parameter."""
        try:
            body = cls.model_validate_json(raw)
        except ValidationError as error:
            # Of the ways to read a field that takes several forms, the one that got furthest is what was meant.
            fault = max(error.errors(include_input=False, include_url=False), key=lambda fault: len(fault["loc"]))
            path = [str(step) for step in fault["loc"] if not _FORM.search(str(step))]
            where = ".".join(path)
            raise _bad(where or None, f"{where or 'The body'}: {fault['msg']}.") from None
        for name, value in (body.model_extra or {}).items():
            if value is not None and name not in _IGNORED and value not in _ONLY_AS.get(name, ()):
                raise _bad(
                    name, f"This server cannot honour '{name}'{' with that value' * (name in _ONLY_AS)}. Remove it."
                )
        return body


def _bad(param: str | None, message: str) -> RefusalError:
    return RefusalError(400, "invalid_parameter", message, param=param)


class _Called(_Part):
    name: str
    #: OpenAI sends them as a string of JSON, and chat templates expect the object.
    arguments: Json[dict[str, Any]]


class _Call(_Part):
    id: str
    type: Literal["function"] = "function"
    function: _Called


class _Message(_Part):
    role: str
    #: The guard checks the role and the content, and says what it accepts.
    content: Any = None
    name: str | None = None
    tool_calls: _List[_Call] | None = None
    tool_call_id: str | None = None


class _Function(_Part):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None


class _Tool(_Part):
    type: Literal["function"]
    function: _Function


class _StreamOptions(_Part):
    include_usage: bool | None = None


class _Passage(_Part):
    id: str | int | None = None
    text: str


_Context = str | _Passage | _List[str | _Passage] | None


class _Grounds(_Part):
    model_config = ConfigDict(extra="forbid")

    context: _Context = None
    choices: _List[str] | None = Field(default=None, max_length=_MAX_CHOICES)


def _plain(messages: list[_Message]) -> list[Message]:
    return [message.model_dump(exclude_none=True) for message in messages]


class ChatBody(_Body):
    """`POST /v1/chat/completions`."""

    messages: _List[_Message]
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, gt=0, le=1)
    seed: int | None = Field(default=None, ge=-(2**63), lt=2**63)
    stop: str | Annotated[list[str], Field(max_length=_MAX_STOPS)] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    logprobs: bool | None = None
    tools: _List[_Tool] | None = None
    tool_choice: Literal["auto", "none"] | None = None
    parallel_tool_calls: bool | None = None
    glibguard: _Grounds | None = None

    @property
    def prompt(self) -> Prompt:
        """The conversation."""
        return _plain(self.messages)

    @property
    def offered(self) -> list[dict[str, Any]]:
        """The tools that the model may call."""
        return [tool.model_dump(exclude_none=True) for tool in self.tools or () if self.tool_choice != "none"]

    @property
    def cuts(self) -> bool:
        """Whether the client has a say in where the draft ends."""
        return bool(self.stop or self.max_tokens or self.max_completion_tokens)

    def options(self, max_tokens: int) -> dict[str, Any]:
        """The options of `GuardedGenerator.ask`, under the operator's token limit."""
        name = "max_completion_tokens" if self.max_completion_tokens else "max_tokens"
        wanted = self.max_completion_tokens or self.max_tokens or min(DEFAULT_MAX_NEW_TOKENS, max_tokens)
        if wanted > max_tokens:
            raise _bad(name, f"{name} is over this server's limit of {max_tokens:,}. Lower it.")
        return {
            "max_new_tokens": wanted,
            "tools": self.offered,
            **self.model_dump(include={"temperature", "top_p", "seed", "stop"}),
            **(self.glibguard or _Grounds()).model_dump(),
        }


class CheckBody(_Body):
    """`POST /v1/check`."""

    question: str | _List[_Message]
    answer: str
    context: _Context = None
    choices: _List[str] | None = Field(default=None, max_length=_MAX_CHOICES)

    @property
    def prompt(self) -> Prompt:
        """The question, or the conversation that ends in it."""
        return self.question if isinstance(self.question, str) else _plain(self.question)

    def options(self, max_tokens: int) -> dict[str, Any]:
        """The options of `GuardedGenerator.check`. The token limit bounds the samples."""
        budget = min(DEFAULT_MAX_NEW_TOKENS, max_tokens)
        return {**self.model_dump(include={"context", "choices"}), "max_new_tokens": budget}
