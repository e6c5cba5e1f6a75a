"""Samples as streams, each of which is closed once it has answered."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from glibguard.backends.remote.chat import Chat
from glibguard.backends.remote.exchange import END, Body, Deadline
from glibguard.backends.remote.failures import reading
from glibguard.backends.remote.relay import Relay
from glibguard.engine.sampling import Wave
from glibguard.generation import FinishReason, Generation


def shortened(sample: Generation, wave: Wave) -> Generation:
    """A whole sample, ended once it has answered. It has been cut to its budget, in which reasoning does not count."""
    return replace(wave, max_new_tokens=len(sample.trace.tokens)).shorten(sample)


class SampleStreams:
    """The samples of `wave`, under way. Each of `bodies` draws the samples with the numbers in its key."""

    def __init__(self, chat: Chat, bodies: Mapping[range, Body], wave: Wave) -> None:
        self._chat, self._wave, self._groups = chat, wave, list(bodies)
        self._samples = {
            number: _Sample(chat.relay(body, wave.max_new_tokens), wave.max_new_tokens)
            for numbers, body in bodies.items()
            for number in numbers
        }
        self._exchange = chat.start(list(bodies.values()), stream=True)

    def read(self, deadline: Deadline | None = None) -> None:
        """Read until every stream has ended or answered. With no deadline, read only what has come already."""
        for i, chunk in self._exchange.arrivals(deadline):
            with reading(self._chat.transport.url):
                self._add(self._groups[i], chunk)
            self._settle(i)

    def finish(self, wave: Wave, deadline: Deadline) -> dict[int, Generation]:
        """The samples of `wave` that these streams can give, by number. It may differ from the one that they began."""
        try:
            self._wave = wave
            for sample in self._samples.values():
                sample.rewind()
            for i in range(len(self._groups)):
                self._settle(i)
            self.read(deadline)
        finally:
            self.close()
        with reading(self._chat.transport.url):
            drawn = {number: sample.result(wave) for number, sample in self._wanted(self._samples).items()}
        return {number: sample for number, sample in drawn.items() if sample is not None}

    def close(self) -> None:
        """Drop what is still being written."""
        self._exchange.close()

    def _wanted(self, numbers: Iterable[int]) -> dict[int, "_Sample"]:
        return {n: self._samples[n] for n in numbers if 0 <= n - self._wave.start < self._wave.count}

    def _add(self, numbers: range, chunk: Any) -> None:
        if len(numbers) == 1:
            # Its token counts come after its finish reason.
            sample = self._samples[numbers[0]]
            sample.ended = chunk is END
            if not sample.ended:
                sample.add(chunk)
        elif chunk is not END:
            for choice in chunk.get("choices") or ():
                sample = self._samples[numbers[choice["index"]]]
                sample.add({"choices": [choice]})
                sample.ended = sample.relay.reply.finished

    def _settle(self, i: int) -> None:
        """Close a request once none of its samples needs more."""
        samples = self._wanted(self._groups[i]).values()
        for sample in samples:
            self._chat.require_budget(sample.relay.reply)
            sample.look_for_end(self._wave)
        if i in self._exchange.calls and all(sample.cut or sample.ended for sample in samples):
            self._exchange.drop(i)


class _Sample:
    def __init__(self, relay: Relay, budget: int) -> None:
        self.relay, self._budget = relay, budget
        self.ended = False
        #: Its first tokens, as far as they are sure to be those of the whole reply.
        self._tokens: list[str] = []
        self._sure = True
        self.rewind()

    def rewind(self) -> None:
        #: After how many tokens it stops, and why.
        self.cut: tuple[int, FinishReason] | None = None
        self._count, self._text = 0, ""

    def add(self, chunk: Mapping[str, Any]) -> None:
        for token in self.relay.add(chunk):
            self._sure &= token.trace.logprob is not None and not self.relay.reply.may_have_dropped(token.text)
            if self._sure:
                self._tokens.append(token.text)

    def look_for_end(self, wave: Wave) -> None:
        # A reply's last token keeps the server's own finish reason, so another must have followed.
        while self.cut is None and self._count < min(len(self._tokens), len(self.relay.reply.pieces) - 1):
            self._text += self._tokens[self._count]
            self._count += 1
            if self._count == wave.max_new_tokens:
                self.cut = self._count, FinishReason.LENGTH
            elif wave.enough and wave.enough(self._text):
                self.cut = self._count, FinishReason.STOP

    def result(self, wave: Wave) -> Generation | None:
        """What a request for `wave` alone would have given, or `None` if that cannot be told."""
        if self.cut:
            return self.relay.head(*self.cut)
        if not self.ended:
            return None
        whole, budgets = self.relay.finish()[0], {self._budget, wave.max_new_tokens}
        return shortened(whole, wave) if len(budgets) == 1 or 0 < len(whole.trace) < min(budgets) else None
