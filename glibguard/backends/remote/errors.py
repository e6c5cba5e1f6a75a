"""Turning a server's failures into our errors. A reply may hold a draft or echo the key, so none is ever quoted."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from typing import Any

import openai

from glibguard.errors import BackendError, ContextLengthError, GlibGuardError, InputError, RateLimitError
from glibguard.text.languages import find_whole

# Few vendors give these a code, so they are known by their wording. llama.cpp's "context size has been exceeded" is
# not one of them: it means that other requests have filled its cache.
_TOO_LONG = re.compile(
    r"context[ _]?(?:length|size(?! has been)|window|limit)|max_model_len|maximum (?:model|prompt|input) length"
    r"|(?:prompt|input)(?: is)? too long|maximum number of tokens allowed|reduce the length of the messages",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"content[ _]?(?:filter|policy)|ResponsibleAIPolicy|(?:prompt|input) was flagged", re.IGNORECASE)
_REASONING_LIMIT = "max_tokens or model output limit was reached"
# Only flags that we know are repeated, since the rest of a message may echo the request.
_FLAGS = (
    *("--enable-auto-tool-choice", "--tool-call-parser", "--reasoning-parser"),
    *("--trust-request-chat-template", "--chat-template", "--jinja"),
)
_BRIDGE = "put LiteLLM's proxy in between and name the model openai/responses/MODEL there"


class RefusedError(InputError):
    """The server understood a request and would not take it. `named` are the fields that it mentioned."""

    def __init__(self, message: str, named: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.named = named


class TooLongError(RefusedError, ContextLengthError):
    """The prompt and its answer do not fit in the server's context window."""


class FilteredError(RefusedError):
    """The server's content filter refused the prompt or the reply."""


class ReasoningLimitError(RefusedError):
    """Hidden reasoning used up the token limit, which OpenAI may report as a bad request."""


class ResponsesOnlyError(RefusedError):
    """OpenAI takes this request only on its Responses API."""


class DeniedError(BackendError):
    """The server has no such route, model or feature, or none for this key."""


def too_long() -> TooLongError:
    """The error for a prompt that does not fit."""
    return TooLongError(
        "The request is too long for the model's server. Shorten the prompt, history or context, or give the server a "
        "larger context window."
    )


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a reply's headers ask to wait."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) * unit) < math.inf:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def broken_off(url: str, error: object, fields: Iterable[str] = ()) -> GlibGuardError:
    """Our error for one that a server reports inside a reply, after a status of success."""
    if isinstance(error, dict) and str(error.get("code")) == "429":
        return _rate_limited(url, None)
    return _refusal(str(error), _named(str(error), fields)) or BackendError(
        f"The server at {url} broke off its reply with an error. See its log."
    )


def explain(error: Exception, url: str, fields: Iterable[str]) -> GlibGuardError:
    """Our error for one that the client raised on a request with these fields."""
    server = f"The server at {url}"
    if ours := next((each for each in (error, error.__cause__) if isinstance(each, GlibGuardError)), None):
        return ours
    if isinstance(error, openai.APIConnectionError):
        return BackendError(f"{server} cannot be reached, or dropped the connection. Check that it is running.")
    if not isinstance(error, openai.APIStatusError):
        return BackendError(f"{server} broke off or garbled its reply ({type(error).__name__}). See its log.")

    # Vendors nest their message in many ways, and Gemini puts it in a list.
    status, said = error.status_code, f"{error.message} {error.body}"
    named, flags = _named(said, fields), " and ".join(flag for flag in _FLAGS if flag in said)
    advice = f"It asks to be started with {flags}." if flags else None
    if status == 429:
        return _rate_limited(url, retry_after(error.response.headers))
    if status == 413:
        return too_long()
    if refusal := _refusal(said, named):
        return refusal
    if status in (401, 403):
        return DeniedError(f"{server} denied access (HTTP {status}). Check api_key, or GLIBGUARD_SERVER_API_KEY.")
    if status in (404, 405, 501):
        return DeniedError(f"{server} has no such route or model (HTTP {status}). Check the URL and the model's name.")
    if status < 400:
        return BackendError(f"{server} redirects elsewhere (HTTP {status}). Give the final URL.")
    if status not in (400, 422):
        return BackendError(f"{server} failed with HTTP {status}. {advice or 'See its log.'}")
    about = f", mentioning {', '.join(named)}" if named else ""
    return RefusedError(
        f"The model's server refused the request (HTTP {status}){about}. {advice or 'Check the options and its log.'}",
        named,
    )


def as_completion(error: Exception, choices: int) -> Any:
    """Raise an error, unless it only says how a reply ended. Then it must not fail the other requests."""
    if isinstance(error, FilteredError):
        reason = "content_filter"
    # Of several choices, others may have had an answer.
    elif isinstance(error, ReasoningLimitError) and choices == 1:
        reason = "length"
    else:
        raise error from None
    return {"choices": [{"index": i, "message": {"content": None}, "finish_reason": reason} for i in range(choices)]}


def _named(said: str, fields: Iterable[str]) -> list[str]:
    known = (*fields, "chat template", "thinking", "thought_signature")
    return [name for name in known if any(find_whole(name, said))]


def _rate_limited(url: str, wait: float | None) -> RateLimitError:
    return RateLimitError(f"The server at {url} is rate limiting (HTTP 429). Send less, or raise its limit.", wait)


def _refusal(said: str, named: Sequence[str]) -> RefusedError | None:
    """The refusals that mean the same under any status. Gateways change it, and a stream has none."""
    if _FILTERED.search(said):
        return FilteredError("The model's server filtered the prompt. Rephrase it.")
    if _TOO_LONG.search(said):
        return too_long()
    if _REASONING_LIMIT in said:
        return ReasoningLimitError("The model spent its tokens on reasoning. Raise max_reasoning_tokens.")
    if "v1/responses" in said and "tools" in named:
        return ResponsesOnlyError(
            "This model cannot both reason and call tools on chat completions. "
            f"Set reasoning_effort to 'none', or {_BRIDGE}."
        )
    if "v1/responses" in said:
        return ResponsesOnlyError(f"This model has only the Responses API. To guard it, {_BRIDGE}.")
    if "logprobs" in named and "not supported" in said:
        return RefusedError("The model's server gives no logprobs for this request.", named)
    return None


@contextmanager
def parsing(url: str) -> Iterator[None]:
    """Report a reply of the wrong shape."""
    try:
        yield
    except ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError:
        raise BackendError(
            f"The server at {url} sent a reply that is unfinished or not in OpenAI's format. Check the URL and its log."
        ) from None
