"""Requests that share a decoder, from their prompts to their last samples.

Each prompt is read once, for its draft and all its samples. A request's draft or wave is handed over as soon as its
own sequences end, and on a tree its next samples join the passes of whatever else is being written. So do those that
its monitor asks for while its draft goes on.
"""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future

from glibguard.backends.base import OnWritten, Written, cancellation
from glibguard.backends.local.energies import yes_trace
from glibguard.backends.local.jobs import Job
from glibguard.backends.local.sampler import Decoder, TokenSequence, advance
from glibguard.backends.local.tree import TreeDecoder
from glibguard.errors import GlibGuardError
from glibguard.turn.generation import Generation
from glibguard.turn.sampling import Branches, Poll, Sampling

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


class Group:
    """Jobs whose prompts one decoder holds, by their places in the session. A job leaves as soon as it is done."""

    def __init__(self, decoder: Decoder, on_written: OnWritten, free_rows: int, worker: Executor | None) -> None:
        """With a `worker`, `on_written` runs there while the other jobs go on."""
        self._worker = worker
        self._decoder, self._on_written, self._free_rows = decoder, on_written, free_rows
        self.tree = decoder if isinstance(decoder, TreeDecoder) else None
        self.jobs: dict[int, Job] = {}
        #: The jobs that wait for their prompts to be read, with what they want if they have their drafts.
        self.unread: dict[int, Sampling | None] = {}
        self._prompt_indices: dict[int, int] = {}
        #: The drafts that have not been handed over.
        self._writing: dict[int, TokenSequence] = {}
        #: The samples that each job waits for, and the first samples, which start early, in their drafts' passes.
        self._awaited: dict[int, list[TokenSequence]] = {}
        self._early_samples: dict[int, list[TokenSequence]] = {}
        self._queued: dict[int, list[TokenSequence]] = {}
        self._drafts: dict[int, Generation] = {}
        #: What each job that is being checked on the worker will want next.
        self.checking: dict[int, Future[Sampling | None]] = {}

    @property
    def is_writing(self) -> bool:
        """Whether any job needs a step."""
        return bool(self._writing or self._awaited or self._queued)

    def add(
        self, jobs: Mapping[int, Job], prompt_indices: Sequence[int], wanted: Mapping[int, Sampling | None]
    ) -> None:
        """Take on jobs whose prompts the decoder has been given."""
        self.jobs |= jobs
        self.unread |= wanted
        self._prompt_indices |= zip(jobs, prompt_indices, strict=True)

    def tokens_to_read(self) -> dict[int, int]:
        """How much is left of each prompt that is still wanted and not wholly read."""
        waiting = self._still_wanted(list(self.unread))
        return {i: left for i in waiting if self.tree and (left := self.tree.unread(self._prompt_indices[i]))}

    def read(self, places: Sequence[int], limit: int | None = None) -> None:
        """One pass over these jobs' prompts, of at most `limit` tokens from each."""
        assert self.tree, "Other decoders read their prompts at once."
        self.tree.read([self._prompt_indices[i] for i in places], limit)

    def begin(self) -> None:
        """Start the jobs whose prompts have been read."""
        left = self.tokens_to_read()
        ready = {i: self.unread.pop(i) for i in list(self.unread) if i not in left}
        given, drafting = [], []
        for i, wanted in ready.items():
            job = self.jobs[i]
            if job.draft is not None:
                self._drafts[i] = job.draft
                self._start(i, wanted)
            elif job.request.answer is not None:
                given.append(i)
            else:
                drafting.append(i)
                self._writing[i] = job.draft_sequence(self._prompt_indices[i])
        self._score(given)
        if self.tree and drafting:
            self._start_early(drafting)

    def step(self) -> None:
        """Write what one more pass gives, and hand over whatever has ended."""
        for i in [i for i, check in self.checking.items() if check.done()]:
            self._start(i, self.checking.pop(i).result())
        passes = self.tree and self.tree.passes
        while self.is_writing:
            self._start_queued()
            if seqs := self._going():
                advance(self._decoder, seqs)
            for i in [i for i, seqs in self._awaited.items() if all(seq.ended for seq in seqs)]:
                self._hand_over(i, [self.jobs[i].written(seq) for seq in self._awaited.pop(i)])
            for i in [i for i in self._writing if i not in self._awaited and i not in self._queued]:
                self._attend(i)
            if not self.tree or self.tree.passes != passes:
                break

    def _attend(self, i: int) -> None:
        """Hand over a draft that has ended or is no longer needed, or else start on what its monitor wants."""
        job, seq = self.jobs[i], self._writing[i]
        # Until its first token, a monitor may still speak of an attempt that failed.
        monitor = job.request.monitor if seq.reported else None
        if seq.ended or (monitor and monitor.stopped):
            self._hand_over(i, job.written(self._writing.pop(i)))
        elif monitor and monitor.wanted and self.tree:
            self._drafts[i] = job.written(seq)
            self._start(i, monitor.wanted)

    def _score(self, given: Sequence[int]) -> None:
        for packed in pack({i: len(self.jobs[i].answer) for i in given}, _FORCED_TOKENS_PER_PASS):
            if not (part := self._still_wanted(packed)):
                continue
            forced = self._decoder.force([self._prompt_indices[i] for i in part], [self.jobs[i].answer for i in part])
            for i, logits in zip(part, forced, strict=True):
                self._hand_over(i, self.jobs[i].scored(logits))

    def _start_early(self, begun: Sequence[int]) -> None:
        """Start the waves that new drafts may need, if there are few enough sequences to share the drafts' passes."""
        room = self._free_rows - len(self._going())
        if len(begun) > room:
            return
        waves = {i: wave for i in begun if (wave := self.jobs[i].likely_wave())}
        if sum(wave.count for wave in waves.values()) <= room:
            for i, wave in waves.items():
                self._early_samples[i] = self.jobs[i].wave_sequences(self._prompt_indices[i], wave)

    def _hand_over(self, i: int, written: Written) -> None:
        if isinstance(written, Generation):
            self._drafts[i] = written
        self._start(i, self._next(i, written))

    def _next(self, i: int, written: Written) -> Sampling | Future[Sampling | None] | None:
        """What is wanted after this. While a draft is being written, it is its monitor that asks."""
        monitor = self.jobs[i].request.monitor
        if i not in self._writing or monitor is None or not isinstance(written, Sequence):
            if self._worker and not isinstance(written, GlibGuardError):
                return self._worker.submit(self._on_written, i, written)
            return self._on_written(i, written)
        monitor.give(written)
        return monitor.wanted

    def _start(self, i: int, sampling: Sampling | Future[Sampling | None] | None) -> None:
        """Answer polls at once, and line up the sequences for anything else."""
        while isinstance(sampling, Poll):
            sampling = self._next(i, self._poll(i, sampling))
        if isinstance(sampling, Future):
            self.checking[i] = sampling
            return
        if sampling is None and i in self._writing:
            return
        job, prompt_index, early = self.jobs[i], self._prompt_indices[i], self._early_samples.pop(i, ())
        if sampling is None:
            self._decoder.release(prompt_index)
            for held in (self.jobs, self._prompt_indices, self._drafts, self.unread):
                held.pop(i, None)
        elif isinstance(sampling, Branches):
            self._queued[i] = job.branch_sequences(prompt_index, sampling, self._drafts[i])
        elif early:
            self._awaited[i] = job.wave_sequences(prompt_index, sampling, early)
        else:
            self._queued[i] = job.wave_sequences(prompt_index, sampling)

    def _poll(self, i: int, poll: Poll) -> list[Generation]:
        job = self.jobs[i]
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
        """The sequences that need a step."""
        begun = (self._writing.values(), *self._awaited.values(), *self._early_samples.values())
        return [seq for seqs in begun for seq in seqs if not seq.ended]

    def _start_queued(self) -> None:
        """Start waves in order while there is room. Drafts take none of it, since new ones might never stop coming."""
        samples = sum(not seq.ended for seqs in self._awaited.values() for seq in seqs)
        for i, queued in list(self._queued.items()):
            if samples and samples + len(queued) > _SAMPLES_PER_PASS:
                break
            self._awaited[i] = self._queued.pop(i)
            samples += len(queued)

    def _still_wanted(self, places: Sequence[int]) -> list[int]:
        """The jobs that are worth a long pass. Those that were cancelled are settled."""
        for i in places:
            if self.jobs[i].request.cancelled.is_set():
                self._hand_over(i, cancellation())
        return [i for i in places if i in self.jobs]
