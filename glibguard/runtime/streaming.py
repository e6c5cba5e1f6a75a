"""The events of a stream, and the rule for when text may leave."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Self

from glibguard.errors import BackendError
from glibguard.text.calls import MARKUP
from glibguard.text.structure import answer_start
from glibguard.text.words import first_word
from glibguard.turn.generation import Generation
from glibguard.turn.trace import Trace
from glibguard.verdict import Action, Verdict

_UNFINISHED_TAG = re.compile(r"[<\[][^>\]\n]{0,24}")


@dataclass(frozen=True)
class TextEvent:
    """Text to show. The texts of a stream join to the verdict's."""

    text: str
    #: The token's energies, if it was released as it was written.
    trace: Trace | None = None
    #: The prompt opened a `<think>` block, so the stream's text starts inside it.
    starts_thinking: bool = field(default=False, repr=False, compare=False)


@dataclass(frozen=True)
class VerdictEvent:
    """The last event of a stream."""

    verdict: Verdict


Event = TextEvent | VerdictEvent


class StreamInterruptedError(BackendError):
    """Text was released, and is not the reply. Its message is fit to show to an end user."""

    @classmethod
    def because(cls, reason: str) -> Self:
        """The error, with one sentence that says why."""
        return cls(f"The stream broke off. {reason} Discard its text, and ask again.")


def may_flow(text: str, *, starts_thinking: bool, live: bool = False) -> bool:
    """Whether a draft that begins like this can no longer turn out to be empty or a call, which may be withheld."""
    if live:
        return first_word(text) is not None
    reply = text[answer_start(text, starts_thinking) :].lstrip()
    return first_word(reply) is not None and not (_UNFINISHED_TAG.fullmatch(reply) or MARKUP.match(reply))


class Gate:
    """Releases a draft's tokens as they are written if the policy cannot withhold them, and otherwise what passes."""

    def __init__(self, needs_check: Callable[[], bool], *, live: bool) -> None:
        self._needs_check, self._live = needs_check, live
        self._released: list[str] = []
        self._held: list[Trace] = []
        self._text = self._passed = ""
        self._starts_thinking = self._diverged = False

    def token(self, position: int, token: Generation) -> Iterator[TextEvent]:
        """What to release now. A batch that is tried again starts over, and goes on only if it writes the same."""
        if not self._live and self._needs_check():
            return
        if position == 0:
            self._held, self._text, self._diverged = [], "", False
            self._starts_thinking = token.starts_thinking
        if position < len(self._released):
            # Even with the same seed, a batch of another size can round its way to another token.
            self._diverged |= token.text != self._released[position]
        elif not self._diverged:
            self._held.append(token.trace)
            self._text += token.text
            if self._released or may_flow(self._text, starts_thinking=self._starts_thinking, live=self._live):
                events = [TextEvent(held.tokens[0], held, self._starts_thinking) for held in self._held]
                self._held = []
                self._released += [event.text for event in events]
                yield from events

    def passed(self, text: str) -> Iterator[TextEvent]:
        """What to release, now that the reply is sure to start with `text`."""
        if text.startswith(self._passed) and (new := text[len(self._passed) :]):
            self._passed = text
            yield TextEvent(new)

    def end(self, verdict: Verdict) -> Iterator[Event | StreamInterruptedError]:
        """The rest of the text and the verdict, or an error if what was released is not the start of that text."""
        released = self._passed or "".join(self._released)
        if self._passed and (verdict.action is Action.ABSTAIN or not verdict.text.startswith(released)):
            yield StreamInterruptedError.because("The finished reply does not begin as it seemed to.")
        elif self._released and verdict.withholds:
            # A model's own "I don't know" is an abstention that keeps nothing back.
            whole = released[answer_start(released, self._starts_thinking) :].strip() == verdict.text.strip()
            yield VerdictEvent(verdict) if whole else StreamInterruptedError.because(verdict.reason)
        elif not verdict.text.startswith(released):
            yield StreamInterruptedError.because("The model failed, and wrote another reply when it was tried again.")
        else:
            if rest := verdict.text[len(released) :]:
                yield TextEvent(rest)
            yield VerdictEvent(verdict)
