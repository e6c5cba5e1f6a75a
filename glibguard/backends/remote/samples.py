"""Drawing one request's samples from a server, the first of them beside the draft where it has slots to spare."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from glibguard.backends.remote.chat import Chat, UnbudgetedReasoningError
from glibguard.backends.remote.exchange import Body, Deadline
from glibguard.backends.remote.failures import RefusedError
from glibguard.backends.remote.prefill import can_continue, draw_branches
from glibguard.backends.remote.scores import Scale
from glibguard.backends.remote.streams import SampleStreams, Streamed, shortened
from glibguard.backends.seeds import sample_seed
from glibguard.errors import BackendTimeoutError, GlibGuardError, RequestCancelledError
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, SampleRequest, Sampling

# llama.cpp shares no cache with a slot that is busy, so each early sample reads the prompt again. For a longer prompt
# that costs more than waiting for the draft's slot does.
_SHORT_PROMPT_CHARACTERS = 400


@dataclass
class ChoiceLimit:
    """The least `n` that a server has failed to honour. Its requests share one."""

    refused: float = math.inf


class Sampler:
    """Answers a request's samplings. `connect` gives its server. Close it, since early samples may be under way."""

    def __init__(self, request: Request, connect: Callable[[], tuple[Chat, Deadline]], choices: ChoiceLimit) -> None:
        self._request, self._connect, self._choices = request, connect, choices
        self._early: SampleStreams | None = None
        self._prefetch = request.prefetch

    def answer(self, tokens: Sequence[str], wanted: Sampling) -> list[Generation]:
        """Draw what is wanted for the draft that has these tokens. A server cannot be polled."""
        if isinstance(wanted, SampleRequest):
            return self.sample(wanted)
        if isinstance(wanted, Branches):
            # Whole samples are then drawn in their place.
            with suppress(RefusedError):
                return self._branch(tokens, wanted)
        return []

    def sample(self, wave: SampleRequest) -> list[Generation]:
        """Draw a wave: in one request where `n` works, and otherwise in concurrent ones."""
        chat, deadline = self._connect()
        numbers, drawn = range(wave.start, wave.start + wave.count), self._finish_early(wave, deadline)

        def draw(chat: Chat) -> list[Generation]:
            together = not drawn and self._goes_together(chat, wave.count, accepted=self._request.answer is None)
            if together:
                with suppress(RefusedError):
                    drawn.update(self._draw(chat, [numbers], wave, deadline))
            rest = _apart(number for number in numbers if number not in drawn)
            drawn.update(self._draw(chat, rest, wave, deadline))
            if together and rest:
                self._choices.refused = wave.count
            again = self._draw_whole(chat, _apart(number for number in numbers if not drawn[number]), wave, deadline)
            return [drawn[number] or again[number] for number in numbers]

        return chat.fitted(draw)

    def look_ahead(self, chat: Chat) -> None:
        """Start on the wave that the draft is likely to need, or close those of its samples that have answered."""
        try:
            if self._early:
                self._early.read()
            elif self._prefetch:
                prefetch, self._prefetch = self._prefetch, None
                if chat.dialect.slots > 1 and self._can_stream(chat) and (wave := prefetch(False)):
                    self._start_early(chat, wave)
        # Whatever failed will fail again if it is needed.
        except (GlibGuardError, UnbudgetedReasoningError):
            self.close()

    def close(self) -> None:
        """Drop the early samples."""
        if self._early:
            self._early.close()
        self._early = None

    def _branch(self, tokens: Sequence[str], wanted: Branches) -> list[Generation]:
        chat, deadline = self._connect()
        draw = partial(draw_branches, chat.having(reasons=False), self._request, tokens, wanted, deadline)
        most = max((fork.count for fork in wanted.forks), default=0)
        if not self._goes_together(chat, most, accepted=True):
            return draw(together=False)
        with suppress(RefusedError):
            return draw(together=True)
        drawn = draw(together=False)
        self._choices.refused = most
        return drawn

    def _start_early(self, chat: Chat, wave: SampleRequest) -> None:
        is_long = self._request.turn.sees_image or len(str(self._request.messages)) > _SHORT_PROMPT_CHARACTERS
        if is_long and chat.dialect.served.owner == "llamacpp":
            return
        if chat.transport.load + wave.count <= chat.dialect.slots:
            size = wave.count if self._goes_together(chat, wave.count, accepted=False) else 1
            groups = [range(first, first + size) for first in range(wave.start, wave.start + wave.count, size)]
            self._early = SampleStreams(chat, self._bodies(chat, groups, wave), wave)

    def _finish_early(self, wave: SampleRequest, deadline: Deadline) -> Streamed:
        early, self._early = self._early, None
        try:
            return early.finish(wave, deadline) if early else {}
        except (BackendTimeoutError, RequestCancelledError):
            raise
        except (GlibGuardError, UnbudgetedReasoningError):
            return {}

    def _goes_together(self, chat: Chat, count: int, *, accepted: bool) -> bool:
        """`accepted` is whether the server has taken this prompt already."""
        # llama.cpp aborts if it is asked for several choices after a prompt that is too long for it.
        safe = accepted or chat.dialect.served.owner != "llamacpp"
        return safe and chat.dialect.honours_n and 1 < count < self._choices.refused

    def _can_stream(self, chat: Chat) -> bool:
        """Whether a sample's first tokens can be read as they would be in the whole of it."""
        dialect, decoding = chat.dialect, self._request.decoding
        plain = not (dialect.reasons or decoding.tools or decoding.stop)
        # Its streams lack the end token, which takes a continuation to make good.
        if dialect.served.owner == "llamacpp":
            plain = plain and can_continue(dialect, dialect.body(self._request, 1, 0, is_draft=False))
        return plain and dialect.streams and dialect.scale is not Scale.NONE

    def _limit(self, chat: Chat, wave: SampleRequest) -> int:
        return chat.dialect.limit(self._request.decoding, wave.max_new_tokens)

    def _bodies(self, chat: Chat, groups: Sequence[range], wave: SampleRequest) -> Mapping[range, Body]:
        # vLLM and llama.cpp give each choice the next seed, as separate requests would have.
        request, limit = self._request, self._limit(chat, wave)
        return {
            numbers: chat.dialect.body(request, limit, sample_seed(request, numbers[0]), is_draft=False)
            | ({"n": len(numbers)} if len(numbers) > 1 else {})
            for numbers in groups
        }

    def _draw(self, chat: Chat, groups: Sequence[range], wave: SampleRequest, deadline: Deadline) -> Streamed:
        if wave.enough and self._can_stream(chat):
            return SampleStreams(chat, self._bodies(chat, groups, wave), wave).finish(wave, deadline)
        return {**self._draw_whole(chat, groups, wave, deadline)}

    def _draw_whole(
        self, chat: Chat, groups: Sequence[range], wave: SampleRequest, deadline: Deadline
    ) -> dict[int, Generation]:
        written = chat.complete(list(self._bodies(chat, groups, wave).values()), self._limit(chat, wave), deadline)
        return {
            number: shortened(sample, wave)
            for numbers, samples in zip(groups, written, strict=True)
            for number, sample in zip(numbers, samples, strict=False)
        }


def _apart(numbers: Iterable[int]) -> list[range]:
    """A request for each of these samples."""
    return [range(number, number + 1) for number in numbers]
