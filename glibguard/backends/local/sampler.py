"""Choosing each sequence's next token, for drafts and samples alike."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import torch
from torch import Tensor

from glibguard.backends.local.detokenizer import Detokenizer
from glibguard.backends.local.energies import StepLogits, require_finite, summarise
from glibguard.backends.local.generation_rules import Rules
from glibguard.backends.local.thinking import ThinkingBudget, Thought
from glibguard.errors import BackendError
from glibguard.turn.generation import FinishReason, Generation
from glibguard.turn.request import Request
from glibguard.turn.trace import Trace


class Decoder(Protocol):
    """Prompts that are prefilled once, and the sequences that continue them."""

    def step(self, seqs: Sequence[TokenSequence]) -> tuple[Sequence[TokenSequence], Tensor]:
        """At least one of these sequences, and the logits [rows, vocabulary] that follow what each has written.

        A sequence starts when it is first given, and is dropped when it is no longer given.
        """

    def force(self, answers: Mapping[int, Sequence[int]]) -> Iterable[StepLogits]:
        """For these jobs' given tokens, the logits before each token and after the last."""


@dataclass(eq=False)
class TokenSequence:
    """One continuation being written."""

    request: Request
    job_id: int
    rules: Rules
    detokenizer: Detokenizer
    budget: int
    #: `None` decodes greedily.
    rng: random.Random | None
    is_draft: bool
    starts_thinking: bool = False
    enough: Callable[[str], bool] | None = None
    #: The start of the draft, for a sequence that goes on from there.
    prefix: Sequence[int] = ()
    #: With this, reasoning does not count towards `budget`.
    thinking: ThinkingBudget | None = None
    thought: Thought | None = field(init=False)
    #: It needs no further step.
    ended: bool = False
    finish_reason: FinishReason | None = None
    logit: list[float] = field(default_factory=list)
    lse: list[float] = field(default_factory=list)
    entropy: list[float] = field(default_factory=list)
    #: How many of a draft's tokens its request has been given.
    reported: int = 0
    _reported_characters: int = 0

    def __post_init__(self) -> None:
        self.thought = Thought(self.thinking, self.starts_thinking) if self.thinking else None

    @property
    def ids(self) -> list[int]:
        """All that follows the prompt. It is not to be changed."""
        return [*self.prefix, *self.detokenizer.ids] if self.prefix else self.detokenizer.ids

    def trace(self, start: int = 0, end: int | None = None) -> Trace:
        """The trace of these tokens."""
        part = slice(start, end)
        lse = self.lse[start : None if end is None else end + 1]
        written = self.detokenizer
        return Trace.from_logits(written.ids[part], self.logit[part], lse, self.entropy[part], written.tokens[part])

    def history(self) -> Tensor:
        """The ids that processors and stopping criteria see."""
        return torch.cat([self.rules.head, self.rules.head.new_tensor([self.ids])], dim=1)

    def constrain(self, logits: Tensor) -> Tensor:
        """The scores that the processors make of these logits [1, vocabulary]."""
        history, processors = self.history().to(logits.device), self.rules.processors
        if not self.detokenizer.ids:
            # A grammar follows a sequence by being called at every token, so it has to be shown the prefix.
            for end in range(-len(self.prefix), 0):
                processors(history[:, :end], logits.clone())
        scores: Tensor = processors(history, logits)
        return scores

    def append(self, token: int, logit: float, lse: float, entropy: float) -> None:
        """Add one step's token and energies."""
        require_finite(lse)
        self.lse.append(lse)
        # A draft that was cut takes one step more, which gives its last token a spilled energy.
        needs_step = False
        if self.finish_reason is None:
            self.logit.append(logit)
            self.entropy.append(entropy)
            self.finish_reason = self._write(token)
            needs_step = self.finish_reason is None or (self.is_draft and token not in self.rules.eos)
        if self.is_draft and (self.request.on_token or self.request.monitor):
            self._report(done=not needs_step)
        self.ended = not needs_step or self.request.cancelled.is_set()

    def with_limits(self, detokenizer: Detokenizer, budget: int, enough: Callable[[str], bool] | None) -> Self:
        """This sequence as it would stand if it had been written under these limits, into an empty `detokenizer`."""
        limited = replace(self, detokenizer=detokenizer, budget=budget, enough=enough, ended=False, finish_reason=None)
        limited.logit, limited.lse, limited.entropy = [], [], []
        for step in zip(self.detokenizer.ids, self.logit, self.lse, self.entropy, strict=True):
            limited.append(*step)
            if limited.ended:
                break
        return limited

    def _write(self, token: int) -> FinishReason | None:
        written, rules, thought = self.detokenizer, self.rules, self.thought
        written.push(token, silent=token in rules.eos)
        if token in rules.eos:
            return FinishReason.STOP
        if thought:
            thought.follow(written)
        replying = not (thought and thought.active)
        if replying and (cut_at_stop(written, rules.stop) or (self.enough and self.enough(written.text))):
            return FinishReason.STOP
        if rules.criteria and rules.criteria(self.history(), None):
            return FinishReason.STOP
        if thought.is_over(written, self.budget) if thought else len(written.ids) >= self.budget:
            written.flush()
            return FinishReason.LENGTH
        return None

    def _report(self, done: bool) -> None:
        """Report the tokens whose energies are final, and which cannot turn out to begin a stop string."""
        tokens, text = self.detokenizer.tokens, self.detokenizer.text
        partial = (n for stop in self.rules.stop for n in range(1, len(stop)) if text.endswith(stop[:n]))
        safe = len(text) - (0 if done else max(partial, default=0))
        while self.reported < len(tokens) - (not done):
            if self._reported_characters + len(tokens[self.reported]) > safe:
                return
            trace = self.trace(self.reported, self.reported + 1)
            token = Generation(trace.tokens[0], trace, starts_thinking=self.starts_thinking)
            self.request.report(self.reported, token)
            self._reported_characters += len(tokens[self.reported])
            self.reported += 1


