"""What one server takes and gives, and how to word a request for it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from glibguard.backends.remote.history import wire_messages
from glibguard.backends.remote.scores import Scale
from glibguard.errors import InputError
from glibguard.turn.messages import Message
from glibguard.turn.request import Decoding, Request

CHAT = "chat/completions"
#: Servers that name themselves as the owners of their models.
ENGINES = ("vllm", "llamacpp", "sglang")
#: The most candidates that OpenAI, Ollama and a vLLM with no --max-logprobs give.
COMMON_TOP = 20
#: Fields that we would like to send and can do without. The last two turn off a server's own truncation.
OPTIONAL: Mapping[str, Any] = {"temperature": 0, "top_p": 1, "seed": 0, "logprobs": True, "top_k": -1, "min_p": 0}
#: The values with which a caller's option asks for nothing that a server which refuses the field would not do.
_NEUTRAL = {"temperature": 1, "top_p": 1, "seed": 0}
#: Ollama's models come with penalties of their own, which would reshape the samples.
_NO_PENALTIES = {"repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
#: Room for the marks around reasoning that the server ends.
_MARK_TOKENS = 16
_OURS = (
    *("model", "messages", "n", "best_of", "stream", "stream_options", "max_tokens", "max_completion_tokens"),
    *("logprobs", "top_logprobs", "prompt_logprobs", "logprob_token_ids", "echo", "use_beam_search"),
)
#: Fields that give a reply its form.
FORMATS = (
    *("response_format", "structured_outputs", "json_schema", "grammar"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)
#: The caller's fields that samples get too. Servers keep adding samplers, and one that narrowed the samples would make
#: them agree, so every field that is not listed here is for the draft alone.
_SHARED = (
    # What the model reads.
    *("chat_template", "chat_template_kwargs", "add_generation_prompt", "continue_final_message", "documents"),
    *("add_special_tokens", "truncate_prompt_tokens", "tools", "lora", "reasoning_effort", "reasoning", "verbosity"),
    # The form of a reply, and where it ends.
    *(*FORMATS, "tool_choice", "parallel_tool_calls", "reasoning_format", "stop", "stop_token_ids"),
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
class Served:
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

    served: Served
    #: `None` to send no limit.
    limit_field: str | None = "max_tokens"
    #: Of `OPTIONAL` and `top_logprobs`.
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
    #: How many replies it writes side by side for about the cost of one. 0 if that is unknown, or each is paid for.
    slots: int = 0

    @property
    def is_hosted(self) -> bool:
        """Whether it is a vendor's API or a gateway, as opposed to an inference engine that we know."""
        return self.served.owner not in ENGINES and not self.ollama_route

    def messages(self, request: Request) -> list[Message]:
        """The request's conversation, for this server."""
        return wire_messages(request.messages, self.reasoning_name, tool_pictures=not self.is_hosted)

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

    def tempering(self, body: Mapping[str, Any]) -> float:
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
            # A sample gives only its mean energy, which does not repay a long list at every step.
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
            limits[self.limit_field] = answer + reasoning * self.reasons + _MARK_TOKENS * bool(limits)
        return limits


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
    except (TypeError, ValueError, KeyError, AttributeError, RecursionError):
        raise InputError(f"{name} cannot be sent to a server. Give plain JSON data in OpenAI's format.") from None
