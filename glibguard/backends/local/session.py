"""A batch of requests on a local model.

Each prompt is read once, for its draft and all its samples. A request's draft or wave is handed over as soon as its
own sequences end, and on a tree its next samples join the passes of whatever else is being written. So do those that
its monitor asks for while its draft goes on.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch

from glibguard.backends.local.energies import yes_trace
from glibguard.backends.local.jobs import Job
from glibguard.backends.local.sampler import Decoder, TokenSequence, advance
from glibguard.backends.local.tree import TreeDecoder, free_rows
from glibguard.engine.backend import OnWritten, Written
from glibguard.engine.request import Request
from glibguard.engine.sampling import Branches, Poll, Sampling
from glibguard.errors import GlibGuardError, RequestCancelledError
from glibguard.generation import Generation

_SEQUENCES_PER_PASS = 80
_FORCED_TOKENS_PER_PASS = 512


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


@dataclass(frozen=True)
class LocalSession:
    """A `Session`. `read` gives the decoder for a group of jobs, and only one group is held at a time."""

    jobs: Sequence[Job | GlibGuardError]
    device: torch.device
    read: Callable[[Mapping[int, Job]], Decoder]
    #: Makes a job of a further request. A `generate` call can take none.
    prepare: Callable[[Request], Job | GlibGuardError] | None = None

    @torch.no_grad()
    def run(self, on_written: OnWritten) -> None:
        left: dict[int, Job] = {}
        wanted: dict[int, Sampling] = {}
        for i, job in enumerate(self.jobs):
            if isinstance(job, GlibGuardError):
                on_written(i, job)
            elif job.draft is None:
                left[i] = job
            elif sampling := on_written(i, job.draft):
                left[i], wanted[i] = job, sampling
        # A CPU is the sooner to feel the masking of other sequences' tokens in a shared cache.
        prompt_tokens = 2048 if self.device.type == "cpu" else 8192
        for group in pack({i: len(job.prompt) for i, job in left.items()}, prompt_tokens):
            if kept := _still_wanted(group, left, on_written):
                jobs = {i: left[i] for i in kept}
                _Group(self.read(jobs), jobs, on_written).run(wanted, free_rows(self.device))


def _still_wanted(places: Sequence[int], jobs: Mapping[int, Job], on_written: OnWritten) -> list[int]:
    """The jobs that are worth a long pass. Those that were cancelled are settled."""
    kept = []
    for i in places:
        if jobs[i].request.cancelled.is_set():
            on_written(i, RequestCancelledError("The request was cancelled before it had a verdict."))
        else:
            kept.append(i)
    return kept


class _Group:
    """Jobs whose prompts one decoder holds."""

    def __init__(self, decoder: Decoder, jobs: Mapping[int, Job], on_written: OnWritten) -> None:
        self._decoder, self._jobs, self._on_written = decoder, jobs, on_written
        self._prompt_indices = {i: prompt_index for prompt_index, i in enumerate(jobs)}
        #: The drafts that have not been handed over.
        self._writing: dict[int, TokenSequence] = {}
        #: The samples that each job waits for, and the first samples, which start early, in their drafts' passes.
        self._awaited: dict[int, list[TokenSequence]] = {}
        self._early_samples: dict[int, list[TokenSequence]] = {}
        self._queued: dict[int, list[TokenSequence]] = {}
        self._drafts = {i: job.draft for i, job in jobs.items() if job.draft is not None}

    def run(self, wanted: Mapping[int, Sampling], free_places: int) -> None:
        """`wanted` is for the jobs that have their drafts."""
        for i in self._drafts:
            self._start(i, wanted[i])
        self._score([i for i, job in self._jobs.items() if job.request.answer is not None])
        for i, job in self._jobs.items():
            if job.draft is None and job.request.answer is None:
                self._writing[i] = job.draft_sequence(self._prompt_indices[i])
        if isinstance(self._decoder, TreeDecoder):
            self._start_early(free_places - len(self._writing))
        while self._writing or self._awaited or self._queued:
            if seqs := self._going():
                advance(self._decoder, seqs)
            for i in [i for i, seqs in self._awaited.items() if all(seq.ended for seq in seqs)]:
                self._hand_over(i, [self._jobs[i].written(seq) for seq in self._awaited.pop(i)])
            for i in [i for i in self._writing if i not in self._awaited and i not in self._queued]:
                self._attend(i)

    def _attend(self, i: int) -> None:
        """Hand over a draft that has ended or is no longer needed, or else start on what its monitor wants."""
        job, seq = self._jobs[i], self._writing[i]
        monitor = job.request.monitor
        if seq.ended or (monitor and monitor.stopped):
            self._hand_over(i, job.written(self._writing.pop(i)))
        elif monitor and monitor.wanted and isinstance(self._decoder, TreeDecoder):
            self._drafts[i] = job.written(seq)
            self._start(i, monitor.wanted)

    def _score(self, given: Sequence[int]) -> None:
        for packed in pack({i: len(self._jobs[i].answer) for i in given}, _FORCED_TOKENS_PER_PASS):
            if not (part := _still_wanted(packed, self._jobs, self._on_written)):
                continue
            forced = self._decoder.force([self._prompt_indices[i] for i in part], [self._jobs[i].answer for i in part])
            for i, logits in zip(part, forced, strict=True):
                self._hand_over(i, self._jobs[i].scored(logits))

    def _start_early(self, room: int) -> None:
        """Start the waves that the drafts may need, if there are few enough sequences to share the drafts' passes."""
        if len(self._writing) > room:
            return
        waves = {i: wave for i in self._writing if (wave := self._jobs[i].likely_wave())}
        if sum(wave.count for wave in waves.values()) <= room:
            self._early_samples = {
                i: self._jobs[i].wave_sequences(self._prompt_indices[i], wave) for i, wave in waves.items()
            }

    def _hand_over(self, i: int, written: Written) -> None:
        if isinstance(written, Generation):
            self._drafts[i] = written
        self._start(i, self._next(i, written))

    def _next(self, i: int, written: Written) -> Sampling | None:
        """What is wanted after this. While a draft is being written, it is its monitor that asks."""
        monitor = self._jobs[i].request.monitor
        if i not in self._writing or monitor is None or not isinstance(written, Sequence):
            return self._on_written(i, written)
        monitor.give(written)
        return monitor.wanted

    def _start(self, i: int, sampling: Sampling | None) -> None:
        """Answer polls at once, and line up the sequences for anything else."""
        while isinstance(sampling, Poll):
            sampling = self._next(i, self._poll(i, sampling))
        if sampling is None and i in self._writing:
            return
        job, prompt_index, early = self._jobs[i], self._prompt_indices[i], self._early_samples.pop(i, ())
        if sampling is None:
            self._decoder.release(prompt_index)
        elif isinstance(sampling, Branches):
            self._queued[i] = job.branch_sequences(prompt_index, sampling, self._drafts[i])
        elif early:
            self._awaited[i] = job.wave_sequences(prompt_index, sampling, early)
        else:
            self._queued[i] = job.wave_sequences(prompt_index, sampling)

    def _poll(self, i: int, poll: Poll) -> list[Generation]:
        job = self._jobs[i]
        if job.codec.yes_and_no is None:
            return []
        turns = job.poll_turns(poll)
        return [
            Generation("Yes", yes_trace(logits, *job.codec.yes_and_no), prompt_tokens=len(job.prompt))
            for part in pack({n: len(ids) for n, ids in enumerate(turns)}, _FORCED_TOKENS_PER_PASS)
            if not job.request.cancelled.is_set()
            for logits in self._decoder.last_logits(self._prompt_indices[i], [turns[n] for n in part])
        ]

    def _going(self) -> list[TokenSequence]:
        """The sequences that need a step, with as many of the queued waves as there is room for."""
        begun = (self._writing.values(), *self._awaited.values(), *self._early_samples.values())
        seqs = [seq for seqs in begun for seq in seqs if not seq.ended]
        for i, queued in list(self._queued.items()):
            if seqs and len(seqs) + len(queued) > _SEQUENCES_PER_PASS:
                break
            self._awaited[i] = self._queued.pop(i)
            seqs += queued
        return seqs
