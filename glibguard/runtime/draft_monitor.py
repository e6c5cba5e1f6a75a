"""Previewing a draft as it grows, to release its claims early or to stop it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from glibguard.backends.base import Backend
from glibguard.errors import GlibGuardError
from glibguard.judges.cached import CachedJudge
from glibguard.pipeline import Checker
from glibguard.runtime.preview import Preview, preview
from glibguard.runtime.stable_prefix import unfinished_from
from glibguard.text.languages import has_letter
from glibguard.text.questions import read_question
from glibguard.text.structure import answer_start
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sample_memo import SampleMemo
from glibguard.turn.sampling import Program, Sampling
from glibguard.turn.trace import Trace
from glibguard.verdict import Verdict

#: A preview reads the whole draft, so the next waits until that has grown by this factor. Their total cost is then
#: at most that of reading it nine times.
_GROWTH = 9 / 8
_SENTENCE_END = frozenset(".!?。！？\n")


def can_preview(request: Request) -> bool:
    """Whether anything can be known before the draft ends. Not if it may end in a tool call or a sum's result."""
    return (
        request.answer is None and not request.decoding.tools and not read_question(request.turn.question).calculation
    )


class DraftMonitor:
    """A `Monitor`. `on_passed` is given the start of the verdict's text, each time that more of it is certain.

    An `eager` one goes on checking claims after the reply is sure to be served.
    """

    def __init__(
        self,
        backend: Backend,
        checker: Checker,
        request: Request,
        needed: Callable[[], bool],
        on_passed: Callable[[str], None] | None = None,
        *,
        eager: bool = False,
    ) -> None:
        self._checker = replace(checker, judge=CachedJudge(checker.judge))
        self._request, self._needed, self._on_passed, self._eager = request, needed, on_passed, eager
        self._has_logprobs = cache(lambda: "logprob" in backend.identity["signals"])
        self._start_over()

    def _start_over(self) -> None:
        self.wanted: Sampling | None = None
        self._outcome: Verdict | GlibGuardError | None = None
        self.memo = SampleMemo()
        self._tokens: list[Generation] = []
        self._length = self._due = self._previewed = 0
        self._watching = True
        self._sentence_ended = False

    @property
    def stopped(self) -> bool:
        return self._outcome is not None

    def add(self, position: int, token: Generation) -> None:
        if position == 0:
            self._start_over()
        # A server's finished draft may have log-probabilities that its stream lacks, and would be judged by them.
        self._watching = self._watching and (token.trace.logprob is not None or not self._has_logprobs())
        if not self._watching:
            return
        self._tokens.append(token)
        self._length += len(token.text)
        self._sentence_ended |= not _SENTENCE_END.isdisjoint(token.text)
        if self._sentence_ended and self._length >= self._due and self.wanted is None and has_letter(token.text):
            self._due = round(self._length * _GROWTH)
            self._program = self.memo.run(self._preview())
            self._advance(partial(next, self._program))

    def give(self, drawn: Sequence[Generation]) -> None:
        self._advance(partial(self._program.send, drawn))

    def check(self, draft: Generation) -> Program[Verdict]:
        """`Checker.check` for the draft that the back end has handed over. Nothing is drawn or judged twice."""
        if isinstance(self._outcome, GlibGuardError):
            raise self._outcome
        if self._outcome is not None:
            usage = replace(self._outcome.usage, prompt_tokens=draft.prompt_tokens, draft_tokens=draft.token_count)
            return replace(self._outcome, draft=draft.text, trace=draft.trace, usage=usage)
        return (yield from self.memo.run(self._checker.check(self._request, draft, self._needed())))

    def _preview(self) -> Program[Preview]:
        tokens = self._tokens
        text = "".join(token.text for token in tokens)
        unfinished = unfinished_from(text[answer_start(text, tokens[0].starts_thinking) :])
        # No new sentence is complete: the full stop ended an initial, or only a citation mark has followed it.
        if unfinished <= self._previewed:
            return Preview()
        self._previewed, self._sentence_ended = unfinished, not _SENTENCE_END.isdisjoint(tokens[-1].text)
        if not self._needed():
            self._watching = False
            return Preview()
        trace = Trace() if tokens[-1].trace.logprob is None else _joined([token.trace for token in tokens])
        return (yield from preview(self._checker, self._request, replace(tokens[0], text=text, trace=trace)))

    def _advance(self, step: Callable[[], Sampling]) -> None:
        self.wanted = None
        try:
            # The samples of a cancelled request are cut short, so they must not be judged.
            self.wanted = None if self._request.cancelled.is_set() else step()
        except StopIteration as stop:
            self._take(stop.value)
        except GlibGuardError as error:
            # Raised here, it would fail the rest of the batch too.
            self._outcome, self._watching = error.with_traceback(None), False

    def _take(self, found: Preview) -> None:
        if found.abstention is not None:
            self._outcome = None if self._request.whole_draft else found.abstention
            self._watching = False
        elif self._on_passed is None:
            self._watching &= self._eager or not found.served
        elif found.text:
            self._on_passed(found.text)


def _joined(traces: Sequence[Trace]) -> Trace:
    columns = {name: np.concatenate([getattr(trace, name) for trace in traces]) for name in traces[0].signals}
    return Trace(None, tokens=tuple(token for trace in traces for token in trace.tokens), **columns)
