"""Every error that glibguard raises.

None derives from `ValueError` or `TypeError`: LlamaIndex swallows those, which would turn a failed check into a reply.
No message quotes a draft or a sample.
"""

from collections.abc import Iterator
from contextlib import contextmanager


class GlibGuardError(Exception):
    """The base of our errors. The message names the cause and the fix."""


class InputError(GlibGuardError):
    """A prompt, option or file that cannot be used as given."""


class ContextLengthError(InputError):
    """The prompt and its answer do not fit in the model's context window."""


class CalibrationError(GlibGuardError):
    """A calibration that cannot be fitted or read, or that does not suit this guard."""


class BackendError(GlibGuardError):
    """The model or its server failed."""


class BackendTimeoutError(BackendError):
    """The model's server did not answer in time."""


class RateLimitError(BackendError):
    """The model's server is turning requests away. `retry_after` is the seconds that it asks to wait, if it says."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class JudgeError(GlibGuardError):
    """A judge or locator failed, so the draft could not be checked."""


class RequestCancelledError(GlibGuardError):
    """The caller gave up on the request before it had a verdict."""


@contextmanager
def failing(part: str) -> Iterator[None]:
    """Turn a part's failure into our error. Its own message is dropped, since it may quote the draft."""
    try:
        yield
    except GlibGuardError:
        raise
    except Exception as error:
        raise JudgeError(
            f"The {part} failed with {type(error).__name__}, so the draft could not be checked. "
            "Call it directly to see why."
        ) from None
