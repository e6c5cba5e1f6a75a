"""What the driver asks of a back end."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from glibguard.errors import GlibGuardError, RequestCancelledError
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sampling import Sampling

#: A request's draft, or the answer to its latest `Sampling`, or why it has none.
Written = Generation | Sequence[Generation] | GlibGuardError
#: Is given a request's place in its batch and what was written for it. Gives what it needs next, if anything.
OnWritten = Callable[[int, Written], Sampling | None]
#: Gives the requests that have arrived since it was last called, without waiting for any.
Arrivals = Callable[[], Sequence[Request]]


def cancellation() -> RequestCancelledError:
    """The outcome of a request that is no longer wanted."""
    return RequestCancelledError("The request was cancelled before it had a verdict.")


class Session(Protocol):
    """A batch of requests, with whatever their drafts and samples share."""

    def run(self, on_written: OnWritten, arrivals: Arrivals | None = None) -> None:
        """Write each request's draft, or score its `answer`, and then whatever `on_written` asks for.

        An error that belongs to one request goes to `on_written`. If one is raised, the batch is split and tried again.
        A session that batches continuously takes in `arrivals` between steps, and they get the next places, in order.
        """


class Backend(Protocol):
    """A model, wherever it runs. Safe to share between threads."""

    @property
    def identity(self) -> Mapping[str, str]:
        """What a calibration depends on: `model`, `adapter`, `quantisation`, `template` and `signals`."""

    @property
    def device(self) -> str | None:
        """Where the model runs, such as "cuda:1". `None` for a server."""

    @property
    def batch_size(self) -> int:
        """The most requests that a session should hold."""

    @property
    def concurrency(self) -> int:
        """How many sessions are worth running at once."""

    def open(self, requests: Sequence[Request]) -> Session:
        """Start on a batch."""
