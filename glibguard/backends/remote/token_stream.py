"""Passing a streamed reply on, token by token."""

from collections.abc import Iterator, Mapping
from typing import Any

from glibguard.backends.remote.choice import Choice
from glibguard.backends.remote.logprobs import Scale, fits, trace_of
from glibguard.turn.generation import FinishReason, Generation
from glibguard.turn.trace import Trace

_FIRST_STEPS = 8


class TokenStream:
    """Gives tokens with their energies for as long as they match the text, and from then on each chunk's bare text.

    A token waits for its text, which a server holds back while it may begin a stop string, and for the step that gives
    it a spilled energy.
    """

    def __init__(self, choice: Choice, scale: Scale, limit: int) -> None:
        self.choice, self._scale, self._limit = choice, scale, limit
        self._unsent = ""
        self._tokens = self._characters = 0
        self._aligned = scale is not Scale.NONE

    def add(self, chunk: Mapping[str, Any]) -> list[Generation]:
        """Take a chunk, and give what can now be passed on."""
        for delta in chunk.get("choices") or ():
            self._unsent += self.choice.add(delta)
        self.choice.add_usage(chunk.get("usage"))
        return [] if self.choice.filtered else list(self._ready())

    def finish(self) -> tuple[Generation, list[Generation]]:
        """The whole draft, and what is left to pass on."""
        draft = self.choice.generation(self._scale, self._limit)
        if self.choice.filtered:
            return draft, []
        tokens, sent = draft.trace.tokens, self._tokens
        if self._aligned and tokens and sum(map(len, tokens[:sent])) == self._characters:
            return draft, [self._token(i, tokens[i]) for i in range(sent, len(tokens))]
        rest = draft.text[self._characters :]
        return draft, [_bare(rest)] if rest else []

    def unfinished(self) -> Generation:
        """The draft as far as it has come."""
        self.choice.add({"finish_reason": FinishReason.STOP.value})
        return self.choice.generation(self._scale, self._limit)

    def _ready(self) -> Iterator[Generation]:
        pieces, limit = self.choice.pieces, self._limit + self.choice.reasoning_pieces
        self._aligned &= self.choice.scored and (self._tokens < len(pieces) or not self._unsent)
        while self._aligned and self._tokens < min(limit, len(pieces) - (self._scale is Scale.LOGITS)):
            piece, steps = pieces[self._tokens], self.choice.steps[self._tokens : self._tokens + 2]
            # Two logits may look like log-probabilities by chance, so the first steps are tested with them.
            if not fits(self.choice.steps[:_FIRST_STEPS] + steps, self._scale):
                self._aligned = self.choice.scored = False
                break
            if not self._unsent.startswith(piece):
                self._aligned = piece.startswith(self._unsent)
                break
            yield self._token(self._tokens, self._take(len(piece)))
            self._tokens += 1
        if not self._aligned and self._unsent and len(pieces) <= limit:
            yield _bare(self._take(len(self._unsent)))

    def _take(self, length: int) -> str:
        taken, self._unsent = self._unsent[:length], self._unsent[length:]
        self._characters += length
        return taken

    def _token(self, position: int, text: str) -> Generation:
        return Generation(text, trace_of(self.choice.steps[position : position + 2], self._scale, [text]))


def _bare(text: str) -> Generation:
    return Generation(text, Trace(tokens=(text,)))
