"""Chat completions from one server, on the route that suits it and with a token limit that suits the reply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from glibguard.backends.remote import ollama
from glibguard.backends.remote.dialect import CHAT, Dialect
from glibguard.backends.remote.exchange import Body, Deadline, Exchange, Meanwhile
from glibguard.backends.remote.failures import RefusedError, TooLongError, reading, too_long
from glibguard.backends.remote.relay import Relay
from glibguard.backends.remote.replies import Reply, read_choices
from glibguard.backends.remote.scores import Scale
from glibguard.backends.remote.transport import Transport
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request

T = TypeVar("T")

_PADDING = "one two three four\n"


class UnbudgetedReasoningError(Exception):
    """A reply reasons, though its limit left no room for that. `Chat.fitted` asks again."""


@dataclass(frozen=True)
class Chat:
    """A server, and the dialect to address it in."""

    transport: Transport
    dialect: Dialect

    def having(self, **changes: Any) -> Self:
        """The same server in another dialect."""
        return replace(self, dialect=replace(self.dialect, **changes))

    def without_logprobs(self) -> Self:
        """The same server, asked for no log-probabilities."""
        return self.having(scale=Scale.NONE, refused=self.dialect.refused | {"logprobs", "top_logprobs"})

    def start(self, bodies: Sequence[Body], *, stream: bool = False) -> Exchange:
        """Send these requests at once."""
        if stream:
            bodies = [{**body, "stream": True, "stream_options": {"include_usage": True}} for body in bodies]
        if not self.dialect.ollama_route:
            return self.transport.start(CHAT, bodies)
        route = self.transport.beside(ollama.ROUTE)
        return self.transport.start(route, [ollama.request(body) for body in bodies], ollama.completion)

    def choices(self, body: Body, completion: Any) -> list[Reply]:
        """The choices of a whole reply to `body`."""
        with reading(self.transport.url):
            return read_choices(completion, self.dialect.tempering(body))

    def relay(self, body: Body, limit: int) -> Relay:
        """A reader for one choice of a streamed reply to `body`."""
        return Relay(Reply(self.dialect.tempering(body)), self.dialect.scale, limit)

    def complete(
        self, bodies: Sequence[Body], limit: int, deadline: Deadline, meanwhile: Meanwhile = None
    ) -> list[list[Generation]]:
        """Each request's choices, with answers of at most `limit` tokens."""
        written = []
        for body, completion in zip(bodies, self.start(bodies).replies(deadline, meanwhile), strict=True):
            replies = self.choices(body, completion)
            for reply in replies:
                self.require_budget(reply)
            with reading(self.transport.url):
                written.append([reply.generation(self.dialect.scale, limit) for reply in replies])
        return written

    def require_budget(self, reply: Reply) -> None:
        """Give up on a reply that reasons with no budget for it, unless it has got to its end all the same."""
        if reply.reasoned and not self.dialect.reasons and (reply.limited or not reply.finished):
            raise UnbudgetedReasoningError

    def fitted(self, write: Callable[[Self], T]) -> T:
        """What `write` gives, tried again if the token limit or asking for log-probabilities was at fault."""
        try:
            return write(self)
        except UnbudgetedReasoningError:
            other = self.having(reasons=True)
        except TooLongError:
            if self.dialect.limit_field is None:
                raise
            # Servers refuse a limit that passes the context window. With none, they use the room that is left.
            other = self.having(limit_field=None)
        except RefusedError as error:
            if "logprobs" not in error.named or "logprobs" in self.dialect.refused:
                raise
            other = self.without_logprobs()
        return other.fitted(write)

    def require_whole_prompt(self, request: Request, deadline: Deadline) -> None:
        """Refuse a prompt that the server would shorten in silence.

        It cuts the prompt to a fixed length or drops the oldest turns, so words that are added to the oldest turn then
        add nothing to its count of tokens.
        """
        if not self.dialect.truncates:
            return
        body = self.without_logprobs().having(reasons=False).dialect.body(request, 1, 0, is_draft=True)
        messages = list(body["messages"])
        at = next(i for i, message in enumerate(messages) if message["role"] != "system")
        content = messages[at].get("content") or ""
        longer = _PADDING + content if isinstance(content, str) else [{"type": "text", "text": _PADDING}, *content]
        messages[at] = {**messages[at], "content": longer}
        # The true prompt goes last, so that the draft finds it in the server's cache.
        padded, plain = (
            self.choices(each, self.start([each]).replies(deadline)[0])[0]
            for each in ({**body, "messages": messages}, body)
        )
        if padded.prompt_tokens <= plain.prompt_tokens and not (padded.filtered or plain.filtered):
            raise too_long()
