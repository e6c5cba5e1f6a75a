"""One turn to guard, validated once so that later stages can trust it."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from typing import Any, Protocol, Self
from uuid import uuid4

from glibguard.errors import InputError
from glibguard.turn.conversation import Asked, Context, Turn, as_choices, read_turn
from glibguard.turn.generation import Generation
from glibguard.turn.messages import Message, Prompt, as_messages, as_texts, last_asked, parts_of, with_parts
from glibguard.turn.sampling import SampleRequest, Sampling

DEFAULT_MAX_NEW_TOKENS = 256
#: A reasoning model sets out its working again in its reply, and gives the result last.
DEFAULT_MAX_NEW_TOKENS_AFTER_REASONING = 1024
DEFAULT_MAX_REASONING_TOKENS = 1024
#: Higher for a server that cannot be told to end its reasoning, where reaching the limit leaves no reply at all.
DEFAULT_MAX_UNSTOPPABLE_REASONING_TOKENS = 15_000


def new_turn_id() -> str:
    """An id that cannot be guessed, so that only the user who was served a turn can rate it."""
    return uuid4().hex


@dataclass(frozen=True)
class Decoding:
    """How to write the draft. Samples share all of it but `temperature` and `top_p`, which are 1 for them."""

    #: The most tokens in the reply proper, after any reasoning.
    max_new_tokens: int = DEFAULT_MAX_NEW_TOKENS
    temperature: float = 0.0
    top_p: float = 1.0
    stop: tuple[str, ...] = ()
    seed: int | None = None
    tools: Sequence[Mapping[str, Any]] = ()
    chat_template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    #: Options that only the back end knows, such as `repetition_penalty` or `logits_processor`.
    extra: Mapping[str, Any] = field(default_factory=dict)
    #: As in OpenAI's API, such as "none", "low" or "high". `None` leaves it to the model.
    reasoning_effort: str | None = None
    #: The most tokens that the model may reason for, on top of `max_new_tokens`. `None` leaves it to the back end.
    max_reasoning_tokens: int | None = None
    #: The options above that the caller set, even if to their defaults.
    given: frozenset[str] = field(default=frozenset(), compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.max_new_tokens, Integral) or self.max_new_tokens < 1:
            raise InputError(f"max_new_tokens must be a whole number of at least 1, not {self.max_new_tokens!r}.")
        if not isinstance(self.temperature, Real) or not 0 <= self.temperature < math.inf:
            raise InputError(f"temperature must be a number of at least 0, not {self.temperature!r}.")
        if not isinstance(self.top_p, Real) or not 0 < self.top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {self.top_p!r}.")
        if not isinstance(self.seed, Integral | None):
            raise InputError(f"seed must be a whole number, not {self.seed!r}.")
        if "" in self.stop:
            raise InputError("A stop string is empty. Remove it.")
        if not isinstance(self.tools, Sequence) or not all(isinstance(tool, Mapping) for tool in self.tools):
            raise InputError("tools must be a list of function schemas in OpenAI's format.")
        if not isinstance(self.chat_template_kwargs, Mapping):
            raise InputError("chat_template_kwargs must be a dictionary, such as {'enable_thinking': False}.")
        thought = self.max_reasoning_tokens
        if thought is not None and not (isinstance(thought, Integral) and thought >= 0):
            raise InputError(f"max_reasoning_tokens must be a whole number of at least 0, not {thought!r}.")
        effort = self.reasoning_effort
        if effort is not None and not (isinstance(effort, str) and effort.isascii() and effort.isalpha()):
            raise InputError(f"reasoning_effort must be one word, such as 'none', 'low' or 'high', not {effort!r}.")

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """Sort keyword options into ours and the back end's. `do_sample` and `stop_strings` mean what they do in
        `model.generate`, and `None` means the default."""
        extra = {name: value for name, value in options.items() if value is not None}
        ours = [own.name for own in fields(cls) if own.name not in ("stop", "extra", "given")]
        known = {name: extra.pop(name) for name in ours if name in extra}
        if "do_sample" in extra:
            known["temperature"] = known.get("temperature", 1.0) if extra.pop("do_sample") else 0.0
        stop = as_texts(extra.pop("stop", ()), "stop") + as_texts(extra.pop("stop_strings", ()), "stop_strings")
        return cls(stop=stop, extra=extra, given=frozenset(known), **known)

    def reasoning_limit(self, *, stoppable: bool = True) -> int:
        """The most tokens of reasoning. If it is `stoppable`, it is ended there and the model goes on to reply."""
        if self.max_reasoning_tokens is not None:
            return int(self.max_reasoning_tokens)
        return DEFAULT_MAX_REASONING_TOKENS if stoppable else DEFAULT_MAX_UNSTOPPABLE_REASONING_TOKENS

    def after_reasoning(self, limit: int) -> int:
        """A reply's `limit` if the model reasons first. It grows only where it is the default."""
        is_default = limit == DEFAULT_MAX_NEW_TOKENS and "max_new_tokens" not in self.given
        return DEFAULT_MAX_NEW_TOKENS_AFTER_REASONING if is_default else limit


