"""Chat completions from one server, on the route that suits it and with a token limit that suits the reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Self

from glibguard.backends.remote import ollama
from glibguard.backends.remote.choice import Choice, read_choices
from glibguard.backends.remote.dialect import CHAT, Body, Dialect, Prefill
from glibguard.backends.remote.errors import RefusedError, TooLongError, parsing, too_long
from glibguard.backends.remote.logprobs import Scale
from glibguard.backends.remote.token_stream import TokenStream
from glibguard.backends.remote.transport import Deadline, PendingReplies, Transport
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request

_PADDING = "one two three four\n"


class UnbudgetedReasoningError(Exception):
    """A reply reasons, though its limit left no room for that. `ChatClient.retrying` asks again."""


@dataclass(frozen=True)
class ChatClient:
    """A server, the dialect to address it in, and the time that it has to answer."""

    transport: Transport
    dialect: Dialect
    deadline: Deadline

    def with_dialect(self, **changes: Any) -> Self:
        """The same server in another dialect."""
        return replace(self, dialect=replace(self.dialect, **changes))

    def without_logprobs(self) -> Self:
        """The same server, asked for no log-probabilities."""
        return self.with_dialect(scale=Scale.NONE, refused=self.dialect.refused | {"logprobs", "top_logprobs"})

    def start(self, bodies: Sequence[Body], *, stream: bool = False) -> PendingReplies:
        """Send these requests at once."""
        if stream:
            bodies = [{**body, "stream": True, "stream_options": {"include_usage": True}} for body in bodies]
        if not self.dialect.ollama_route:
            return self.transport.start(CHAT, bodies)
        route = self.transport.beside(ollama.ROUTE)
        return self.transport.start(route, [ollama.request(body) for body in bodies], ollama.completion)

    def ask(self, body: Body) -> list[Choice]:
        """The choices of the whole reply to one request."""
        (completion,) = self.start([body]).replies(self.deadline)
        with parsing(self.transport.url):
            return read_choices(completion, self.dialect.tempering(body))

    def token_stream(self, body: Body, limit: int) -> TokenStream:
        """A reader for the streamed reply to `body`."""
        return TokenStream(Choice(self.dialect.tempering(body)), self.dialect.scale, limit)

    def generations(self, pending: PendingReplies, limit: int, prefixes: Sequence[str] = ()) -> list[list[Generation]]:
        """Each request's choices, with answers of at most `limit` tokens. The requests continue these `prefixes`."""
        echoes = prefixes if self.dialect.prefill is Prefill.ECHOED else ()
        written = []
        for body, completion, echo in zip_longest(pending.bodies, pending.replies(self.deadline), echoes):
            with parsing(self.transport.url):
                choices = read_choices(completion, self.dialect.tempering(body or {}), echo or "")
                for choice in choices:
                    self.require_budget(choice)
                written.append([choice.generation(self.dialect.scale, limit) for choice in choices])
        return written

    def require_budget(self, choice: Choice) -> None:
        """Give up on a reply that reasons with no budget for it, unless it has got to its end all the same."""
        if choice.reasoned and not self.dialect.reasons and (choice.hit_limit or not choice.finished):
            raise UnbudgetedReasoningError

    def retrying[T](self, write: Callable[[Self], T]) -> T:
        """What `write` gives, tried again if the token limit or asking for log-probabilities was at fault."""
        try:
            return write(self)
        except UnbudgetedReasoningError:
            other = self.with_dialect(reasons=True)
        except TooLongError:
            if self.dialect.limit_field is None:
                raise
            # Servers refuse a limit that passes the context window. With none, they use the room that is left.
            other = self.with_dialect(limit_field=None)
        except RefusedError as error:
            if "logprobs" not in error.named or "logprobs" in self.dialect.refused:
                raise
            other = self.without_logprobs()
        return other.retrying(write)

    def require_whole_prompt(self, request: Request) -> None:
        """Refuse a prompt that the server would shorten in silence.

        It cuts the prompt to a fixed length or drops the oldest turns, so words that are added to the oldest turn then
        add nothing to its count of tokens.
        """
        if not self.dialect.truncates:
            return
        body = self.without_logprobs().with_dialect(reasons=False).dialect.body(request, 1, 0, is_draft=True)
        messages = list(body["messages"])
        at = next(i for i, message in enumerate(messages) if message["role"] != "system")
        content = messages[at].get("content") or ""
        longer = _PADDING + content if isinstance(content, str) else [{"type": "text", "text": _PADDING}, *content]
        messages[at] = {**messages[at], "content": longer}
        # The true prompt goes last, so that the draft finds it in the server's cache.
        padded, plain = self.ask({**body, "messages": messages})[0], self.ask(body)[0]
        if padded.prompt_tokens <= plain.prompt_tokens and not (padded.filtered or plain.filtered):
            raise too_long()
