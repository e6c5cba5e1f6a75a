"""Jobs that share a decoder, from their prefill to their last samples.

A draft or a round of samples is delivered as soon as its own sequences end. On a tree, the samples that are asked for
next join the passes of whatever else is running, and so do those that a monitor asks for while its draft goes on.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from glibguard.backends.base import OnWritten, Written, cancellation
from glibguard.backends.local.jobs import Job
from glibguard.backends.local.sampler import Decoder, TokenSequence, decode_step
from glibguard.backends.local.tree_decoder import TreeDecoder
from glibguard.errors import GlibGuardError
from glibguard.turn.generation import Generation
from glibguard.turn.sampling import Branches, Sampling

_SAMPLES_PER_PASS = 80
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


@dataclass
class JobState:
    """How far a job has come."""

    id: int
    job: Job
    #: The draft, or as much of it as forks have been asked for.
    draft: Generation | None
    #: The sequence that writes the draft, until that is delivered.
    drafting: TokenSequence | None = None
    #: Samples that started beside the draft, before they were asked for.
    prefetched: Sequence[TokenSequence] = ()
    #: The samples that it waits for, and whether they still wait for room in a pass.
    samples: list[TokenSequence] | None = None
    queued: bool = False
    #: Its check, while that runs on the worker.
    check: Future[Sampling | None] | None = None


class Group:
    """The jobs of one decoder, by id. A job leaves as soon as it is done."""

    def __init__(self, decoder: Decoder, on_written: OnWritten, worker: Executor | None) -> None:
        """With a `worker`, `on_written` runs there while the other jobs go on."""
        self._decoder, self._on_written, self._worker = decoder, on_written, worker
        self.tree = decoder if isinstance(decoder, TreeDecoder) else None
        self.states: dict[int, JobState] = {}
        #: The ids of the jobs that have not started, in the order in which they are prefilled.
        self.unstarted: list[int] = []

    @property
    def is_decoding(self) -> bool:
        """Whether any job needs a step."""
        return any(state.drafting or state.samples is not None for state in self.states.values())

    def add(self, jobs: Mapping[int, Job]) -> None:
        """Take on jobs whose prompts the decoder has been given."""
        self.states |= {job_id: JobState(job_id, job, job.draft) for job_id, job in jobs.items()}
        self.unstarted += jobs

    def left_to_prefill(self) -> dict[int, int]:
        """By job, how many tokens of its prompt are not cached yet. Only a tree prefills bit by bit."""
        self.unstarted = self._drop_cancelled(self.unstarted)
        return {i: left for i in self.unstarted if self.tree and (left := self.tree.left_to_prefill(i))}

    def start_prefilled(self) -> None:
        """Start the jobs whose prompts are cached."""
        left = self.left_to_prefill()
        ready, self.unstarted = [self.states[i] for i in self.unstarted if i not in left], list(left)
        for state in ready:
            if state.draft is not None:
                self._start(state, state.job.wanted)
            elif state.job.request.answer is None:
                state.drafting = state.job.draft_sequence(state.id)
        self._score({state.id: state.job.answer for state in ready if state.job.request.answer is not None})
        self._prefetch([state for state in ready if state.drafting])

    def step(self) -> None:
        """Decode what one more pass gives, and deliver whatever has ended."""
        for state in list(self.states.values()):
            if (check := state.check) and check.done():
                state.check = None
                self._start(state, check.result())
        passes = self.tree and self.tree.passes
        while self.is_decoding:
            self._start_queued()
            if seqs := self._running():
                decode_step(self._decoder, seqs)
            for state in list(self.states.values()):
                if (samples := state.samples) is not None and all(seq.ended for seq in samples):
                    state.samples, state.queued = None, False
                    self._deliver(state, [state.job.written(seq) for seq in samples])
                if state.drafting and state.samples is None:
                    self._follow_draft(state, state.drafting)
            # Tokens that prompt lookup foresaw take no pass, so a tree goes on until it has made one.
            if not self.tree or self.tree.passes != passes:
                break

    def _follow_draft(self, state: JobState, seq: TokenSequence) -> None:
        """Deliver a draft that has ended or is no longer needed, or else start on what its monitor wants."""
        # Until its first token, a monitor still holds the state of any attempt that failed.
        monitor = state.job.request.monitor if seq.reported else None
        if seq.ended or (monitor and monitor.stopped):
            state.drafting = None
            self._deliver(state, state.job.written(seq))
        elif monitor and monitor.wanted and self.tree:
            state.draft = state.job.written(seq)
            self._start(state, monitor.wanted)

    def _score(self, answers: Mapping[int, Sequence[int]]) -> None:
        for packed in pack({i: len(ids) for i, ids in answers.items()}, _FORCED_TOKENS_PER_PASS):
            if part := self._drop_cancelled(packed):
                for i, logits in zip(part, self._decoder.force({i: answers[i] for i in part}), strict=True):
                    self._deliver(self.states[i], self.states[i].job.scored(logits))

    def _prefetch(self, drafting: Sequence[JobState]) -> None:
        """Start the samples that new drafts may need, if they all fit in the free rows of the drafts' passes."""
        room = self.tree.free_rows - len(self._running()) if self.tree else 0
        if len(drafting) <= room:
            likely = [(state, wanted) for state in drafting if (wanted := state.job.prefetch())]
            if sum(wanted.count for _, wanted in likely) <= room:
                for state, wanted in likely:
                    state.prefetched = state.job.sample_sequences(state.id, wanted)

    def _deliver(self, state: JobState, written: Written) -> None:
        """Hand over what was written, and start on what is wanted next. During a draft, it is the monitor that asks."""
        if isinstance(written, Generation):
            state.draft = written
        if state.drafting and (monitor := state.job.request.monitor) and isinstance(written, Sequence):
            monitor.give(written)
            self._start(state, monitor.wanted)
        elif self._worker and not isinstance(written, GlibGuardError):
            state.check = self._worker.submit(self._on_written, state.id, written)
        else:
            self._start(state, self._on_written(state.id, written))

    def _start(self, state: JobState, wanted: Sampling | None) -> None:
        """Line up the sequences that are wanted. With none wanted and no draft running, the job is done."""
        if wanted is None:
            if not state.drafting:
                del self.states[state.id]
                if self.tree:
                    self.tree.release(state.id)
            return
        if isinstance(wanted, Branches):
            assert state.draft is not None
            state.samples, state.queued = state.job.branch_sequences(state.id, wanted, state.draft.trace), True
        else:
            state.samples = state.job.sample_sequences(state.id, wanted, state.prefetched)
            state.queued = not state.prefetched
        state.prefetched = ()

    def _running(self) -> list[TokenSequence]:
        """The sequences that need a step."""
        seqs = [state.drafting for state in self.states.values() if state.drafting]
        for state in self.states.values():
            seqs += () if state.queued else state.samples or state.prefetched
        return [seq for seq in seqs if not seq.ended]

    def _start_queued(self) -> None:
        """Start queued samples while there is room. Drafts take none of it, since new ones might never stop coming."""
        started = [state.samples for state in self.states.values() if state.samples and not state.queued]
        count = sum(not seq.ended for samples in started for seq in samples)
        for state in self.states.values():
            if state.queued and state.samples:
                if count and count + len(state.samples) > _SAMPLES_PER_PASS:
                    break
                state.queued, count = False, count + len(state.samples)

    def _drop_cancelled(self, job_ids: Sequence[int]) -> list[int]:
        """Settle the jobs that were cancelled, which are not worth a long pass. Returns the others."""
        for i in job_ids:
            if self.states[i].job.request.cancelled.is_set():
                self._deliver(self.states[i], cancellation())
        return [i for i in job_ids if i in self.states]
