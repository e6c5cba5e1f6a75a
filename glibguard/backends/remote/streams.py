"""Samples as streams, each of which is closed once it has answered."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from glibguard.backends.remote.chat import Chat
from glibguard.backends.remote.dialect import COMMON_TOP
from glibguard.backends.remote.exchange import END, Body, Deadline
from glibguard.backends.remote.failures import RefusedError, reading
from glibguard.backends.remote.prefill import can_continue, continuing
from glibguard.backends.remote.relay import Relay
from glibguard.turn.generation import FinishReason, Generation
from glibguard.turn.sampling import SampleRequest

#: Samples by number. One that cannot be told from its stream is `None`, and one that the server did not draw is absent.
Streamed = dict[int, Generation | None]


def shortened(sample: Generation, wave: SampleRequest) -> Generation:
    """A whole sample, ended once it has answered. It has been cut to its budget, in which reasoning does not count."""
    return replace(wave, max_new_tokens=len(sample.trace.tokens)).shorten(sample)


class SampleStreams:
    """The samples of `wave`, under way. Each of `bodies` draws the samples with the numbers in its key."""

    def __init__(self, chat: Chat, bodies: Mapping[range, Body], wave: SampleRequest) -> None:
        self._chat, self._wave, self._groups = chat, wave, list(bodies)
        self._samples = {
            number: _Sample(body, chat.relay(body, wave.max_new_tokens), wave.max_new_tokens)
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

    def finish(self, wave: SampleRequest, deadline: Deadline) -> Streamed:
        """The samples of `wave`, which may differ from the one that was begun."""
        try:
            # Samples often begin alike, and one that runs to its end is read a second time.
            self._wave = wave = replace(wave, enough=wave.enough and cache(wave.enough))
            for sample in self._samples.values():
                sample.rewind()
            for i in range(len(self._groups)):
                self._settle(i)
            self.read(deadline)
        finally:
            self.close()
        samples = self._wanted(self._samples)
        self._add_ends([each for each in samples.values() if not each.cut and each.relay.reply.lacks_end], deadline)
        with reading(self._chat.transport.url):
            return {number: each.result(wave) for number, each in samples.items() if each.begun}

    def close(self) -> None:
        """Drop what is still being written."""
        self._exchange.close()

    def _wanted(self, numbers: Iterable[int]) -> dict[int, "_Sample"]:
        return {n: self._samples[n] for n in numbers if 0 <= n - self._wave.start < self._wave.count}

    def _add(self, numbers: range, chunk: Any) -> None:
        if len(numbers) == 1:
            # Its token counts come after its finish reason.
            sample = self._samples[numbers[0]]
            sample.begun, sample.ended = True, chunk is END
            if not sample.ended:
                sample.add(chunk)
        elif chunk is not END:
            for choice in chunk.get("choices") or ():
                sample = self._samples[numbers[choice["index"]]]
                sample.add({"choices": [choice]})
                sample.ended = sample.relay.reply.finished

    def _add_ends(self, samples: Sequence["_Sample"], deadline: Deadline) -> None:
        """A sample's energy counts its end token, which is among the candidates of one more step."""
        if not samples or not can_continue(self._chat.dialect, samples[0].body):
            return
        step = {name: value for name, value in samples[0].body.items() if name != "n"}
        step |= {"temperature": 0, self._chat.dialect.limit_field or "max_tokens": 1}
        step |= {"top_logprobs": COMMON_TOP} if "top_logprobs" in step else {}
        bodies = [continuing(step, "".join(sample.relay.reply.pieces)) for sample in samples]
        with suppress(RefusedError):
            for sample, completion in zip(samples, self._chat.start(bodies).replies(deadline), strict=True):
                with reading(self._chat.transport.url):
                    sample.relay.reply.add_end(completion["choices"][0])

    def _settle(self, i: int) -> None:
        """Close a request once none of its samples needs more."""
        samples = self._wanted(self._groups[i]).values()
        for sample in samples:
            self._chat.require_budget(sample.relay.reply)
            sample.look_for_end(self._wave)
        if i in self._exchange.calls and all(sample.cut or sample.ended for sample in samples):
            self._exchange.drop(i)


class _Sample:
    def __init__(self, body: Body, relay: Relay, budget: int) -> None:
        self.body, self.relay, self._budget = body, relay, budget
        self.begun = self.ended = False
        #: Its first tokens, as far as they are sure to be those of the whole reply.
        self._tokens: list[str] = []
        self._sure = True
        self.rewind()

    def rewind(self) -> None:
        #: After how many tokens it stops, and why.
        self.cut: tuple[int, FinishReason] | None = None
        self._count, self._text = 0, ""

    def add(self, chunk: Mapping[str, Any]) -> None:
        self.begun = True
        for token in self.relay.add(chunk):
            self._sure &= token.trace.logprob is not None and not self.relay.reply.may_have_dropped(token.text)
            if self._sure:
                self._tokens.append(token.text)

    def look_for_end(self, wave: SampleRequest) -> None:
        # A reply's last token keeps the server's own finish reason, so another must have followed.
        while self.cut is None and self._count < min(len(self._tokens), len(self.relay.reply.pieces) - 1):
            self._text += self._tokens[self._count]
            self._count += 1
            if self._count == wave.max_new_tokens:
                self.cut = self._count, FinishReason.LENGTH
            elif wave.enough and wave.enough(self._text):
                self.cut = self._count, FinishReason.STOP

    def result(self, wave: SampleRequest) -> Generation | None:
        """What a request for `wave` alone would have given, or `None` if that cannot be told."""
        if self.cut:
            return self.relay.head(*self.cut)
        if not self.ended or self.relay.reply.lacks_end:
            return None
        whole, budgets = self.relay.finish()[0], {self._budget, wave.max_new_tokens}
        return shortened(whole, wave) if len(budgets) == 1 or 0 < len(whole.trace) < min(budgets) else None
