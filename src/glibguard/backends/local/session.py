"""A batch of requests on a local model. Each prompt is read once, for its draft and all its samples."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

import torch

from glibguard.backends import Wave
from glibguard.backends.local.energies import forced_trace
from glibguard.backends.local.rules import Rules
from glibguard.backends.local.sampler import Decoder, Row, decode
from glibguard.backends.local.tokens import Codec, Transcript
from glibguard.backends.local.tree import TreeDecoder, free_rows
from glibguard.backends.seeds import draft_seed, sample_seed
from glibguard.errors import GlibGuardError
from glibguard.generation import FinishReason, Generation
from glibguard.request import Request
from glibguard.trace import Trace

_ROWS_PER_PASS = 80
_FORCED_TOKENS_PER_PASS = 512
_RESPACING = 32
# A user's own code may keep state that cannot be copied, which samples would then change under the draft.
_USER_CODE = ("logits_processor", "stopping_criteria", "prefix_allowed_tokens_fn")


@dataclass(frozen=True)
class Job:
    """A request in the model's terms."""

    request: Request
    prompt: Sequence[int]
    #: How many tokens the context window has left.
    room: int
    starts_thinking: bool
    #: Builds the rules, for a draft if given `True` and otherwise for samples.
    read_rules: Callable[[bool], Rules]
    #: The ids of `request.answer`.
    answer: Sequence[int] = ()

    @cached_property
    def sample_rules(self) -> Rules:
        """Read once, and only for a request that needs them."""
        return self.read_rules(False)

    def budget(self, wave: Wave) -> int:
        """The most tokens that a sample of this wave may have."""
        return min(wave.max_new_tokens, self.room)

    def generation(self, trace: Trace, finish_reason: FinishReason | None) -> Generation:
        """What was written for this job."""
        reason = finish_reason or FinishReason.LENGTH
        return Generation("".join(trace.tokens), trace, reason, len(self.prompt), self.starts_thinking)


def pack(sizes: Mapping[int, int], limit: int) -> Iterator[list[int]]:
    """Group keys in order, so that each group's sizes stay within `limit` unless one alone exceeds it."""
    group: list[int] = []
    total = 0
    for key, size in sizes.items():
        if group and total + size > limit:
            yield group
            group, total = [], 0
        group.append(key)
        total += size
    if group:
        yield group


