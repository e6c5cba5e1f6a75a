"""A batch of requests on a local model.

Each prompt is read once, for its draft and all its samples. A request's draft or wave is handed over as soon as its
own rows end, and on a tree its next samples join the passes of whatever else is being written.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch

from glibguard.backends.local.energies import yes_trace
from glibguard.backends.local.jobs import Job
from glibguard.backends.local.sampler import Decoder, Row, advance
from glibguard.backends.local.tree import TreeDecoder, free_rows
from glibguard.engine.backend import Follow, Written
from glibguard.engine.sampling import Branches, Poll, Sampling
from glibguard.errors import GlibGuardError, RequestCancelledError
from glibguard.generation import Generation

_ROWS_PER_PASS = 80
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
    read: Callable[[Sequence[int]], Decoder]

    @torch.no_grad()
    def run(self, follow: Follow) -> None:
        left: dict[int, Job] = {}
        wanted: dict[int, Sampling] = {}
        for i, job in enumerate(self.jobs):
            if isinstance(job, GlibGuardError):
                follow(i, job)
            elif job.draft is None:
                left[i] = job
            elif sampling := follow(i, job.draft):
                left[i], wanted[i] = job, sampling
        # A CPU is the sooner to feel the masking of other rows' tokens in a shared cache.
        prompt_tokens = 2048 if self.device.type == "cpu" else 8192
        for group in pack({i: len(job.prompt) for i, job in left.items()}, prompt_tokens):
            if kept := _still_wanted(group, left, follow):
                _Group(self.read(kept), {i: left[i] for i in kept}, follow).run(wanted, free_rows(self.device))


def _still_wanted(places: Sequence[int], jobs: Mapping[int, Job], follow: Follow) -> list[int]:
    """The jobs that are worth a long pass. Those that were cancelled are settled."""
    kept = []
    for i in places:
        if jobs[i].request.cancelled.is_set():
            follow(i, RequestCancelledError("The request was cancelled before it had a verdict."))
        else:
            kept.append(i)
    return kept


class _Group:
    """Jobs whose prompts one decoder holds."""

    def __init__(self, decoder: Decoder, jobs: Mapping[int, Job], follow: Follow) -> None:
        self._decoder, self._jobs, self._follow = decoder, jobs, follow
        self._owners = {i: owner for owner, i in enumerate(jobs)}
        #: The rows that each job waits for, and the first samples, which ride in their drafts' passes.
        self._awaited: dict[int, list[Row]] = {}
        self._riders: dict[int, list[Row]] = {}
        self._queued: deque[tuple[int, list[Row]]] = deque()
        self._drafts = {i: job.draft for i, job in jobs.items() if job.draft is not None}

    def run(self, wanted: Mapping[int, Sampling], room_for_riders: int) -> None:
        """`wanted` is for the jobs that have their drafts."""
        for i in self._drafts:
            self._start(i, wanted[i])
        self._score([i for i, job in self._jobs.items() if job.request.answer is not None])
        for i, job in self._jobs.items():
            if job.draft is None and job.request.answer is None:
                self._awaited[i] = [job.draft_row(self._owners[i])]
        if isinstance(self._decoder, TreeDecoder):
            self._foresee(room_for_riders - len(self._awaited))
        while self._awaited or self._queued:
            if rows := self._going():
                advance(self._decoder, rows)
            for i in [i for i, rows in self._awaited.items() if all(row.ended for row in rows)]:
                ended = self._awaited.pop(i)
                written = [self._jobs[i].written(row) for row in ended]
                self._hand_over(i, written[0] if any(row.is_draft for row in ended) else written)

    def _score(self, given: Sequence[int]) -> None:
        for packed in pack({i: len(self._jobs[i].answer) for i in given}, _FORCED_TOKENS_PER_PASS):
            if not (part := _still_wanted(packed, self._jobs, self._follow)):
                continue
            forced = self._decoder.force([self._owners[i] for i in part], [self._jobs[i].answer for i in part])
            for i, logits in zip(part, forced, strict=True):
                self._hand_over(i, self._jobs[i].scored(logits))

    def _foresee(self, room: int) -> None:
        """Start the waves that the drafts may need, if there are few enough rows to share the drafts' passes."""
        if len(self._awaited) > room:
            return
        waves = {i: wave for i in self._awaited if (wave := self._jobs[i].likely_wave())}
        if sum(wave.count for wave in waves.values()) <= room:
            self._riders = {i: self._jobs[i].sample_rows(self._owners[i], wave) for i, wave in waves.items()}

    def _hand_over(self, i: int, written: Written) -> None:
        if isinstance(written, Generation):
            self._drafts[i] = written
        self._start(i, self._follow(i, written))

    def _start(self, i: int, sampling: Sampling | None) -> None:
        """Answer polls at once, and line up the rows for anything else."""
        while isinstance(sampling, Poll):
            sampling = self._follow(i, self._poll(i, sampling))
        job, owner, riders = self._jobs[i], self._owners[i], self._riders.pop(i, ())
        if sampling is None:
            self._decoder.release(owner)
        elif isinstance(sampling, Branches):
            self._queued.append((i, job.branch_rows(owner, sampling, self._drafts[i])))
        elif riders:
            self._awaited[i] = job.sample_rows(owner, sampling, riders)
        else:
            self._queued.append((i, job.sample_rows(owner, sampling)))

    def _poll(self, i: int, poll: Poll) -> list[Generation]:
        job = self._jobs[i]
        if job.codec.yes_and_no is None:
            return []
        turns = job.poll_turns(poll)
        return [
            Generation("Yes", yes_trace(logits, *job.codec.yes_and_no), prompt_tokens=len(job.prompt))
            for part in pack({n: len(ids) for n, ids in enumerate(turns)}, _FORCED_TOKENS_PER_PASS)
            if not job.request.cancelled.is_set()
            for logits in self._decoder.last_logits(self._owners[i], [turns[n] for n in part])
        ]

    def _going(self) -> list[Row]:
        """The rows that need a step, with as many of the queued waves as there is room for."""
        rows = [row for rows in (*self._awaited.values(), *self._riders.values()) for row in rows if not row.ended]
        while self._queued and (not rows or len(rows) + len(self._queued[0][1]) <= _ROWS_PER_PASS):
            i, queued = self._queued.popleft()
            self._awaited[i] = queued
            rows += queued
        return rows
