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


#: A request's draft, or its latest wave of samples, or why it has none.
Written = Generation | Sequence[Generation] | GlibGuardError
#: Is given a request's place in its batch and what was written for it. Gives the wave that it needs next, if any.
Follow = Callable[[int, Written], Wave | None]


class Session(Protocol):
    """A batch of requests, with whatever their drafts and samples share."""

    def run(self, follow: Follow) -> None:
        """Write each request's draft, or score its `answer`, and then each wave that `follow` asks for.

        An error that belongs to one request goes to `follow`. If one is raised, the batch is split and tried again.
        """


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
