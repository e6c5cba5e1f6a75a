"""A request in the model's terms, and the rows that write its draft and its samples."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from torch import Tensor

from glibguard.backends.local.energies import forced_trace
from glibguard.backends.local.rules import Rules
from glibguard.backends.local.sampler import Row
from glibguard.backends.local.tokens import Codec, Transcript
from glibguard.backends.seeds import draft_seed, sample_seed
from glibguard.engine.request import Request, Wave
from glibguard.generation import FinishReason, Generation
from glibguard.trace import Trace

_RESPACING = 32
# A user's own code may keep state that cannot be copied, which samples would then change under the draft.
_USER_CODE = ("logits_processor", "stopping_criteria", "prefix_allowed_tokens_fn")


@dataclass(frozen=True)
class Job:
    """A request with its prompt's ids and its rules."""

    request: Request
    codec: Codec
    #: What a copy of the user's constraints must not copy: the model and its tokenizer.
    shared: Sequence[object]
    prompt: Sequence[int]
    #: How many tokens the context window has left.
    room: int
    starts_thinking: bool
    #: Builds the rules, for a draft if given `True` and otherwise for samples.
    read_rules: Callable[[bool], Rules]
    #: The ids of `request.answer`.
    answer: Sequence[int] = ()
    #: The draft, if `model.generate` has written it.
    draft: Generation | None = None

    @cached_property
    def sample_rules(self) -> Rules:
        """Read once, and only for a request that needs them."""
        return self.read_rules(False)

    def generation(self, trace: Trace, finish_reason: FinishReason | None) -> Generation:
        """What was written for this job."""
        reason = finish_reason or FinishReason.LENGTH
        return Generation("".join(trace.tokens), trace, reason, len(self.prompt), self.starts_thinking)

    def scored(self, logits: Tensor) -> Generation:
        """The given answer, from the logits before each of its tokens and after the last."""
        return self.generation(replace(forced_trace(logits, self.answer), tokens=self._shares()), FinishReason.STOP)

    def likely_wave(self) -> Wave | None:
        """The samples that may start beside the draft."""
        request = self.request
        if not request.foresee or any(name in request.decoding.extra for name in _USER_CODE):
            return None
        return request.foresee(self.starts_thinking)

    def draft_row(self, owner: int) -> Row:
        """`owner` is this job's place in its decoder."""
        decoding = self.request.decoding
        sampled = decoding.temperature > 0
        rules = (self.read_rules(True) if sampled else self.sample_rules).fork(self.shared)
        rng = random.Random(draft_seed(self.request)) if sampled else None
        written, budget = Transcript(self.codec), min(decoding.max_new_tokens, self.room)
        return Row(
            self.request, owner, rules, written, budget, rng, is_draft=True, starts_thinking=self.starts_thinking
        )

    def sample_rows(self, owner: int, wave: Wave, early: Sequence[Row] = ()) -> list[Row]:
        """A wave's rows. They go on from the first samples, which started `early`, if those are the ones wanted."""
        budget = min(wave.max_new_tokens, self.room)
        if (wave.start, wave.count) == (0, len(early)):
            return [row.within(Transcript(self.codec), budget, wave.enough) for row in early]
        return [
            Row(
                self.request,
                owner,
                self.sample_rules.fork(self.shared),
                Transcript(self.codec),
                budget,
                random.Random(sample_seed(self.request, number)),
                is_draft=False,
                enough=wave.enough,
            )
            for number in range(wave.start, wave.start + wave.count)
        ]

    def _shares(self) -> tuple[str, ...]:
        """Each token's share of the answer as it was given, which a tokenizer may have respaced or normalised."""
        transcript, text, ends = Transcript(self.codec, self.answer), self.request.answer or "", [0]
        transcript.flush()
        for token in transcript.tokens[:-1]:
            exact = text.startswith(token, ends[-1])
            found = text.find(token.strip(), ends[-1], ends[-1] + len(token) + _RESPACING)
            ends.append(ends[-1] + len(token) if exact else found + len(token.strip()) if found >= 0 else ends[-1])
        return tuple(text[start:end] for start, end in pairwise([*ends, len(text)]))