def cut_at_stop(written: Detokenizer, stop: Sequence[str]) -> bool:
    """If the last token completed a stop string, drop the text from that string on."""
    start = len(written.text) - len(written.tokens[-1])
    found = [at for text in stop if (at := written.text.find(text, max(0, start - len(text) + 1))) >= 0]
    if found:
        written.truncate(min(found))
    return bool(found)


def decode_step(decoder: Decoder, running: Sequence[TokenSequence]) -> None:
    """Give one more token to at least one of these sequences."""
    seqs, logits = decoder.step(running)
    logits = logits.float()
    tokens = _choose(logits, seqs)[:, None]
    # The step's one transfer from the device. Token ids are exact in float32 up to 16 million.
    outcomes = torch.cat([tokens.float(), logits.gather(1, tokens.clamp(min=0)), summarise(logits)], dim=1).tolist()
    for seq, (token, logit, lse, entropy) in zip(seqs, outcomes, strict=True):
        if token < 0:
            require_finite(lse)
            raise BackendError("The output constraints left no token to choose. Loosen them.")
        seq.append(int(token), logit, lse, entropy)


def _choose(logits: Tensor, seqs: Sequence[TokenSequence]) -> Tensor:
    """Each sequence's next token, or -1 where it has no finite score."""
    scores = logits
    if constrained := [i for i, seq in enumerate(seqs) if seq.rules.processors and seq.finish_reason is None]:
        scores = logits.clone()
        for i in constrained:
            scores[i] = seqs[i].constrain(scores[i : i + 1])[0]
    best, tokens = scores.max(-1)
    if sampled := [(i, seq.rng) for i, seq in enumerate(seqs) if seq.rng]:
        index = [i for i, _ in sampled]
        # Inverting the distribution at a sequence's own uniform draw keeps sequences independent of their batch.
        cumulative = scores[index].softmax(-1).cumsum(-1)
        draws = cumulative.new_tensor([[1 - rng.random()] for _, rng in sampled]) * cumulative[:, -1:]
        tokens[index] = torch.searchsorted(cumulative, draws)[:, 0]
    tokens = tokens.where(best.isfinite(), -1)
    for i, seq in enumerate(seqs):
        if seq.thought and seq.thought.forced:
            tokens[i] = seq.thought.forced[0]
    return tokens
