"""An OpenAI-compatible server as a `Backend`."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from glibguard.backends.remote.dialect import CHAT, COMMON_TOP, Dialect, require_sendable
from glibguard.backends.remote.failures import DeniedError, FilteredError, RefusedError, TooLongError, reading
from glibguard.backends.remote.forced import score
from glibguard.backends.remote.prefill import draw_branches
from glibguard.backends.remote.probe import discover
from glibguard.backends.remote.relay import Relay, counted
from glibguard.backends.remote.replies import read_choices
from glibguard.backends.remote.scores import Scale
from glibguard.backends.remote.transport import Body, Deadline, Transport
from glibguard.backends.seeds import draft_seed, sample_seed
from glibguard.engine.backend import OnWritten
from glibguard.engine.request import Request
from glibguard.engine.sampling import Branches, Sampling, Wave
from glibguard.errors import GlibGuardError, InputError
from glibguard.generation import FinishReason, Generation

T = TypeVar("T")

_FILTERED = Generation("", finish_reason=FinishReason.CONTENT_FILTER)


class RemoteBackend:
    """A model behind a server, which is first contacted when it is needed.

    `model` may be left out if the server has only one. `timeout` is the seconds that a draft or a wave of samples may
    take, with its `max_retries`. `top_logits` is how many logits make up a step's log-sum-exp on a server that sends
    logits; if it refuses that many, 20 do.
    """

    # The server does the batching, so no request waits for another here.
    batch_size = 1

    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float = 120.0,
        max_retries: int = 2,
        concurrency: int = 64,
        top_logits: int = 100,
    ) -> None:
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise InputError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        counts = (
            ("max_retries", max_retries, 0),
            ("concurrency", concurrency, 1),
            ("top_logits", top_logits, COMMON_TOP),
        )
        for name, value, least in counts:
            if not isinstance(value, int) or value < least:
                raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
        if not isinstance(model, str | None):
            raise InputError(f"model must be the name that the server knows it by, not {type(model).__name__}.")
        self.concurrency = concurrency
        self._transport = Transport(url, api_key, timeout, max_retries)
        self._model, self._top = model, top_logits
        self._probing = threading.Lock()
        self._dialect: Dialect | None = None
        self._refused_n = math.inf

    @property
    def identity(self) -> Mapping[str, str]:
        dialect = self._discovered(self._transport.deadline())
        return {
            "model": dialect.served.weights,
            "adapter": dialect.served.adapter,
            "quantisation": "unknown",
            "template": "unknown",
            "signals": dialect.scale.value,
        }

    def open(self, requests: Sequence[Request]) -> "RemoteSession":
        return RemoteSession(self, requests)

    def draft(self, request: Request) -> Generation:
        """Write the request's draft, or score its answer where the server can."""
        require_sendable(request)
        deadline = self._transport.deadline(request.cancelled)
        dialect = self._discovered(deadline)
        if request.answer is not None:
            return self._score(dialect, request, deadline)
        limit = request.decoding.max_new_tokens
        # One token more gives the last token of a draft that is cut its spilled energy.
        body = dialect.body(request, limit + (dialect.scale is Scale.LOGITS), draft_seed(request), is_draft=True)

        def write(body: Body) -> list[Generation]:
            # llama.cpp refuses to stream log-probabilities with tools, and a call is of no use until it is whole.
            if (request.on_token or (request.monitor and dialect.streams)) and not request.decoding.tools:
                return [self._stream(dialect, body, request, deadline)]
            return self._complete(dialect, [body], limit, deadline)

        try:
            return _within_window(write, body, dialect)[0]
        except FilteredError:
            return _FILTERED

    def answer(self, request: Request, tokens: Sequence[str], wanted: Sampling) -> list[Generation]:
        """Draw what is wanted for the draft that has these tokens. A server cannot be polled."""
        if isinstance(wanted, Wave):
            return self.sample(request, wanted)
        if isinstance(wanted, Branches):
            deadline = self._transport.deadline(request.cancelled)
            # Whole samples are then drawn in their place.
            with suppress(RefusedError, TooLongError, FilteredError):
                return draw_branches(self._transport, self._discovered(deadline), request, tokens, wanted, deadline)
        return []

    def sample(self, request: Request, wave: Wave) -> list[Generation]:
        """Draw a wave: in one request where `n` works, and otherwise in concurrent ones."""
        deadline = self._transport.deadline(request.cancelled)
        dialect, limit = self._discovered(deadline), wave.max_new_tokens
        seeds = [sample_seed(request, number) for number in range(wave.start, wave.start + wave.count)]

        def draw(body: Body) -> list[Generation]:
            together, samples = dialect.honours_n and 1 < wave.count < self._refused_n, []
            if together:
                # vLLM and llama.cpp give each choice the next seed, as separate requests would have.
                with suppress(RefusedError):
                    samples = self._complete(dialect, [{**body, "n": wave.count}], limit, deadline)[: wave.count]
            rest = [{**body, "seed": seed} if "seed" in body else body for seed in seeds[len(samples) :]]
            samples += self._complete(dialect, rest, limit, deadline)
            if together and rest:
                self._refused_n = wave.count
            return samples[: wave.count]

        try:
            samples = _within_window(draw, dialect.body(request, limit, seeds[0], is_draft=False), dialect)
        except FilteredError:
            return [_FILTERED] * wave.count
        return [wave.shorten(sample) for sample in samples]

    def _discovered(self, deadline: Deadline) -> Dialect:
        """The dialect. While one thread looks for it the others wait, each within its own time-out."""
        while self._dialect is None:
            if self._probing.acquire(timeout=deadline.next_wait()):
                try:
                    self._dialect = self._dialect or discover(self._transport, self._model, self._top, deadline)
                finally:
                    self._probing.release()
        return self._dialect

    def _score(self, dialect: Dialect, request: Request, deadline: Deadline) -> Generation:
        if dialect.served.is_vllm and dialect.scale is not Scale.NONE and request.answer:
            # A gateway may pass on nothing but chat completions, and some set-ups refuse prompt_logprobs.
            with suppress(DeniedError, RefusedError):
                return score(self._transport, dialect, request, deadline)
        return Generation(str(request.answer))

    def _complete(self, dialect: Dialect, bodies: Sequence[Body], limit: int, deadline: Deadline) -> list[Generation]:
        completions = self._transport.fetch_all(CHAT, bodies, deadline)
        with reading(self._transport.url):
            return [reply.generation(dialect.scale, limit) for each in completions for reply in read_choices(each)]

    def _stream(self, dialect: Dialect, body: Body, request: Request, deadline: Deadline) -> Generation:
        relay, monitor = Relay(dialect.scale, request.decoding.max_new_tokens), request.monitor
        texts: list[str] = []

        def report(tokens: Sequence[Generation]) -> None:
            for token in tokens:
                texts.append(token.text)
                request.report(len(texts) - 1, token)

        with closing(self._transport.stream(CHAT, counted(body), deadline)) as chunks:
            for chunk in chunks:
                with reading(self._transport.url):
                    tokens = relay.add(chunk)
                # The server goes on writing meanwhile.
                with deadline.paused():
                    report(tokens)
                    while monitor and monitor.wanted:
                        monitor.give(self.answer(request, texts, monitor.wanted))
                if monitor and monitor.stopped:
                    with reading(self._transport.url):
                        return relay.unfinished()
        with reading(self._transport.url):
            draft, tokens = relay.finish()
        report(tokens)
        return draft


def _within_window(write: Callable[[Body], list[Generation]], body: Body, dialect: Dialect) -> list[Generation]:
    """Servers refuse a limit that passes the context window. With none, they use the room that is left."""
    try:
        return write(body)
    except TooLongError:
        return write({field: value for field, value in body.items() if field != dialect.limit_field})


@dataclass(frozen=True)
class RemoteSession:
    """A `Session`. All that its drafts and samples share is in the server's prefix cache."""

    backend: RemoteBackend
    requests: Sequence[Request]

    def run(self, on_written: OnWritten) -> None:
        for i, request in enumerate(self.requests):
            draft = _outcome(self.backend.draft, request)
            wanted = on_written(i, draft)
            while wanted and isinstance(draft, Generation):
                wanted = on_written(i, _outcome(self.backend.answer, request, draft.trace.tokens, wanted))


def _outcome(call: Callable[..., T], *arguments: Any) -> T | GlibGuardError:
    try:
        return call(*arguments)
    except GlibGuardError as error:
        return error
