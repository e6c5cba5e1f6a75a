"""The events of a stream, and the rule for when text may leave."""

from collections.abc import Callable
from dataclasses import dataclass, field

from glibguard.errors import BackendError, GlibGuardError
from glibguard.text.calls import MARKUP
from glibguard.text.structure import answer_start
from glibguard.text.words import first_word
from glibguard.turn.generation import END_THINK, THINK, Generation, split_reasoning
from glibguard.turn.trace import Trace
from glibguard.verdict import Action, Verdict

_LONGEST_TAG = 25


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


def may_flow(text: str, *, starts_thinking: bool, live: bool = False) -> bool:
    """Whether a draft that begins like this can no longer turn out to be empty or a call, which may be withheld."""
    if live:
        return first_word(text) is not None
    reply = text[answer_start(text, starts_thinking) :].lstrip()
    in_tag = reply.startswith(("<", "[")) and len(reply) <= _LONGEST_TAG and not any(end in reply for end in ">]\n")
    return first_word(reply) is not None and not (in_tag or MARKUP.match(reply))


class Gate:
    """Decides when a stream's text may leave, and gives it to `sink`, followed by the verdict or an error.

    Tokens leave as they are written if the policy cannot withhold them. Otherwise only claims that have passed do.
    """

    def __init__(
        self,
        needs_check: Callable[[], bool],
        sink: Callable[[TextEvent | Verdict | GlibGuardError], object],
        *,
        live: bool,
    ) -> None:
        self._needs_check, self._sink, self._live = needs_check, sink, live
        #: What has left: single tokens, or the text of the claims that passed.
        self._tokens: list[str] = []
        self._passed = ""
        self._held: list[Trace] = []
        self._text = ""
        self._starts_thinking = self._diverged = False

    @property
    def released(self) -> str:
        """The text that has left."""
        return self._passed or "".join(self._tokens)

    def token(self, position: int, token: Generation) -> None:
        """Take the draft's next token. A draft that is retried starts over, and goes on only if it repeats itself."""
        if not self._live and self._needs_check():
            return
        if position == 0:
            self._held, self._text, self._diverged = [], "", False
            self._starts_thinking = token.starts_thinking
        if position < len(self._tokens):
            # Even with the same seed, rounding in a batch of another size can lead to another token.
            self._diverged |= token.text != self._tokens[position]
        elif not self._diverged:
            self._held.append(token.trace)
            self._text += token.text
            if self._tokens or may_flow(self._text, starts_thinking=self._starts_thinking, live=self._live):
                for trace in self._held:
                    self._tokens.append(trace.tokens[0])
                    self._sink(TextEvent(trace.tokens[0], trace, self._starts_thinking))
                self._held = []

    def passed(self, text: str) -> None:
        """Release what is new, now that the reply is sure to start with `text`."""
        if text.startswith(self._passed) and (new := text[len(self._passed) :]):
            self._passed = text
            self._sink(TextEvent(new))

    def end(self, outcome: Verdict | GlibGuardError) -> None:
        """Release the rest of the text and the verdict, or an error if what has left is not the start of that text."""
        if isinstance(outcome, Verdict):
            if reason := self._mismatch(outcome):
                outcome = StreamInterruptedError(f"The stream broke off. {reason} Discard its text, and ask again.")
            elif not (self._tokens and outcome.withholds) and (rest := outcome.text[len(self.released) :]):
                self._sink(TextEvent(rest))
        self._sink(outcome)

    def _mismatch(self, verdict: Verdict) -> str | None:
        """Why the text that has left is not the start of the verdict's, if it is not."""
        released = self.released
        if self._passed and (verdict.action is Action.ABSTAIN or not verdict.text.startswith(released)):
            return "The finished reply does not begin as it seemed to."
        if self._tokens and verdict.withholds:
            # A model's own "I don't know" is an abstention that keeps nothing back.
            whole = released[answer_start(released, self._starts_thinking) :].strip() == verdict.text.strip()
            return None if whole else verdict.reason
        if not verdict.text.startswith(released):
            return "The model failed, and wrote another reply when it was tried again."
        return None


class ReasoningSplitter:
    """Splits a stream's text into reasoning and reply, for an API that keeps them apart."""

    def __init__(self) -> None:
        #: What has been passed on of each.
        self.reasoning = self.text = ""
        self._written = ""

    def add(self, event: TextEvent) -> tuple[str, str]:
        """The reasoning and the reply's text that this event adds."""
        if self.text:
            self.text += event.text
            return "", event.text
        self._written += event.text
        reasoning, text = split_reasoning(self._written, event.starts_thinking)
        # What may be the start of a tag waits for the rest of it.
        if THINK.startswith(text.lstrip()):
            reasoning, text = reasoning[: -len(END_THINK)], ""
        return self.rest(reasoning, text)

    def rest(self, reasoning: str, text: str) -> tuple[str, str]:
        """What has not been passed on of this reasoning and text. Once the reply has begun, no reasoning follows."""
        reasoning, text = "" if self.text else _after(self.reasoning, reasoning), _after(self.text, text)
        self.reasoning, self.text = self.reasoning + reasoning, self.text + text
        return reasoning, text


def _after(start: str, whole: str) -> str:
    return whole[len(start) :] if whole.startswith(start) else ""
