"""Finding a server's dialect with a few tiny requests, because no server declares it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from glibguard.backends.remote.dialect import CHAT, COMMON_TOP, OPTIONAL, Dialect, Prefill, Served
from glibguard.backends.remote.failures import DeniedError, RefusedError, reading
from glibguard.backends.remote.prefill import continuing
from glibguard.backends.remote.relay import Relay, counted
from glibguard.backends.remote.replies import Reply, read_choices
from glibguard.backends.remote.scores import Scale, detect
from glibguard.backends.remote.transport import Deadline, Transport
from glibguard.engine.request import Request
from glibguard.errors import BackendError, InputError

# Any model is sure of most tokens in its reply to the first, and unsure in its reply to the second.
_EASY = Request.build("Repeat this: one two three four five six seven eight")
_OPEN_ENDED = Request.build("Write a few random words.")
_TOKENS = 8
_CHOICES = 2
_PREFIX, _NEXT = "one two three", "four"


def discover(transport: Transport, model: str | None, top: int, deadline: Deadline) -> Dialect:
    """The dialect of a server. `top` is how many candidates to ask for if it sends logits."""
    probe = _Probe(transport, deadline)
    dialect = Dialect(probe.find(model))
    try:
        try:
            (reply, *_) = probe.ask(dialect)
        except (RefusedError, DeniedError):
            dialect = probe.negotiate(dialect)
            (reply, *_) = probe.ask(dialect)
    except RefusedError as error:
        raise BackendError(f"Even a plain chat request failed. {error}") from None

    scale = detect(reply.steps, greedy="temperature" not in dialect.refused) if reply.steps else Scale.NONE
    if scale is None or (scale is Scale.LOGITS and any(step.total is None for step in reply.steps)):
        raise BackendError(
            f"What the server at {transport.url} sends as logprobs is neither clearly log-probabilities nor usable "
            "logits. Check the model, and on vLLM try the other of --logprobs-mode raw_logprobs and raw_logits."
        )
    if scale is Scale.NONE:
        dialect = replace(dialect, refused=dialect.refused | {"logprobs", "top_logprobs"})
    if scale is not Scale.LOGITS:
        # Every reply is checked by its best candidate, and vLLM lists the chosen token before that.
        top = 2
    elif not probe.takes(replace(dialect, top=top)):
        top = COMMON_TOP
    dialect = replace(dialect, scale=scale, top=top)
    return replace(
        dialect,
        honours_n=probe.honours_n(dialect),
        streams=probe.streams(dialect, reply),
        prefill=probe.prefill(dialect, reply),
    )


class _Probe:
    def __init__(self, transport: Transport, deadline: Deadline) -> None:
        self._transport, self._deadline = transport, deadline

    def find(self, model: str | None) -> Served:
        """The model to ask for."""
        try:
            listing = self._transport.fetch("models", None, self._deadline)
        except (RefusedError, DeniedError):
            if model is None:
                raise
            return Served(model, model)
        with reading(self._transport.url):
            cards = {str(card["id"]): card for card in listing["data"] or ()}
            name = next(iter(cards)) if model is None and len(cards) == 1 else model
            if card := next((c for key, c in cards.items() if name in (key, *(c.get("aliases") or ()))), None):
                return _served(card, cards)
            # Others accept names that they do not list. llama.cpp answers to any name, with the one model that it has.
            if name is not None and not any(c.get("owned_by") in ("vllm", "llamacpp") for c in cards.values()):
                return Served(name, name)
        listed = ", ".join(repr(key[:100]) for key in list(cards)[:8]) + ", ..." * (len(cards) > 8)
        raise InputError(f"Name one of the server's models with model= (--model). It lists: {listed or 'none'}.")

    def ask(self, dialect: Dialect, request: Request = _EASY, **changes: Any) -> list[Reply]:
        body = dialect.body(request, _TOKENS, 0, is_draft=request is _EASY)
        completion = self._transport.fetch(CHAT, {**body, **changes}, self._deadline)
        with reading(self._transport.url):
            return read_choices(completion)

    def takes(self, dialect: Dialect) -> bool:
        with suppress(RefusedError, DeniedError):
            return bool(self.ask(dialect))
        return False

    def negotiate(self, dialect: Dialect) -> Dialect:
        """Start from the plainest request and add one field at a time, since servers word their refusals freely."""
        fields = (*OPTIONAL, "top_logprobs")
        dialect = replace(dialect, refused=frozenset(fields))
        if not self.takes(dialect):
            dialect = replace(dialect, limit_field="max_completion_tokens")
            self.ask(dialect)
        for field in fields:
            if self.takes(bolder := replace(dialect, refused=dialect.refused - {field})):
                dialect = bolder
        return dialect

    def honours_n(self, dialect: Dialect) -> bool:
        """A server that gave every choice the same seed would have samples agree for no reason."""
        # Doing without n costs little, so any failure counts as a no.
        with suppress(RefusedError, BackendError):
            replies = self.ask(dialect, _OPEN_ENDED, n=_CHOICES)
            with reading(self._transport.url):
                return len({reply.generation(Scale.NONE, _TOKENS).text for reply in replies}) == _CHOICES
        return False

    def streams(self, dialect: Dialect, whole: Reply) -> bool:
        """Whether a stream has the numbers that this whole reply has."""
        with suppress(RefusedError, BackendError):
            relay, body = Relay(dialect.scale, _TOKENS), counted(dialect.body(_EASY, _TOKENS, 0, is_draft=True))
            chunks = list(self._transport.stream(CHAT, body, self._deadline))
            with reading(self._transport.url):
                for chunk in chunks:
                    relay.add(chunk)
                streamed, expected = relay.finish()[0], whole.generation(dialect.scale, _TOKENS)
            same = (streamed.trace.signals, streamed.prompt_tokens) == (expected.trace.signals, expected.prompt_tokens)
            return same and bool(streamed.text)
        return False

    def prefill(self, dialect: Dialect, whole: Reply) -> Prefill:
        """A model can go on counting in a new turn too, but the end of a turn would have added tokens to its prompt."""
        with suppress(RefusedError, BackendError):
            (reply, *_) = self.ask(dialect, **continuing(dialect.body(_EASY, _TOKENS, 0, is_draft=True), _PREFIX))
            with reading(self._transport.url):
                after, before = (each.generation(Scale.NONE, _TOKENS) for each in (reply, whole))
            if 0 < after.prompt_tokens - before.prompt_tokens <= len(_PREFIX.split()) + 1:
                words, echo = after.text.split(), _PREFIX.split()
                if words[: len(echo) + 1] == [*echo, _NEXT]:
                    return Prefill.ECHOED
                return Prefill.CONTINUED if words[:1] == [_NEXT] else Prefill.NONE
        return Prefill.NONE


def _served(card: Mapping[str, Any], cards: Mapping[str, Mapping[str, Any]]) -> Served:
    """vLLM gives each name's checkpoint as `root`, and an adapter's model as `parent`."""
    parent = card.get("parent")
    base = cards.get(parent, {"id": parent}) if parent else card
    path = PurePosixPath(base.get("root") or base["id"])
    weights = path.name if path.is_absolute() else str(path)
    return Served(card["id"], weights, str(card["id"]) if parent else "none", card.get("owned_by") == "vllm")
