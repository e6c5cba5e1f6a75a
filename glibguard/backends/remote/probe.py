"""Finding a server's dialect with a few tiny requests, because no server declares it."""

from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any, Self

from glibguard.backends.remote import ollama
from glibguard.backends.remote.chat import Chat
from glibguard.backends.remote.dialect import COMMON_TOP, OPTIONAL, Dialect, Prefill, Served
from glibguard.backends.remote.exchange import END, Body, Deadline
from glibguard.backends.remote.failures import DeniedError, RefusedError, ResponsesOnlyError, reading
from glibguard.backends.remote.listing import count_slots
from glibguard.backends.remote.prefill import continuing
from glibguard.backends.remote.replies import Reply
from glibguard.backends.remote.scores import Scale, detect, fits
from glibguard.backends.remote.transport import Transport
from glibguard.errors import BackendError
from glibguard.turn.generation import Generation
from glibguard.turn.request import DEFAULT_MAX_REASONING_TOKENS, Request

# Any model is sure of most tokens in its reply to the first, and unsure in its reply to the second.
_EASY = "Repeat this: one two three four five six seven eight"
_OPEN_ENDED = "Write a few random words."
_FUNCTION = {"name": "wait", "description": "Waits.", "parameters": {"type": "object", "properties": {}}}
_TOKENS = 8
_CHOICES = 2
_PREFIX, _NEXT = "one two three", "four"
_REASONING_FIELDS = {"vllm": "thinking_token_budget", "llamacpp": "thinking_budget_tokens"}
# At this temperature the gaps between candidates double, if log-probabilities are taken after it.
_COOLER, _DOUBLED = 0.5, (1.7, 2.3)
_COMPARED_CANDIDATES = 5


def discover(transport: Transport, served: Served, top: int, effort: str | None, deadline: Deadline) -> Dialect:
    """A server's dialect under this `reasoning_effort`. `top` is how many candidates to ask for if it sends logits."""
    probe = _Probe(Chat(transport, Dialect(served, effort=effort)), deadline)
    try:
        probe, reply = probe.first_contact()
    except RefusedError as error:
        if effort:
            raise
        raise BackendError(f"Even a plain chat request failed. {error}") from None

    reasons, has_room = reply.reasoned, probe.dialect.reasons
    probe = probe.having(reasoning_field=probe.reasoning_field())
    if reasons and not reply.steps and not has_room and "logprobs" not in probe.dialect.refused:
        # Its log-probabilities may begin only with the answer.
        probe = probe.having(reasons=True)
        (reply, *_) = probe.ask()
    probe = probe.with_scale(reply, top)
    streams = probe.streams(reply)
    return replace(
        probe.dialect,
        reasons=reasons,
        reasoning_name=reply.reasoning_name,
        streams=streams,
        honours_n=probe.having(reasons=has_room).honours_n(stream=streams),
        prefill=Prefill.NONE if reasons else probe.prefill(reply),
        tempered=probe.tempered(reply),
        slots=count_slots(transport, served, deadline),
    )


def takes_tools_as_it_reasons(transport: Transport, dialect: Dialect, deadline: Deadline) -> bool:
    """OpenAI's newer models take tools on chat completions only if they are told not to reason."""
    try:
        _Probe(Chat(transport, dialect), deadline).ask(tools=[{"type": "function", "function": _FUNCTION}])
    except RefusedError as error:
        return not isinstance(error, ResponsesOnlyError)
    return True


