"""Drawing one request's samples from a server."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from glibguard.backends.remote.client import ChatClient, UnbudgetedReasoningError
from glibguard.backends.remote.dialect import Body, continuing
from glibguard.backends.remote.errors import RefusedError
from glibguard.backends.remote.logprobs import Scale
from glibguard.backends.remote.transport import PendingReplies
from glibguard.backends.seeds import fork_seed, sample_seed
from glibguard.errors import BackendTimeoutError, GlibGuardError, RequestCancelledError
from glibguard.turn.generation import FinishReason, Generation
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, SampleRequest, Sampling

# These batch requests and share a prompt's KV cache among them, so a step for this many replies costs little more than
# a step for one. llama.cpp would prefill the prompt again for each sample, and a hosted API bills those that go unused.
_BATCHING_ENGINES, _CHEAP_BATCH = ("vllm", "sglang"), 16
#: The limit of a sample that starts before the draft shows how long an answer takes.
_EARLY_TOKENS = 48


@dataclass
class ChoiceLimit:
    """The least `n` that a server has failed to honour. Its requests share one."""

    refused: float = math.inf


@dataclass(frozen=True)
class _Group:
    """Samples with consecutive seeds, which is how vLLM and llama.cpp seed the choices of one request."""

    seed: int
    count: int
    limit: int
    #: The start of the draft, from which they go on.
    prefix: str = ""

    def singly(self) -> list[Self]:
        return [replace(self, seed=self.seed + i, count=1) for i in range(self.count)]


class RemoteSampler:
    """Draws a request's samples. `connect` gives its server. Close it, since early samples may be under way."""

    def __init__(self, request: Request, connect: Callable[[], ChatClient], choices: ChoiceLimit) -> None:
        self._request, self._connect, self._choices = request, connect, choices
        self._early: tuple[PendingReplies, int] | None = None

    def answer(self, tokens: Sequence[str], wanted: Sampling) -> list[Generation]:
        """Draw what is wanted for the draft that has these tokens. A server cannot be polled."""
        if isinstance(wanted, SampleRequest):
            return self.sample(wanted)
        if isinstance(wanted, Branches):
            # Whole samples are then drawn in their place.
            with suppress(RefusedError, UnbudgetedReasoningError):
                return self._branch(tokens, wanted)
        return []

    def sample(self, wanted: SampleRequest) -> list[Generation]:
        """Whole samples: those that were started early, and then the rest."""
        client = self._connect()
        early = self._finish_early(client, wanted)

        def draw(client: ChatClient) -> list[Generation]:
            limit = client.dialect.limit(self._request.decoding, wanted.max_new_tokens)
            rest = _Group(sample_seed(self._request, wanted.start + len(early)), wanted.count - len(early), limit)
            return self._draw(client, [rest]) if rest.count else []

        # They have been cut to their limit already, in which reasoning does not count.
        drawn = [*early, *client.retrying(draw)]
        return [replace(wanted, max_new_tokens=len(sample.trace)).shorten(sample) for sample in drawn]

    def start_early(self, client: ChatClient) -> None:
        """Start the samples that the draft is likely to need beside it, if that costs the server little."""
        self.close()
        request, dialect = self._request, client.dialect
        # A sample can be cut to a lower limit only by its tokens, and never inside reasoning or a call.
        can_be_cut = dialect.scale is not Scale.NONE and not (dialect.reasons or request.decoding.tools)
        if not (request.prefetch and can_be_cut and dialect.served.owner in _BATCHING_ENGINES):
            return
        if (wanted := request.prefetch(False)) and client.transport.load + wanted.count <= _CHEAP_BATCH:
            limit = min(wanted.max_new_tokens, _EARLY_TOKENS) if wanted.enough else wanted.max_new_tokens
            groups = _Group(sample_seed(request, 0), wanted.count, limit).singly()
            self._early = client.start([self._body(client, group) for group in groups]), limit

    def close(self) -> None:
        """Drop the early samples."""
        if self._early:
            self._early[0].close()
        self._early = None

    def _finish_early(self, client: ChatClient, wanted: SampleRequest) -> list[Generation]:
        """The first samples, as far as the early ones are just what a request for `wanted` would give."""
        if self._early is None or wanted.start:
            return []
        (pending, limit), self._early = self._early, None
        try:
            replies = client.generations(pending, min(limit, wanted.max_new_tokens))
        except BackendTimeoutError, RequestCancelledError:
            raise
        except GlibGuardError, UnbudgetedReasoningError:
            # They are drawn again, and a fault that lasts is raised then.
            return []
        usable: list[Generation] = []
        for sample, *_ in replies[: wanted.count]:
            cut_short = limit < wanted.max_new_tokens and wanted.shorten(sample).finish_reason is FinishReason.LENGTH
            if cut_short or not sample.trace.tokens:
                break
            usable.append(sample)
        return usable

    def _branch(self, tokens: Sequence[str], wanted: Branches) -> list[Generation]:
        """Each fork's samples, or none if the server cannot go on from a part of the draft."""
        client = self._connect()
        client, request = client.with_dialect(reasons=False), self._request
        # Chat templates drop or rewrite the reasoning of an assistant message.
        if "think>" in "".join(tokens) or not client.dialect.can_continue(request):
            return []
        # llama.cpp forgets what follows a prompt, so with the latest fork first each finds its prefix in the KV cache.
        forks = sorted(wanted.forks, key=lambda fork: -fork.at)
        groups = [
            _Group(fork_seed(request, f.at, 0) + f.start, f.count, f.max_new_tokens, "".join(tokens[: f.at]))
            for f in forks
        ]
        left = iter(self._draw(client, groups))
        drawn = {fork: [next(left) for _ in range(fork.count)] for fork in forks}
        return [
            SampleRequest(0, 1, fork.max_new_tokens, fork.enough).shorten(sample)
            for fork in wanted.forks
            for sample in drawn[fork]
        ]

    def _draw(self, client: ChatClient, groups: Sequence[_Group]) -> list[Generation]:
        """Each group's samples: from one request where `n` works, so that they share a prefill, or else singly."""

        def fetch(groups: Sequence[_Group]) -> list[Generation]:
            pending = client.start([self._body(client, group) for group in groups])
            limit, prefixes = max(group.limit for group in groups), [group.prefix for group in groups]
            replies = client.generations(pending, limit, prefixes)
            return [sample for group, choices in zip(groups, replies, strict=True) for sample in choices[: group.count]]

        # llama.cpp aborts if it is asked for several choices after a prompt that is too long, so it must have taken
        # this one already, as it has if it wrote the draft.
        is_safe = self._request.answer is None or client.dialect.served.owner != "llamacpp"
        most, singles = max(group.count for group in groups), [one for group in groups for one in group.singly()]
        if not (is_safe and client.dialect.honours_n and 1 < most < self._choices.refused):
            return fetch(singles)
        with suppress(RefusedError):
            if len(drawn := fetch(groups)) == len(singles):
                return drawn
        drawn = fetch(singles)
        self._choices.refused = most
        return drawn

    def _body(self, client: ChatClient, group: _Group) -> Body:
        body = client.dialect.body(self._request, group.limit, group.seed % 2**31, is_draft=False)
        return continuing(body | ({"n": group.count} if group.count > 1 else {}), group.prefix)