class Monitor(Protocol):
    """Checks a draft while a back end writes it. The reply is the same if the back end ignores it."""

    @property
    def stopped(self) -> bool:
        """Whether the turn is settled, so that the draft should be handed over as it stands."""

    @property
    def wanted(self) -> Sampling | None:
        """The samples that it needs in order to go on. Forks are at tokens that it has been given."""

    def add(self, position: int, token: Generation) -> None:
        """Take the draft's next token. At position 0 it starts over."""

    def give(self, drawn: Sequence[Generation]) -> None:
        """Take the answer to `wanted`."""


@dataclass(frozen=True)
class Request:
    """What to send to the model, and what is being asked in it."""

    #: As the model sees them, with any context and choices written in.
    messages: tuple[Message, ...]
    turn: Turn
    decoding: Decoding = field(default_factory=Decoding)
    #: Text written elsewhere, to score in place of a draft.
    answer: str | None = field(default=None, repr=False)
    #: Whether the reply can be served with gaps. One that is returned as tokens cannot.
    trims: bool = True
    #: Whether the draft is written to its end even once it is sure to be withheld.
    whole_draft: bool = False
    turn_id: str = field(default_factory=new_turn_id, compare=False)
    asked: Asked | None = field(default=None, compare=False, repr=False)
    #: Once this is set, back ends stop working on the request.
    cancelled: threading.Event = field(default_factory=threading.Event, compare=False, repr=False)
    #: Called in order with each draft token's position and that token alone, as soon as its trace is final.
    on_token: Callable[[int, Generation], None] | None = field(default=None, compare=False, repr=False)
    #: Is given the same tokens, by a back end that has them before the draft ends.
    monitor: Monitor | None = field(default=None, compare=False, repr=False)
    #: Gives the samples that the draft is likely to need, for a back end that can start them early. It is told
    #: whether the prompt opens a reasoning block.
    prefetch: Callable[[bool], SampleRequest | None] | None = field(default=None, compare=False, repr=False)

    @classmethod
    def build(
        cls,
        prompt: Prompt,
        *,
        context: Context = None,
        choices: Sequence[str] | None = None,
        whole_draft: bool | None = None,
        turn_id: str | None = None,
        **options: Any,
    ) -> Self:
        """A request from the arguments of `GuardedGenerator.ask`."""
        if not isinstance(whole_draft, bool | None):
            raise InputError(f"whole_draft must be True or False, not {whole_draft!r}.")
        if turn_id is not None and not _is_turn_id(turn_id):
            raise InputError("turn_id must be 1 to 128 printable ASCII characters with no spaces, such as a UUID.")
        messages = as_messages(prompt)
        turn = read_turn(messages, context, as_choices(choices))
        given = () if context is None else turn.context or ()
        return cls(
            _with_context(messages, given, turn.choices),
            turn,
            Decoding.from_options(options),
            whole_draft=bool(whole_draft),
            turn_id=turn_id or new_turn_id(),
            asked=Asked(messages, None if context is None else turn.passages, turn.choices),
        )

    @classmethod
    def for_answer(cls, question: Prompt, answer: str, **options: Any) -> Self:
        """A request to score `answer` in place of a draft."""
        if not isinstance(answer, str):
            raise InputError(f"The answer to check must be a string, not {type(answer).__name__}.")
        return replace(cls.build(question, **options), answer=as_texts(answer, "The answer")[0])

    @classmethod
    def for_row(cls, row: object, **options: Any) -> Self:
        """`for_answer`, from a row of `GuardedGenerator.check_many`."""
        if isinstance(row, Sequence) and not isinstance(row, str) and len(row) <= 3:
            row = dict(zip(("question", "answer", "context"), row, strict=False))
        if not isinstance(row, Mapping) or not {"question", "answer"} <= row.keys():
            raise InputError("A row must be (question, answer), (question, answer, context), or have those keys.")
        own = {name: row[name] for name in ("context", "choices") if row.get(name) is not None}
        return cls.for_answer(row["question"], row["answer"], **{**options, **own})

    def report(self, position: int, token: Generation) -> None:
        """Hand a token of the draft to `on_token` and `monitor`."""
        if self.on_token:
            self.on_token(position, token)
        if self.monitor:
            self.monitor.add(position, token)


def _is_turn_id(value: object) -> bool:
    return isinstance(value, str) and 0 < len(value) <= 128 and all("!" <= character <= "~" for character in value)


def _with_context(messages: Sequence[Message], passages: Sequence[str], labels: Sequence[str]) -> tuple[Message, ...]:
    """The messages with passages before the user's last one, and after it any choices that it does not name."""
    last = last_asked(messages)
    asked = messages[last]["content"]
    parts = [*(f"{passage}\n\n" for passage in passages), *parts_of(messages[last])]
    if not all(label.casefold() in asked.casefold() for label in labels):
        parts.append(f"\nChoose one of: {', '.join(labels)}.")
    return (*messages[:last], with_parts(messages[last], parts), *messages[last + 1 :])
