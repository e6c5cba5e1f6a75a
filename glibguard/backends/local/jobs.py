"""A request in the model's terms, and the sequences that write its draft and its samples."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from torch import Tensor

from glibguard.backends.local.detokenizer import Detokenizer
from glibguard.backends.local.energies import StepLogits, forced_trace
from glibguard.backends.local.generation_rules import Rules
from glibguard.backends.local.sampler import TokenSequence
from glibguard.backends.local.thinking import ThinkingBudget
from glibguard.backends.local.tokens import Codec
from glibguard.backends.seeds import draft_seed, sample_seed
from glibguard.text.questions import read_question
from glibguard.text.structure import is_thinking
from glibguard.turn.generation import FinishReason, Generation
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, SampleRequest, Sampling
from glibguard.turn.trace import Trace

# How far ahead to look for a token in a given answer, which a tokenizer may have respaced.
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
    #: The draft, if `model.generate` has written it, and the first samples that its check asks for.
    draft: Generation | None = None
    wanted: Sampling | None = None
    #: What the processor made of the prompt's images.
    images: Mapping[str, Tensor] = field(default_factory=dict, repr=False)
    #: The draft's reasoning counts towards `max_new_tokens`, as it does in `model.generate`.
    one_budget: bool = False

    @cached_property
    def sample_rules(self) -> Rules:
        """Read once, and only for a request that needs them."""
        return self.read_rules(False)

    @property
    def max_length(self) -> int:
        """About the most tokens that any of its sequences can reach, with the prompt."""
        decoding = self.request.decoding
        written = decoding.reasoning_limit() + decoding.after_reasoning(decoding.max_new_tokens)
        return len(self.prompt) + len(self.answer) + written

    def detokenizer(self, prefix: Sequence[int] = ()) -> Detokenizer:
        """An empty detokenizer for what follows the prompt and `prefix`."""
        return Detokenizer.after(self.codec, prefix, self.prompt)

    def generation(self, trace: Trace, finish_reason: FinishReason | None) -> Generation:
        """What was written for this job."""
        reason = finish_reason or FinishReason.LENGTH
        return Generation("".join(trace.tokens), trace, reason, len(self.prompt), self.starts_thinking)

    def written(self, seq: TokenSequence) -> Generation:
        """What one of its sequences wrote."""
        tokens, skipped = seq.detokenizer.tokens, 0
        if not seq.is_draft and seq.thought and not self._samples_think and seq.thought.leading < len(tokens):
            # The closing of its thought was forced, so its tokens are no part of the sample's energy.
            skipped = seq.thought.leading
            tokens = ["".join(tokens[: skipped + 1]), *tokens[skipped + 1 :]]
        trace = replace(seq.trace(skipped), tokens=tuple(tokens))
        return replace(self.generation(trace, seq.finish_reason), starts_thinking=seq.starts_thinking)

    def scored(self, logits: StepLogits) -> Generation:
        """The given answer, from the logits before each of its tokens and after the last."""
        return self.generation(
            replace(forced_trace(logits, self.answer), tokens=self._answer_tokens()), FinishReason.STOP
        )

    def prefetch(self) -> SampleRequest | None:
        """The samples that are worth starting beside the draft."""
        request = self.request
        if not request.prefetch or any(name in request.decoding.extra for name in _USER_CODE):
            return None
        return request.prefetch(self.starts_thinking)

    def draft_sequence(self, job_id: int) -> TokenSequence:
        """The sequence that writes the draft."""
        decoding = self.request.decoding
        sampled = decoding.temperature > 0
        rules = (self.read_rules(True) if sampled else self.sample_rules).fork(self.shared)
        rng = random.Random(draft_seed(self.request)) if sampled else None
        written, budget = self.detokenizer(), min(decoding.max_new_tokens, self.room)
        thinking = None if self.one_budget else self._thinking
        return TokenSequence(
            self.request, job_id, rules, written, budget, rng, True, self.starts_thinking, thinking=thinking
        )

    def sample_sequences(
        self, job_id: int, wanted: SampleRequest, prefetched: Sequence[TokenSequence] = ()
    ) -> list[TokenSequence]:
        """The sequences of whole samples. They continue the `prefetched` ones, if those are what is wanted."""
        budget = min(wanted.max_new_tokens, self.room)
        if (wanted.start, wanted.count) == (0, len(prefetched)):
            return [seq.with_limits(self.detokenizer(), budget, wanted.enough) for seq in prefetched]
        seeds = [sample_seed(self.request, number) for number in range(wanted.start, wanted.start + wanted.count)]
        thinking = self._thinking if self._samples_think else replace(self._thinking, limit=0)
        return [self._sample(job_id, seed, budget, wanted.enough, self.starts_thinking, thinking) for seed in seeds]

    def branch_sequences(self, job_id: int, branches: Branches, draft: Trace) -> list[TokenSequence]:
        """The sequences of every fork, or none if the context window has no room for one of them."""
        if any(fork.at >= self.room for fork in branches.forks):
            return []
        seqs = []
        for fork in branches.forks:
            if not 0 <= fork.at <= len(draft):
                raise ValueError(f"A fork at token {fork.at} lies outside the draft.")
            prefix, budget = (draft.token_ids or ())[: fork.at], min(fork.max_new_tokens, self.room - fork.at)
            thinks = is_thinking("".join(draft.tokens[: fork.at]), self.starts_thinking)
            seeds = [f"{sample_seed(self.request, n)} {fork.at}" for n in range(fork.start, fork.start + fork.count)]
            seqs += [self._sample(job_id, seed, budget, fork.enough, thinks, None, prefix) for seed in seeds]
        return seqs

    @cached_property
    def _thinking(self) -> ThinkingBudget:
        decoding = self.request.decoding
        closing = self.codec.end_of_thinking(may_call=bool(decoding.tools))
        # In a tight window, the reply keeps its budget or else half of the room.
        spare = max(self.room - decoding.max_new_tokens, self.room // 2) - len(closing)
        limit = 0 if decoding.reasoning_effort == "none" else min(decoding.reasoning_limit(), spare)
        return ThinkingBudget(max(0, limit), closing, self.room, decoding.after_reasoning)

    @cached_property
    def _samples_think(self) -> bool:
        """Samples skip the reasoning, except in a calculation, where that is what can go wrong."""
        return read_question(self.request.turn.question).calculation

    def _sample(
        self,
        job_id: int,
        seed: int | str,
        budget: int,
        enough: Callable[[str], bool] | None,
        starts_thinking: bool,
        thinking: ThinkingBudget | None,
        prefix: Sequence[int] = (),
    ) -> TokenSequence:
        rules, written = self.sample_rules.fork(self.shared).constraints_only(), self.detokenizer(prefix)
        rng = random.Random(seed)
        return TokenSequence(
            self.request, job_id, rules, written, budget, rng, False, starts_thinking, enough, prefix, thinking
        )

    def _answer_tokens(self) -> tuple[str, ...]:
        """Each token's share of the answer as it was given, which a tokenizer may have respaced or normalised."""
        detokenizer, text, ends = Detokenizer(self.codec, self.answer), self.request.answer or "", [0]
        detokenizer.flush()
        for token in detokenizer.tokens[:-1]:
            exact = text.startswith(token, ends[-1])
            found = text.find(token.strip(), ends[-1], ends[-1] + len(token) + _RESPACING)
            ends.append(ends[-1] + len(token) if exact else found + len(token.strip()) if found >= 0 else ends[-1])
        return tuple(text[start:end] for start, end in pairwise([*ends, len(text)]))
