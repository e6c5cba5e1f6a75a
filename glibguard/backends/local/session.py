"""Scheduling requests on a local model: which of them hold a cache, and whose turn it is.

On a tree, all requests share each pass. Other decoders cannot take in a request, so their groups take turns.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import torch

from glibguard.backends.base import Arrivals, OnWritten, cancellation
from glibguard.backends.local.group import Group, pack
from glibguard.backends.local.jobs import Job
from glibguard.backends.local.model_call import input_device, longrope_limit
from glibguard.backends.local.sampler import Decoder
from glibguard.backends.local.tree_decoder import TreeDecoder
from glibguard.backends.local.worker import INLINE_DEVICES, monitored_on
from glibguard.errors import GlibGuardError
from glibguard.models.hardware import release_threads
from glibguard.turn.request import Request


@dataclass(frozen=True)
class PrefillLimits:
    """Sizes in prompt tokens. One prompt may exceed `batch` and `held` by itself."""

    #: The most in one pass.
    batch: int
    #: The most in one pass while requests can arrive. A prompt that needs more than one such pass is long.
    chunk: int
    #: How many tokens of a long prompt are prefilled for each step of the running replies.
    per_step: int
    #: The most that long prompts hold in the cache. The number of requests bounds the short ones.
    held: int = 8192


_CPU = PrefillLimits(batch=2048, chunk=256, per_step=16)
_GPU = PrefillLimits(batch=8192, chunk=2048, per_step=512)
# One for a long reply and one for the rest. With more, each would batch fewer requests.
_GROUPS_TAKING_TURNS = 2
# How long to wait for a check before looking for new requests again.
_IDLE_SECONDS = 0.005


@dataclass(frozen=True)
class LocalSession:
    """A `Session`. A job's id is its request's place in the session."""

    model: Any
    jobs: Sequence[Job | GlibGuardError]
    new_decoder: Callable[[Mapping[int, Job]], Decoder]
    #: Makes a job of a request that arrives later. A `generate` call can take none.
    prepare: Callable[[Request], Job | GlibGuardError] | None = None

    @torch.no_grad()
    def run(self, on_written: OnWritten, arrivals: Arrivals | None = None) -> None:
        inline = arrivals is None or input_device(self.model).type in INLINE_DEVICES
        # Leaving this waits for the worker, so that no check is still running when a failed batch is tried again.
        with nullcontext() if inline else ThreadPoolExecutor(1, thread_name_prefix="glibguard-check") as worker:
            scheduler, ids = _Scheduler(self, on_written, arrivals is not None, worker), count()
            for job in self.jobs:
                scheduler.enqueue(next(ids), job)
            while scheduler.waiting or scheduler.groups:
                scheduler.step()
                if arrivals and self.prepare:
                    for request in arrivals():
                        scheduler.enqueue(next(ids), self.prepare(request))
        release_threads()


class _Scheduler:
    """If `is_open`, requests can arrive, so no pass may take long. Otherwise only the total time counts."""

    def __init__(self, session: LocalSession, on_written: OnWritten, is_open: bool, worker: Executor | None) -> None:
        self._session, self._on_written, self._is_open, self._worker = session, on_written, is_open, worker
        self._limits = _CPU if input_device(session.model).type == "cpu" else _GPU
        self._longrope_limit = longrope_limit(session.model)
        #: The jobs that hold no cache yet.
        self.waiting: dict[int, Job] = {}
        self.groups: list[Group] = []
        #: How many tokens of long prompts are due to be prefilled. A chunk runs once there are enough.
        self._due = 0

    def enqueue(self, job_id: int, job: Job | GlibGuardError) -> None:
        if isinstance(job, GlibGuardError):
            self._on_written(job_id, job)
        elif job.draft is None:
            self.waiting[job_id] = monitored_on(self._worker, job) if self._worker else job
        elif wanted := self._on_written(job_id, job.draft):
            self.waiting[job_id] = replace(job, wanted=wanted)

    def step(self) -> None:
        """Admit what fits, and give each group its share of prefill and one decoding step."""
        while jobs := self._next_batch():
            self._admit(jobs)
        for group in self.groups:
            if group.unstarted:
                if group.tree:
                    self._prefill(group, group.tree)
                group.start_prefilled()
            group.step()
        self.groups = [group for group in self.groups if group.states]
        if not any(group.is_decoding or group.unstarted for group in self.groups):
            checks = [state.check for group in self.groups for state in group.states.values() if state.check]
            wait(checks, _IDLE_SECONDS, FIRST_COMPLETED)

    def _next_batch(self) -> dict[int, Job]:
        """Take waiting jobs that there is room for. Short prompts may pass long ones, whose room they do not take."""
        for job_id in [job_id for job_id, job in self.waiting.items() if job.request.cancelled.is_set()]:
            del self.waiting[job_id]
            self._on_written(job_id, cancellation())
        row_groups = sum(group.tree is None for group in self.groups)
        if not self.waiting or row_groups >= (_GROUPS_TAKING_TURNS if self._is_open else 1):
            return {}
        limits, sizes, full = self._limits, {}, False
        lengths = (len(state.job.prompt) for group in self.groups for state in group.states.values())
        held = sum(length for length in lengths if length > limits.chunk)
        for job_id, job in self.waiting.items():
            size = len(job.prompt)
            if size > limits.chunk:
                if full := full or (held > 0 and held + size > limits.held):
                    continue
                held += size
            # LongRoPE chooses its frequencies by a batch's longest row, so a job that could change them runs alone.
            alone = self._longrope_limit and job.max_length > self._longrope_limit
            sizes[job_id] = limits.batch + 1 if alone else size
        return {job_id: self.waiting.pop(job_id) for job_id in next(pack(sizes, limits.batch), [])}

    def _admit(self, jobs: Mapping[int, Job]) -> None:
        decoder = self._session.new_decoder(jobs)
        if isinstance(decoder, TreeDecoder) and self.groups and (tree := self.groups[-1].tree):
            tree.join(decoder)
        else:
            self.groups.append(Group(decoder, self._on_written, self._worker))
        self.groups[-1].add(jobs)

    def _prefill(self, group: Group, tree: TreeDecoder) -> None:
        limits = self._limits
        if not self._is_open:
            while left := group.left_to_prefill():
                tree.prefill(next(pack(left, limits.batch)))
            return
        # Chunked prefill: short prompts go at once, and long ones take turns between the steps of running replies.
        left = group.left_to_prefill()
        short = {i: tokens for i, tokens in left.items() if len(group.states[i].job.prompt) <= limits.chunk}
        long = [i for i in left if i not in short]
        self._due += limits.per_step * len(long)
        if short:
            tree.prefill(next(pack(short, limits.chunk)))
        if long and (self._due >= limits.chunk or not (short or group.is_decoding)):
            self._due = 0
            tree.prefill(long[:1], limits.chunk)
            group.unstarted.remove(long[0])
            group.unstarted.append(long[0])