class LocalSession:
    """A `Session`. `read` gives the decoder for a group of jobs, and is called when that group first needs one."""

    def __init__(
        self,
        model: Any,
        codec: Codec,
        jobs: Sequence[Job | GlibGuardError],
        read: Callable[[Sequence[int]], Decoder],
    ) -> None:
        self._codec, self._read = codec, read
        self._shared = (model, codec.tokenizer)
        self._outcomes = jobs
        self._jobs = {i: job for i, job in enumerate(jobs) if isinstance(job, Job)}
        self._decoders: dict[int, tuple[Decoder, int]] = {}
        #: The first samples of each job, as far as they got in its draft's passes.
        self._riders: dict[int, list[Row]] = {}
        self._free_rows = free_rows(model.device)
        # A CPU is the sooner to feel the masking of other rows' tokens in a shared cache.
        self._prompt_tokens_per_cache = 2048 if model.device.type == "cpu" else 8192

    @torch.no_grad()
    def draft(self) -> Sequence[Generation | GlibGuardError]:
        results = {i: job for i, job in enumerate(self._outcomes) if isinstance(job, GlibGuardError)}
        written: dict[int, Generation] = {}
        for decoder, owners in self._groups(list(self._jobs)):
            given = {i: len(self._jobs[i].answer) for i in owners if self._jobs[i].request.answer is not None}
            for group in pack(given, _FORCED_TOKENS_PER_PASS):
                answers = [self._jobs[i].answer for i in group]
                for i, ids, logits in zip(
                    group, answers, decoder.force([owners[i] for i in group], answers), strict=True
                ):
                    trace = replace(forced_trace(logits, ids), tokens=self._tokens_of(self._jobs[i]))
                    written[i] = self._jobs[i].generation(trace, FinishReason.STOP)
            if rows := {i: self._draft_row(self._jobs[i], owner) for i, owner in owners.items() if i not in given}:
                riders = self._foresee({i: owners[i] for i in rows}) if isinstance(decoder, TreeDecoder) else {}
                decode(decoder, [*rows.values(), *chain.from_iterable(riders.values())])
                self._riders |= riders
                written |= {i: self._jobs[i].generation(row.trace(), row.finish_reason) for i, row in rows.items()}
        return [written[i] if i in written else results[i] for i in range(len(self._outcomes))]

    @torch.no_grad()
    def sample(self, waves: Mapping[int, Wave]) -> Mapping[int, Sequence[Generation] | GlibGuardError]:
        riders, self._riders = self._riders, {}
        rows = {
            i: [row.within(Transcript(self._codec), self._jobs[i].budget(wave), wave.enough) for row in ahead]
            for i, wave in waves.items()
            if (ahead := riders.get(i)) and (wave.start, wave.count) == (0, len(ahead))
        }
        for decoder, owners in self._groups(list(waves)):
            if left := [row for i in owners for row in rows.get(i, ()) if row.finish_reason is None]:
                assert isinstance(decoder, TreeDecoder)
                decoder.resume([row.owner for row in left], [row.transcript.ids[:-1] for row in left])
                decode(decoder, left)
            for group in pack({i: waves[i].count for i in owners if i not in rows}, _ROWS_PER_PASS):
                rows |= {i: self._sample_rows(self._jobs[i], owners[i], waves[i]) for i in group}
                decode(decoder, [row for i in group for row in rows[i]])
        return {i: [self._jobs[i].generation(row.trace(), row.finish_reason) for row in rows[i]] for i in waves}

    def _foresee(self, owners: Mapping[int, int]) -> dict[int, list[Row]]:
        """Rows for the waves that these drafts may need, if there are few enough to share the drafts' steps."""
        if 2 * len(owners) > self._free_rows:
            return {}
        waves = {}
        for i in owners:
            request = self._jobs[i].request
            if request.foresee and not any(name in request.decoding.extra for name in _USER_CODE):
                waves[i] = request.foresee(self._jobs[i].starts_thinking)
        if len(owners) + sum(wave.count for wave in waves.values() if wave) > self._free_rows:
            return {}
        return {i: self._sample_rows(self._jobs[i], owners[i], wave, rides=True) for i, wave in waves.items() if wave}

    def _groups(self, wanted: Sequence[int]) -> Iterator[tuple[Decoder, dict[int, int]]]:
        """The decoders that hold these jobs, each with its jobs' places in it."""
        unread = {i: len(self._jobs[i].prompt) for i in wanted if i not in self._decoders}
        for group in pack(unread, self._prompt_tokens_per_cache):
            decoder = self._read(group)
            self._decoders |= {i: (decoder, owner) for owner, i in enumerate(group)}
        groups: dict[Decoder, dict[int, int]] = {}
        for i in wanted:
            decoder, owner = self._decoders[i]
            groups.setdefault(decoder, {})[i] = owner
        yield from groups.items()

    def _tokens_of(self, job: Job) -> tuple[str, ...]:
        """Each token's share of the answer as it was given, which a tokenizer may have respaced or normalised."""
        transcript, text, ends = Transcript(self._codec, job.answer), job.request.answer or "", [0]
        transcript.flush()
        for token in transcript.tokens[:-1]:
            exact = text.startswith(token, ends[-1])
            found = text.find(token.strip(), ends[-1], ends[-1] + len(token) + _RESPACING)
            ends.append(ends[-1] + len(token) if exact else found + len(token.strip()) if found >= 0 else ends[-1])
        return tuple(text[start:end] for start, end in pairwise([*ends, len(text)]))

    def _draft_row(self, job: Job, owner: int) -> Row:
        decoding = job.request.decoding
        sampled = decoding.temperature > 0
        rules = (job.read_rules(True) if sampled else job.sample_rules).fork(self._shared)
        rng = random.Random(draft_seed(job.request)) if sampled else None
        budget = min(decoding.max_new_tokens, job.room)
        written = Transcript(self._codec)
        return Row(job.request, owner, rules, written, budget, rng, is_draft=True, starts_thinking=job.starts_thinking)

    def _sample_rows(self, job: Job, owner: int, wave: Wave, rides: bool = False) -> list[Row]:
        return [
            Row(
                job.request,
                owner,
                job.sample_rules.fork(self._shared),
                Transcript(self._codec),
                job.budget(wave),
                random.Random(sample_seed(job.request, number)),
                is_draft=False,
                enough=wave.enough,
                rides=rides,
            )
            for number in range(wave.start, wave.start + wave.count)
        ]
