"""The events of a stream, and the rule for when text may leave."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from glibguard.generation import Generation
from glibguard.text.structure import answer_start
from glibguard.text.words import first_word
from glibguard.trace import Trace
from glibguard.verdict import Verdict


@dataclass(frozen=True)
class TextEvent:
    """Text to show. The texts of a stream join to the verdict's."""

    text: str
    #: The token's energies, if it was released as it was written.
    trace: Trace | None = None


@dataclass(frozen=True)
class VerdictEvent:
    """The last event of a stream."""

    verdict: Verdict


Event = TextEvent | VerdictEvent


def may_flow(text: str, *, starts_thinking: bool, live: bool = False) -> bool:
    """Whether a draft that begins like this can no longer turn out to be empty, which is always withheld."""
    return first_word(text if live else text[answer_start(text, starts_thinking) :].removeprefix("<think")) is not None


class Gate:
    """Releases a draft's tokens as they are written if the policy cannot withhold them, and otherwise at the end."""

    def __init__(self, needs_check: Callable[[], bool], *, live: bool) -> None:
        self._needs_check, self._live = needs_check, live
        self._held: list[Trace] = []
        self._text = self._released = ""
        self._seen = 0

    def token(self, position: int, token: Generation) -> Iterator[TextEvent]:
        """What to release now. A position seen before, as when a batch is tried again, is ignored."""
        if position < self._seen or (not self._live and self._needs_check()):
            return
        self._seen += 1
        self._held.append(token.trace)
        self._text += token.text
        if self._released or may_flow(self._text, starts_thinking=token.starts_thinking, live=self._live):
            yield from (TextEvent(held.tokens[0], held) for held in self._held)
            self._held, self._released = [], self._text

    def end(self, verdict: Verdict) -> Iterator[Event]:
        """The rest of the text, and the verdict."""
        if verdict.text.startswith(self._released) and (rest := verdict.text[len(self._released) :]):
            yield TextEvent(rest)
        yield VerdictEvent(verdict)