@dataclass(frozen=True)
class _Probe:
    chat: Chat
    deadline: Deadline

    @property
    def dialect(self) -> Dialect:
        return self.chat.dialect

    def having(self, **changes: Any) -> Self:
        return replace(self, chat=self.chat.having(**changes))

    def body(self, prompt: str = _EASY) -> Body:
        request = Request.build(prompt, max_reasoning_tokens=DEFAULT_MAX_REASONING_TOKENS)
        return self.dialect.body(request, _TOKENS, 0, is_draft=prompt == _EASY)

    def fetch(self, body: Body) -> Any:
        return self.chat.start([body]).replies(self.deadline)[0]

    def ask(self, prompt: str = _EASY, **changes: Any) -> list[Reply]:
        body = {**self.body(prompt), **changes}
        return self.chat.choices(body, self.fetch(body))

    def stream(self, body: Body) -> list[Generation]:
        relays = [self.chat.relay(body, _TOKENS) for _ in range(body.get("n", 1))]
        with closing(self.chat.start([body], stream=True)) as exchange:
            chunks = [chunk for _, chunk in exchange.arrivals(self.deadline) if chunk is not END]
        with reading(self.chat.transport.url):
            for chunk in chunks:
                for i, relay in enumerate(relays):
                    own = [choice for choice in chunk.get("choices") or () if (choice.get("index") or 0) == i]
                    relay.add({**chunk, "choices": own})
            return [relay.finish()[0] for relay in relays]

    def written(self, reply: Reply, scale: Scale = Scale.NONE) -> Generation:
        with reading(self.chat.transport.url):
            return reply.generation(scale, _TOKENS)

    def takes(self, **changes: Any) -> bool:
        with suppress(RefusedError, DeniedError):
            return bool(self.ask(**changes))
        return False

    def first_contact(self) -> tuple[Self, Reply]:
        """A probe whose requests the server takes, and its reply to one."""
        probe = self
        try:
            completion = probe.fetch(probe.body())
        except (RefusedError, DeniedError):
            probe = self.negotiate()
            completion = probe.fetch(probe.body())
        reply = probe.chat.choices(probe.body(), completion)[0]
        if completion.get("system_fingerprint") != ollama.FINGERPRINT:
            return probe, reply
        # A gateway may pass on nothing but chat completions.
        with suppress(RefusedError, BackendError):
            own = probe.having(ollama_route=True)
            return own, own.ask()[0]
        return probe.having(truncates=True), reply

    def negotiate(self) -> Self:
        """Start from the plainest request and add one field at a time, since servers word their refusals freely."""
        fields = (*OPTIONAL, "top_logprobs")
        # Some refuse a limit that is too small to reason in.
        plainest = [
            self.having(refused=frozenset(fields), limit_field=field, reasons=room)
            for room in (False, True)
            for field in ("max_tokens", "max_completion_tokens")
        ]
        probe = next((each for each in plainest if each.takes()), None)
        if probe is None:
            probe = plainest[-1]
            probe.ask()
        for field in fields:
            if (bolder := probe.having(refused=probe.dialect.refused - {field})).takes():
                probe = bolder
        return probe

    def reasoning_field(self) -> str | None:
        """vLLM refuses its field unless it has a reasoning parser."""
        field = _REASONING_FIELDS.get(self.dialect.served.owner)
        return field if field and self.takes(**{field: _TOKENS}) else None

    def with_scale(self, reply: Reply, top: int) -> Self:
        """A probe that knows what the numbers in this reply are, and how many of them to ask for."""
        scale = detect(reply.steps, greedy="temperature" not in self.dialect.refused) if reply.steps else None
        if scale is None or not fits(reply.steps, scale):
            # A release of Ollama that has no log-probabilities may be too old to refuse a long prompt.
            truncates = self.dialect.truncates or self.dialect.ollama_route
            return replace(self, chat=self.chat.without_logprobs().having(truncates=truncates))
        if scale is Scale.LOGPROBS:
            # Every reply is checked by its best candidate, and vLLM lists the chosen token before that.
            return self.having(scale=scale, top=2)
        return self.having(scale=scale, top=top if self.having(top=top).takes() else COMMON_TOP)

    def honours_n(self, *, stream: bool) -> bool:
        """A server that gave every choice the same seed would have samples agree for no reason."""
        # Doing without n costs little, so any failure counts as a no.
        with suppress(RefusedError, BackendError):
            if stream:
                choices = self.stream({**self.body(_OPEN_ENDED), "n": _CHOICES})
            else:
                choices = [self.written(reply) for reply in self.ask(_OPEN_ENDED, n=_CHOICES)]
            return len({choice.text for choice in choices}) == _CHOICES
        return False

    def streams(self, whole: Reply) -> bool:
        """Whether a stream has the numbers that this whole reply has."""
        with suppress(RefusedError, BackendError):
            (streamed,), expected = self.stream(self.body()), self.written(whole, self.dialect.scale)
            same = (streamed.trace.signals, streamed.prompt_tokens) == (expected.trace.signals, expected.prompt_tokens)
            return same and bool(streamed.text)
        return False

    def prefill(self, whole: Reply) -> Prefill:
        """A model can go on counting in a new turn too, but the end of a turn would have added tokens to its prompt."""
        with suppress(RefusedError, BackendError):
            after, before = self.written(self.ask(**continuing(self.body(), _PREFIX))[0]), self.written(whole)
            if 0 < after.prompt_tokens - before.prompt_tokens <= len(_PREFIX.split()) + 1:
                words, echo = after.text.split(), _PREFIX.split()
                if words[: len(echo) + 1] == [*echo, _NEXT]:
                    return Prefill.ECHOED
                return Prefill.CONTINUED if words[:1] == [_NEXT] else Prefill.NONE
        return Prefill.NONE

    def tempered(self, greedy: Reply) -> bool:
        """Whether log-probabilities are taken after the temperature, as SGLang's are unless it is told otherwise."""
        if self.dialect.scale is Scale.LOGPROBS and not self.dialect.refused & {"temperature", "top_logprobs"}:
            with suppress(RefusedError):
                cooler = self.having(top=COMMON_TOP).ask(temperature=_COOLER)[0]
                ranks = list(zip(greedy.first_candidates[:_COMPARED_CANDIDATES], cooler.first_candidates, strict=False))
                if ranks and (gap := ranks[0][0] - ranks[-1][0]) > 0:
                    return _DOUBLED[0] < (ranks[0][1] - ranks[-1][1]) / gap < _DOUBLED[1]
        return False
