"""What one server takes and gives, and how to word a request for it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from glibguard.backends.remote.logprobs import Scale
from glibguard.backends.remote.messages import wire_messages
from glibguard.errors import InputError
from glibguard.turn.messages import Message
from glibguard.turn.request import Decoding, Request

Body = Mapping[str, Any]

CHAT = "chat/completions"
#: Servers that name themselves as the owners of their models.
_ENGINES = ("vllm", "llamacpp", "sglang")
#: The most candidates that OpenAI, Ollama and a vLLM with no --max-logprobs give.
COMMON_TOP = 20
#: Fields that we would like to send and can do without. The last two turn off a server's own truncation.
OPTIONAL: Mapping[str, Any] = {"temperature": 0, "top_p": 1, "seed": 0, "logprobs": True, "top_k": -1, "min_p": 0}
#: A caller's option with this value can be left out for a server that refuses the field, since it changes nothing.
_NEUTRAL = {"temperature": 1, "top_p": 1, "seed": 0}
#: Ollama's models come with penalties of their own, which would reshape the samples.
_NO_PENALTIES = {"repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
#: Room for the tags around reasoning that the server ends.
_TAG_TOKENS = 16
#: Fields that only the guard may set.
_OURS = (
    *("model", "messages", "n", "best_of", "stream", "stream_options", "max_tokens", "max_completion_tokens"),
    *("logprobs", "top_logprobs", "prompt_logprobs", "logprob_token_ids", "echo", "use_beam_search"),
)
#: Fields that give a reply its form.
_FORMATS = (
    *("response_format", "structured_outputs", "json_schema", "grammar"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)
#: With these a reply cannot be continued. A grammar would start over, and the others change the prompt.
_NOT_CONTINUED = (*_FORMATS, "tools", "chat_template", "add_generation_prompt", "continue_final_message")
#: The caller's fields that samples get too. Servers keep adding samplers, and one that narrowed the samples would make
#: them agree, so every field that is not listed here is for the draft alone.
_SHARED = (
    # What the model reads.
    *("chat_template", "chat_template_kwargs", "add_generation_prompt", "continue_final_message", "documents"),
    *("add_special_tokens", "truncate_prompt_tokens", "tools", "lora", "reasoning_effort", "reasoning", "verbosity"),
    # The form of a reply, and where it ends.
    *(*_FORMATS, "tool_choice", "parallel_tool_calls", "reasoning_format", "stop", "stop_token_ids"),
    # Routing, privacy and billing.
    *("user", "safety_identifier", "metadata", "store", "service_tier", "priority", "provider", "keep_alive"),
    *("cache_salt", "cache_prompt", "prompt_cache_key", "prompt_cache_retention"),
)


class Prefill(Enum):
    """What a server does with a final assistant message that it is asked to continue."""

    #: It refuses, or starts another turn.
    NONE = auto()
    CONTINUED = auto()
    #: It goes on from the message, and its reply begins with a copy of it.
    ECHOED = auto()


@dataclass(frozen=True)
class ServedModel:
    """A model as its server lists it."""

    name: str
    #: The checkpoint behind the name, and the adapter on it, where the server says.
    weights: str
    adapter: str = "none"
    #: Its `owned_by`, in which vLLM, llama.cpp and SGLang name themselves.
    owner: str = ""

    @property
    def is_vllm(self) -> bool:
        """Whether vLLM serves it."""
        return self.owner == "vllm"


@dataclass(frozen=True)
class Dialect:
    """What `probe.discover` found out."""

    served: ServedModel
    #: The field for the token limit, or `None` to send none.
    limit_field: str | None = "max_tokens"
    #: The fields that it does not take, among `OPTIONAL` and `top_logprobs`.
    refused: frozenset[str] = frozenset()
    scale: Scale = Scale.NONE
    #: How many candidates to ask for at each step of a draft.
    top: int = COMMON_TOP
    #: Whether `n` gives that many choices, each with randomness of its own.
    honours_n: bool = False
    #: Whether a streamed reply has all that a whole one has.
    streams: bool = False
    prefill: Prefill = Prefill.NONE
    #: Whether the model reasons, so that a limit must leave room for that.
    reasons: bool = False
    #: The field with which the server ends reasoning at a budget and goes on to the answer.
    reasoning_field: str | None = None
    #: The field of a message in which it gives reasoning, if it has been seen to.
    reasoning_name: str | None = None
    #: The `reasoning_effort` under which all this holds, where that makes a difference.
    effort: str | None = None
    #: Whether log-probabilities are taken after the temperature.
    tempered: bool = False
    #: Whether to use Ollama's own route.
    ollama_route: bool = False
    #: Whether it may shorten a prompt without saying so.
    truncates: bool = False

    @property
    def is_hosted(self) -> bool:
        """Whether it is a vendor's API or a gateway, as opposed to an inference engine that we know."""
        return self.served.owner not in _ENGINES and not self.ollama_route

    def messages(self, request: Request) -> list[Message]:
        """The request's conversation, for this server."""
        return wire_messages(request.messages, self.reasoning_name, tool_images=not self.is_hosted)

    def limit(self, decoding: Decoding, limit: int) -> int:
        """The most tokens of an answer that would have this `limit` if the model did not reason."""
        return decoding.after_reasoning(limit) if self.reasons else limit

    def require_options(self, decoding: Decoding) -> None:
        """Refuse an option of the caller's that this server does not take. Only our own may be left out in silence."""
        for name, neutral in _NEUTRAL.items():
            if name in self.refused & decoding.given and getattr(decoding, name) != neutral:
                raise InputError(f"The model's server does not take {name} for this model or effort. Remove it.")

    def expects_reasoning(self, decoding: Decoding) -> bool:
        """Whether the model is likely to reason under these options."""
        if effort := decoding.reasoning_effort or self.effort:
            return effort != "none"
        switch = thinking_switch(decoding.chat_template_kwargs)
        return self.reasons if switch is None else switch

    def can_continue(self, request: Request) -> bool:
        """Whether the server can go on from a part of its reply to this request."""
        body = self.body(request, 1, 0, is_draft=False)
        unsuited = body["messages"][-1]["role"] == "assistant" or any(name in body for name in _NOT_CONTINUED)
        return self.prefill is not Prefill.NONE and not unsuited

    def tempering(self, body: Body) -> float:
        """The temperature after which the log-probabilities of a reply to `body` are taken. Greedy ones have none."""
        return float(body.get("temperature") or 1) if self.tempered else 1

    def body(self, request: Request, limit: int, seed: int, *, is_draft: bool) -> dict[str, Any]:
        """A chat completion request for one draft or sample, whose answer has at most `limit` tokens."""
        decoding = request.decoding
        wanted = {
            **OPTIONAL,
            "temperature": float(decoding.temperature) if is_draft else 1,
            "top_p": float(decoding.top_p) if is_draft else 1,
            "seed": seed,
            # Only a sample's mean energy is used, which is not worth a long list of candidates at every step.
            "top_logprobs": self.top if is_draft else min(self.top, COMMON_TOP),
        }
        if self.tempering(wanted) != 1:
            wanted["top_logprobs"] = COMMON_TOP
        given = {
            "stop": list(decoding.stop),
            "tools": list(decoding.tools),
            "chat_template_kwargs": dict(decoding.chat_template_kwargs),
            "reasoning_effort": decoding.reasoning_effort or self.effort,
            "return_token_ids": self.served.is_vllm,
        }
        return {
            "model": self.served.name,
            "messages": self.messages(request),
            **self._limits(int(limit), decoding.reasoning_limit(stoppable=bool(self.reasoning_field))),
            **(_NO_PENALTIES if self.ollama_route and not is_draft else {}),
            **{field: value for field, value in wanted.items() if field not in self.refused},
            **{field: value for field, value in given.items() if value},
            **{field: value for field, value in _extra(request).items() if is_draft or field in _SHARED},
        }

    def _limits(self, answer: int, reasoning: int) -> dict[str, int]:
        limits = {self.reasoning_field: reasoning} if self.reasons and self.reasoning_field else {}
        if self.limit_field:
            limits[self.limit_field] = answer + reasoning * self.reasons + _TAG_TOKENS * bool(limits)
        return limits


