"""Requests on a local model: which of them it holds, and whose turn it is.

On a tree, all requests share each pass. Other decoders cannot take in a request, so their groups take turns.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count

import torch

from glibguard.backends.base import Arrivals, OnWritten, cancellation
from glibguard.backends.local.group import Group, pack
from glibguard.backends.local.jobs import Job
from glibguard.backends.local.sampler import Decoder
from glibguard.backends.local.tree import TreeDecoder, free_rows
from glibguard.backends.local.worker import INLINE_DEVICES, monitored_on
from glibguard.errors import GlibGuardError
from glibguard.turn.request import Request
from glibguard.turn.sampling import Sampling


@dataclass(frozen=True)
class Limits:
    """Sizes in prompt tokens. One prompt may exceed `batch` and `held` by itself."""

    #: The most in one pass.
    batch: int
    #: The most in one pass while requests can arrive. A prompt that needs more than one such pass is long.
    chunk: int
    #: How fast a long prompt is read beside running replies, for each of their steps.
    per_step: int
    #: The most that long prompts hold in the cache. The number of requests bounds the short ones.
    held: int = 8192


_CPU, _GPU = Limits(batch=2048, chunk=256, per_step=16), Limits(batch=8192, chunk=2048, per_step=512)
# One for a long reply and one for the rest. With more, each would batch fewer requests.
_GROUPS_TAKING_TURNS = 2
# How long to wait for a check before looking for new requests again.
_IDLE_SECONDS = 0.005


@dataclass(frozen=True)
class LocalSession:
    """A `Session`. `read` gives the decoder for a group of jobs."""

    jobs: Sequence[Job | GlibGuardError]
    device: torch.device
    read: Callable[[Mapping[int, Job]], Decoder]
    #: Makes a job of a further request. A `generate` call can take none.
    prepare: Callable[[Request], Job | GlibGuardError] | None = None

    @torch.no_grad()
    def run(self, on_written: OnWritten, arrivals: Arrivals | None = None) -> None:
        inline = arrivals is None or self.device.type in INLINE_DEVICES
        # Leaving this waits for the worker, so that no check is still running when a failed batch is tried again.
        with nullcontext() if inline else ThreadPoolExecutor(1, thread_name_prefix="glibguard-check") as worker:
            scheduler, places = _Scheduler(self, on_written, arrivals is not None, worker), count()
            for job in self.jobs:
                scheduler.enqueue(next(places), job)
            while scheduler.is_busy:
                scheduler.take_turn()
                if arrivals and self.prepare:
                    for request in arrivals():
                        scheduler.enqueue(next(places), self.prepare(request))


class _Scheduler:
    """If `is_open`, requests can arrive, so no pass may take long. Otherwise only the total time counts."""

    def __init__(self, session: LocalSession, on_written: OnWritten, is_open: bool, worker: Executor | None) -> None:
        self._worker = worker
        self._session, self._on_written, self._is_open = session, on_written, is_open
        self._limits = _CPU if session.device.type == "cpu" else _GPU
        #: The jobs that hold no cache yet, with what they want if they have their drafts.
        self._waiting: dict[int, tuple[Job, Sampling | None]] = {}
        self._groups: list[Group] = []
        #: The tokens that long prompts have earned since the last chunk.
        self._earned = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._waiting or self._groups)

    def enqueue(self, i: int, job: Job | GlibGuardError) -> None:
        if isinstance(job, GlibGuardError):
            self._on_written(i, job)
        elif job.draft is None:
            self._waiting[i] = monitored_on(self._worker, job) if self._worker else job, None
        elif wanted := self._on_written(i, job.draft):
            self._waiting[i] = job, wanted

    def take_turn(self) -> None:
        """Let in what fits, and give each group its share of reading and one step."""
        while jobs := self._next_batch():
            self._admit(jobs)
        for group in self._groups:
            if group.unread:
                self._read_prompts(group)
                group.begin()
            group.step()
        self._groups = [group for group in self._groups if group.jobs]
        if not any(group.is_writing or group.unread for group in self._groups):
            wait([check for group in self._groups for check in group.checking.values()], _IDLE_SECONDS, FIRST_COMPLETED)

    def _next_batch(self) -> dict[int, Job]:
        """Waiting jobs that there is room for. Short prompts may pass long ones, whose room they do not take."""
        for i in [i for i, (job, _) in self._waiting.items() if job.request.cancelled.is_set()]:
            del self._waiting[i]
            self._on_written(i, cancellation())
        apart = sum(group.tree is None for group in self._groups)
        if not self._waiting or apart >= (_GROUPS_TAKING_TURNS if self._is_open else 1):
            return {}
        limits, sizes, full = self._limits, {}, False
        held = sum(n for group in self._groups for job in group.jobs.values() if (n := len(job.prompt)) > limits.chunk)
        for i, (job, _) in self._waiting.items():
            size = len(job.prompt)
            if size > limits.chunk:
                if full := full or (held > 0 and held + size > limits.held):
                    continue
                held += size
            sizes[i] = size
        return {i: self._waiting[i][0] for i in next(pack(sizes, limits.batch), [])}

    def _admit(self, jobs: Mapping[int, Job]) -> None:
        decoder, wanted = self._session.read(jobs), {i: self._waiting.pop(i)[1] for i in jobs}
        for group in self._groups:
            if group.tree and isinstance(decoder, TreeDecoder):
                group.add(jobs, group.tree.join(decoder), wanted)
                return
        self._groups.append(Group(decoder, self._on_written, free_rows(self._session.device), self._worker))
        self._groups[-1].add(jobs, range(len(jobs)), wanted)

    def _read_prompts(self, group: Group) -> None:
        limits = self._limits
        if not self._is_open:
            while left := group.tokens_to_read():
                group.read(next(pack(left, limits.batch)))
            return
        left = group.tokens_to_read()
        short = {i: tokens for i, tokens in left.items() if len(group.jobs[i].prompt) <= limits.chunk}
        long = [i for i in left if i not in short]
        self._earned += limits.per_step * len(long)
        if short:
            group.read(next(pack(short, limits.chunk)))
        if long and (self._earned >= limits.chunk or not (short or any(each.is_writing for each in self._groups))):
            self._earned = 0
            group.read(long[:1], limits.chunk)
            # To the back of the line.
            group.unread[long[0]] = group.unread.pop(long[0])
