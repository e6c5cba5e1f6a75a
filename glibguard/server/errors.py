"""Every way that a request can fail, as a status and an error in OpenAI's format."""

import logging
import math
import traceback
from typing import Any

from fastapi.responses import JSONResponse

from glibguard.errors import (
    BackendError,
    BackendTimeoutError,
    ContextLengthError,
    GlibGuardError,
    InputError,
    RateLimitError,
)
from glibguard.runtime.streaming import StreamInterruptedError

log = logging.getLogger("glibguard.server")

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(GlibGuardError):
    """A failure that is fit to show to a client."""

    def __init__(
        self, status: int, code: str, message: str, *, param: str | None = None, retry_after: float = 1
    ) -> None:
        super().__init__(message)
        self.status, self.code, self.param, self.retry_after = status, code, param, retry_after

    def to_dict(self) -> dict[str, Any]:
        """OpenAI's error object."""
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> JSONResponse:
        """The whole HTTP reply."""
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": str(math.ceil(self.retry_after))}}
        return JSONResponse(self.to_dict(), self.status, headers.get(self.status))


def api_error(error: Exception, turn_id: str) -> ApiError:
    """What to tell the client. The cause of a fault on our side goes to the log, as it may name private hosts."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ContextLengthError):
        return ApiError(400, "context_length_exceeded", str(error))
    if isinstance(error, InputError):
        return ApiError(400, "invalid_request", str(error))
    log.error("turn=%s %s", turn_id, _for_the_log(error))
    if isinstance(error, StreamInterruptedError):
        return ApiError(502, "stream_interrupted", str(error))
    if isinstance(error, RateLimitError):
        message = "The model's server is rate limiting. Try again later."
        return ApiError(429, "rate_limit_exceeded", message, retry_after=error.retry_after or 1)
    if isinstance(error, BackendTimeoutError):
        return ApiError(504, "backend_timeout", "The model's server did not answer in time. Try again.")
    if isinstance(error, BackendError):
        return ApiError(502, "backend_error", "The model failed. Try again, or see the server's log.")
    return ApiError(500, "check_failed", "The reply could not be checked, so it is withheld. See the server's log.")


def _for_the_log(error: Exception) -> str:
    """Another library's message may quote a prompt or a draft, so only its type and its place are kept."""
    foreign = error.__cause__ if isinstance(error, GlibGuardError) else error
    if foreign is None:
        return f"{type(error).__name__}: {error}"
    return f"{type(foreign).__name__} at\n{''.join(traceback.format_tb(foreign.__traceback__)).rstrip()}"