def continuing(body: Body, prefix: str) -> Body:
    """`body`, for a reply that starts with `prefix`, which is sent as an unfinished assistant message."""
    if not prefix:
        return body
    messages = [*body["messages"], {"role": "assistant", "content": prefix}]
    return {**body, "messages": messages, "continue_final_message": True, "add_generation_prompt": False}


def thinking_switch(template_kwargs: Mapping[str, Any]) -> bool | None:
    """Whether these options of a chat template turn reasoning on or off, under either of its usual names."""
    switch = template_kwargs.get("enable_thinking", template_kwargs.get("thinking"))
    return switch if isinstance(switch, bool) else None


def _extra(request: Request) -> dict[str, Any]:
    """The caller's own fields. Those in `extra_body` count as the others do, as in OpenAI's client."""
    fields = dict(request.decoding.extra)
    nested = fields.pop("extra_body", {})
    if not isinstance(nested, Mapping):
        raise InputError("extra_body must be a dictionary of the server's own fields, such as {'top_k': 20}.")
    return {**fields, **nested}


def require_sendable(request: Request) -> None:
    """Refuse what no server could be sent, and options that would change what the guard measures."""
    decoding, extra = request.decoding, _extra(request)
    if taken := [name for name in _OURS if name in extra]:
        raise InputError(f"{taken[0]} is set by the guard. Remove it. The limit on length is max_new_tokens.")
    name = "messages"
    try:
        parts = {"messages": wire_messages(request.messages), "tools": list(decoding.tools), **extra}
        for name, part in {**parts, "chat_template_kwargs": dict(decoding.chat_template_kwargs)}.items():  # noqa: B007
            json.dumps(part, allow_nan=False)
    except TypeError, ValueError, KeyError, AttributeError, RecursionError:
        raise InputError(f"{name} cannot be sent to a server. Give plain JSON data in OpenAI's format.") from None
