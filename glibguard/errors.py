"""Every error that glibguard raises.

None derives from `ValueError` or `TypeError`: LlamaIndex swallows those, which would turn a failed check into a reply.
No message quotes a draft or a sample.
"""


class GlibGuardError(Exception):
    """The base of our errors. The message names the cause and the fix."""


class InputError(GlibGuardError):
    """A prompt, option or file that cannot be used as given."""


class CalibrationError(GlibGuardError):
    """A calibration that cannot be fitted or read, or that does not suit this guard."""


class BackendError(GlibGuardError):
    """The model or its server failed."""


class BackendTimeoutError(BackendError):
    """The model's server did not answer in time."""


class JudgeError(GlibGuardError):
    """A judge or locator failed, so the draft could not be checked."""


class RequestCancelledError(GlibGuardError):
    """The caller gave up on the request before it had a verdict."""
