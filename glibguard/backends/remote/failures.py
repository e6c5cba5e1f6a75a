"""Turning a server's failures into our errors. A reply may hold a draft or echo the key, so none is ever quoted."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import openai

from glibguard.errors import BackendError, BackendTimeoutError, GlibGuardError, InputError
from glibguard.generation import FinishReason, Generation

#: What stands for a reply when the prompt was filtered.
FILTERED = Generation("", finish_reason=FinishReason.CONTENT_FILTER)

_TOO_LONG = re.compile(r"context[ _](?:length|size|window)|max_model_len|maximum model length", re.IGNORECASE)
# OpenAI gives this no code.
_SPENT = "max_tokens or model output limit was reached"
# Only flags that we know are repeated, since the rest of a message may echo the request.
_FLAGS = (
    *("--enable-auto-tool-choice", "--tool-call-parser", "--reasoning-parser"),
    *("--trust-request-chat-template", "--chat-template", "--jinja"),
)


class RefusedError(InputError):
    """The server understood a request and would not take it."""


class TooLongError(RefusedError):
    """The prompt and its answer do not fit in the model's context window."""


class FilteredError(RefusedError):
    """The server's content filter refused the prompt."""


class SpentError(RefusedError):
    """Hidden reasoning used up the token limit, which OpenAI may report as a bad request."""


class DeniedError(BackendError):
    """The server has no such route, model or feature, or none for this key."""


def timed_out(url: str, seconds: float) -> BackendTimeoutError:
    """The error for a server that took too long."""
    return BackendTimeoutError(f"The server at {url} did not answer within {seconds:g} s. Check it, or raise timeout.")


def too_long() -> TooLongError:
    """The error for a prompt that does not fit."""
    return TooLongError(
        "The request is too long for the model's server. Shorten the prompt, history or context, or give the server a "
        "larger context window."
    )


def broken_off(url: str, error: object) -> GlibGuardError:
    """Our error for one that a server reports inside a reply, after a status of success."""
    if isinstance(error, dict) and error.get("code") == "context_length_exceeded":
        return too_long()
    return BackendError(f"The server at {url} broke off its reply with an error. See its log.")


def explain(error: Exception, url: str, fields: Iterable[str]) -> GlibGuardError:
    """Our error for one that the client raised on a request with these fields."""
    server = f"The server at {url}"
    if isinstance(error, openai.APIConnectionError):
        return BackendError(f"{server} cannot be reached, or dropped the connection. Check that it is running.")
    if isinstance(error, openai.APIError) and error.code == "context_length_exceeded":
        return too_long()
    if not isinstance(error, openai.APIStatusError):
        return BackendError(f"{server} broke off or garbled its reply ({type(error).__name__}). See its log.")

    # From version 3 the client's message leaves out all but the body's `message`, which Ollama's errors lack.
    parts = (error.message, error.type, error.param, error.body)
    status, said = error.status_code, " ".join(part for part in parts if isinstance(part, str))
    flags = " and ".join(flag for flag in _FLAGS if flag in said)
    advice = f"It asks to be started with {flags}." if flags else None
    if status in (401, 403):
        return DeniedError(f"{server} denied access (HTTP {status}). Check api_key, or GLIBGUARD_SERVER_API_KEY.")
    if status in (404, 405, 501):
        return DeniedError(f"{server} has no such route or model (HTTP {status}). Check the URL and the model's name.")
    if status == 429:
        return BackendError(f"{server} is still rate limiting after retries (HTTP 429). Send less, or raise its limit.")
    if status < 400:
        return BackendError(f"{server} redirects elsewhere (HTTP {status}). Give the final URL.")
    if status not in (400, 413, 422):
        return BackendError(f"{server} failed with HTTP {status}. {advice or 'See its log.'}")
    if error.code == "content_filter":
        return FilteredError("The model's server filtered the prompt. Rephrase it.")
    if status == 413 or _TOO_LONG.search(said):
        return too_long()
    if _SPENT in said:
        return SpentError("The model spent its tokens on reasoning. Raise max_reasoning_tokens.")
    named = [name for name in (*fields, "chat template", "thinking") if re.search(rf"\b{re.escape(name)}\b", said)]
    about = f", mentioning {', '.join(named)}" if named else ""
    return RefusedError(
        f"The model's server refused the request (HTTP {status}){about}. {advice or 'Check the options and its log.'}"
    )


@contextmanager
def reading(url: str) -> Iterator[None]:
    """Report a reply of the wrong shape."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        raise BackendError(
            f"The server at {url} sent a reply that is unfinished or not in OpenAI's format. Check the URL and its log."
        ) from None
