"""Takes requests to their outcomes on one model, and hands those that it withholds to its fallback."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Literal, Self, cast

from glibguard.backends.base import Backend
from glibguard.backends.driver import Task, run, run_each
from glibguard.errors import GlibGuardError
from glibguard.features.answers import early_wave
from glibguard.pipeline import Checker
from glibguard.policy import GhostGuard
from glibguard.runtime.batcher import Batcher
from glibguard.runtime.draft_monitor import DraftMonitor, can_preview
from glibguard.runtime.streaming import Event, Gate
from glibguard.triage.history import without_abstentions
from glibguard.turn.conversation import Asked, Intent, Turn
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sample_memo import SampleMemo
from glibguard.turn.sampling import Program, SampleRequest
from glibguard.turn.transcript import OPTIONS, Transcript
from glibguard.verdict import Action, Cause, Verdict

Outcome = Verdict | GlibGuardError
#: The mildest action that sends a turn to the fallback.
FallbackOn = Literal["abstain", "flag"]


@dataclass(frozen=True)
class Attempt:
    """A request on its way to a model."""

    request: Request
    #: The verdict that sent it on.
    earlier: Verdict | None = None
    #: Whether an earlier guard held that it needs a check.
    checked: Callable[[], bool] = lambda: False


@dataclass(frozen=True)
class Runner:
    """A model with its checker. It is also the `Inspector` of a back end that writes its own drafts."""

    backend: Backend
    checker: Checker
    batcher: Batcher = field(repr=False)
    fallback: "Runner | None" = None
    fallback_on: FallbackOn = "abstain"

    @cached_property
    def model(self) -> str:
        """The model's name."""
        return self.backend.identity["model"]

    @property
    def policy(self) -> GhostGuard:
        """The policy in force."""
        return self.checker.policy

    @property
    def may_sample(self) -> bool:
        return self.policy.max_samples > 0

    def needs_check(self, turn: Turn) -> bool:
        return self.checker.needs_check(turn)

    def prefetch(self, request: Request, needed: Callable[[], bool], starts_thinking: bool) -> SampleRequest | None:
        asks = needed() and self.checker.classify(request.turn).intent is Intent.ASK
        early = asks and not self.policy.compares_whole_replies
        return early_wave(request, self.policy.first_wave, starts_thinking) if early else None

    def check(self, request: Request, draft: Generation, needed: bool | None = None) -> Program[Verdict]:
        return self._signed((yield from self.checker.check(request, draft, needed)), Attempt(request))

    def abstaining_with(self, message: str) -> Self:
        """This runner as a fallback. A conversation has one abstention message, so that later turns recognise it."""
        checker = replace(self.checker, policy=replace(self.policy, abstention_message=message))
        return replace(self, checker=checker, fallback=self.fallback and self.fallback.abstaining_with(message))

    def run(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        """Each attempt's outcome, in order. Those that go on to the fallback go as one batch."""
        rows = [(attempt, self._needed(attempt)) for attempt in attempts]
        if len(rows) == 1:
            # In the caller's own thread, where Ctrl-C reaches it.
            run(self.backend, [task := self._task(*rows[0])])
            outcomes = [cast(Outcome, task.outcome)]
        else:
            outcomes = run_each(self.backend, rows, lambda row: self._task(*row))
        onward = {i: sent for i, outcome in enumerate(outcomes) if (sent := self._onward(*rows[i], outcome))}
        if self.fallback and onward:
            for i, outcome in zip(onward, self.fallback.run(list(onward.values())), strict=True):
                outcomes[i] = outcome
        return outcomes

    def submit(self, attempt: Attempt, put: Callable[[Event | GlibGuardError], object], live: bool | None) -> None:
        """Start in the background. `put` gets the events or the error. `live` is as in `GuardedGenerator.stream`."""
        needed = self._needed(attempt)
        gate, released = Gate(needed, live=bool(live)), False

        def release(events: Iterable[Event | GlibGuardError]) -> None:
            nonlocal released
            for event in events:
                released = True
                put(event)

        def on_done(outcome: Outcome) -> None:
            if self.fallback and not released and (sent := self._onward(attempt, needed, outcome)):
                self.fallback.submit(sent, put, live)
            else:
                release(gate.end(outcome) if isinstance(outcome, Verdict) else [outcome])

        # Until the last claim, any reply might yet be flagged.
        by_claim = live is False and not (self.fallback and self.fallback_on == "flag")
        task = self._task(attempt, needed, (lambda text: release(gate.passed(text))) if by_claim else None)
        if live is not None:
            task.request = replace(task.request, on_token=lambda at, token: release(gate.token(at, token)))
        self.batcher.submit(replace(task, on_done=on_done))

    def _needed(self, attempt: Attempt) -> Callable[[], bool]:
        return cache(lambda: attempt.checked() or self.checker.needs_check(attempt.request.turn))

    def _task(
        self, attempt: Attempt, needed: Callable[[], bool], on_passed: Callable[[str], None] | None = None
    ) -> Task[Verdict]:
        request, policy, monitor = attempt.request, self.policy, None
        request = replace(request, messages=without_abstentions(request.messages, policy.abstention_message))
        # A verifier on a server gets the whole reply in one request, unless its claims are to be streamed.
        asks_server = request.turn.context is not None and self.checker.verifier.may_ask_server
        may_stop = policy.can_withhold and not request.whole_draft and not asks_server
        if (may_stop or on_passed) and not policy.compares_whole_replies and can_preview(request):
            # While a server writes we would only wait, so each claim is verified as it comes.
            eager = self.backend.concurrency > 1 and request.turn.context is not None
            monitor = DraftMonitor(self.checker, request, needed, self._has_logprobs, on_passed, eager=eager)

        def program(draft: Generation) -> Program[Verdict]:
            memo = monitor.memo if monitor else SampleMemo()
            checking = monitor.check(draft) if monitor else memo.run(self.checker.check(request, draft, needed()))
            verdict = self._signed(replace((yield from checking), call_ids=draft.call_ids), attempt)
            options = {name: getattr(request.decoding, name) for name in OPTIONS}
            return replace(verdict, transcript=Transcript(self.model, options, draft, memo.draws))

        return Task(replace(request, prefetch=partial(self.prefetch, request, needed), monitor=monitor), program)

    def _has_logprobs(self) -> bool:
        return "logprob" in self.backend.identity["signals"]

    def _signed(self, verdict: Verdict, attempt: Attempt) -> Verdict:
        request, earlier = attempt.request, attempt.earlier
        usage = verdict.usage + earlier.usage if earlier else verdict.usage
        asked = request.asked or Asked(request.messages, request.turn.passages or None, request.turn.choices)
        return replace(verdict, turn_id=request.turn_id, request=asked, model=self.model, earlier=earlier, usage=usage)

    def _onward(self, attempt: Attempt, needed: Callable[[], bool], outcome: Outcome) -> Attempt | None:
        """What the fallback gets, if anything. A reply that a provider's filter stopped is not sought elsewhere."""
        if self.fallback is None or attempt.request.answer is not None or not isinstance(outcome, Verdict):
            return None
        goes_on = outcome.action in (Action.ABSTAIN, self.fallback_on) and outcome.cause is not Cause.FILTERED
        return Attempt(attempt.request, outcome, needed) if goes_on else None
