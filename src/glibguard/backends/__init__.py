"""Back ends make tokens and traces. Everything else in the guard is the same for all of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from glibguard.errors import GlibGuardError
from glibguard.generation import FinishReason, Generation
from glibguard.request import Request


@dataclass(frozen=True)
class Wave:
    """Samples `start` to `start + count` of a request, at temperature 1 from the whole distribution.

    A sample's randomness depends on the request and its own number alone, so the size of the waves changes nothing.
    """

    start: int
    count: int
    max_new_tokens: int
    #: Given a sample's text so far, whether it may stop: what follows cannot change its answer.
    enough: Callable[[str], bool] | None = None

    def shorten(self, sample: Generation) -> Generation:
        """A complete sample, ended where it would have been if it had been drawn token by token for this wave."""
        text, tokens = "", sample.trace.tokens
        for count, token in enumerate(tokens[:-1], 1):
            text += token
            done = self.enough is not None and self.enough(text)
            if done or count == self.max_new_tokens:
                reason = FinishReason.STOP if done else FinishReason.LENGTH
                return replace(sample, text=text, trace=sample.trace.head(count), finish_reason=reason)
        return sample


class Session(Protocol):
    """A batch of requests in progress, with whatever their drafts and samples share.

    An error that belongs to one request is returned in its place. If one is raised, the batch is split and tried again.
    """

    def draft(self) -> Sequence[Generation | GlibGuardError]:
        """Write each request's draft, or score its `answer` where it has one."""

    def sample(self, waves: Mapping[int, Wave]) -> Mapping[int, Sequence[Generation] | GlibGuardError]:
        """Draw a wave for each of these requests, keyed by their place in the batch."""


class Backend(Protocol):
    """A model, wherever it runs. Safe to share between threads."""

    @property
    def identity(self) -> Mapping[str, str]:
        """What a calibration depends on: `model`, `adapter`, `quantisation`, `template` and `signals`."""

    @property
    def batch_size(self) -> int:
        """The most requests that a session should hold."""

    @property
    def concurrency(self) -> int:
        """How many sessions are worth running at once."""

    def open(self, requests: Sequence[Request]) -> Session:
        """Start on a batch."""
