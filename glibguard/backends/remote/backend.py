"""An OpenAI-compatible server as a `Backend`."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from glibguard.backends.base import Arrivals, OnWritten
from glibguard.backends.remote.client import ChatClient
from glibguard.backends.remote.dialect import COMMON_TOP, Dialect, require_sendable
from glibguard.backends.remote.drafts import write_draft
from glibguard.backends.remote.errors import DeniedError, RefusedError
from glibguard.backends.remote.logprobs import Scale
from glibguard.backends.remote.probe import discover, find_model, takes_tools_as_it_reasons
from glibguard.backends.remote.samples import ChoiceLimit, RemoteSampler
from glibguard.backends.remote.teacher_forcing import score
from glibguard.backends.remote.transport import ApiKey, Deadline, Transport
from glibguard.errors import InputError
from glibguard.models.hardware import sharing_cores
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request

# OpenAI's models take other fields under each of these: one that reasons refuses `temperature` and `logprobs`.
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class RemoteBackend:
    """A model behind a server, which is first contacted when it is needed.

    `model` may be left out if the server has only one. `timeout` is the seconds that a draft or a round of samples may
    take, with its `max_retries`. `top_logits` is how many logits make up a step's log-sum-exp on a server that sends
    logits; if it refuses that many, 20 do.
    """

    # The server does the batching, so no request waits for another here.
    batch_size = 1
    device: str | None = None

    def __init__(
        self,
        url: str,
        *,
        model: str | None = None,
        api_key: ApiKey = None,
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
        self._found: dict[str, Any] = {}
        self._choices = ChoiceLimit()

    @property
    def identity(self) -> Mapping[str, str]:
        dialect = self._client(self._transport.deadline()).dialect
        return {
            "model": dialect.served.weights,
            "adapter": dialect.served.adapter,
            "quantisation": "unknown",
            "template": "unknown",
            "signals": dialect.scale.value,
        }

    @property
    def url(self) -> str:
        """The API's root."""
        return self._transport.url

    def open(self, requests: Sequence[Request]) -> RemoteSession:
        return RemoteSession(self, requests)

    def sampler(self, request: Request) -> RemoteSampler:
        """What draws this request's samples."""
        return RemoteSampler(request, partial(self._connect, request), self._choices)

    def draft(self, request: Request, sampler: RemoteSampler | None = None) -> Generation:
        """Write the request's draft, or score its answer where the server can. `sampler` keeps any early samples."""
        if sampler is None:
            with closing(self.sampler(request)) as own:
                return self.draft(request, own)
        require_sendable(request)
        client = self._connect(request)
        client.require_whole_prompt(request)
        if request.answer is not None:
            return self._score(client, request)
        client.dialect.require_options(request.decoding)
        with sharing_cores(self._transport.is_local):
            return client.retrying(partial(write_draft, request=request, sampler=sampler))

    def _connect(self, request: Request) -> ChatClient:
        """The server as this request should address it. Its clock starts now."""
        deadline, effort = self._transport.deadline(request.cancelled), request.decoding.reasoning_effort
        client = self._client(deadline)
        if client.dialect.is_hosted and request.decoding.tools and effort is None:
            effort = None if self._once("tools", partial(takes_tools_as_it_reasons, client), deadline) else "none"
        if client.dialect.is_hosted and effort in _EFFORTS:
            client = self._client(deadline, effort)
        # Send nothing for a request that was cancelled or timed out meanwhile.
        deadline.next_wait()
        return client.with_dialect(reasons=client.dialect.expects_reasoning(request.decoding))

    def _client(self, deadline: Deadline, effort: str | None = None) -> ChatClient:
        def probe() -> Dialect:
            served = find_model(self._transport, self._model, deadline)
            return discover(ChatClient(self._transport, Dialect(served, effort=effort), deadline), self._top)

        return ChatClient(self._transport, self._once(f"effort {effort}", probe, deadline), deadline)

    def _once[T](self, key: str, find: Callable[[], T], deadline: Deadline) -> T:
        """What `find` gave. While one thread asks the server the others wait, each within its own time-out."""
        while key not in self._found:
            if self._probing.acquire(timeout=deadline.next_wait()):
                try:
                    if key not in self._found:
                        self._found[key] = find()
                finally:
                    self._probing.release()
        return cast(T, self._found[key])

    def _score(self, client: ChatClient, request: Request) -> Generation:
        dialect = client.dialect
        # An answer is scored after the prompt's token ids, which would leave out an image.
        scores = dialect.served.is_vllm and dialect.scale is not Scale.NONE and not request.turn.sees_image
        if scores and request.answer:
            # A gateway may pass on nothing but chat completions, and some set-ups refuse prompt_logprobs.
            with suppress(DeniedError, RefusedError):
                return score(client, request)
        return Generation(str(request.answer))


@dataclass(frozen=True)
class RemoteSession:
    """A `Session`. The driver gives it one request, so it can raise that request's errors."""

    backend: RemoteBackend
    requests: Sequence[Request]

    def run(self, on_written: OnWritten, arrivals: Arrivals | None = None) -> None:
        for i, request in enumerate(self.requests):
            with closing(self.backend.sampler(request)) as sampler:
                draft = self.backend.draft(request, sampler)
                wanted = on_written(i, draft)
                while wanted:
                    wanted = on_written(i, sampler.answer(draft.trace.tokens, wanted))
