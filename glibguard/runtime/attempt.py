"""One request on one model, as a task for the driver."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from glibguard.backends.base import Backend
from glibguard.backends.driver import Task
from glibguard.features.answers import early_wave
from glibguard.pipeline import Checker
from glibguard.runtime.draft_monitor import DraftMonitor, can_preview
from glibguard.triage.history import without_abstentions
from glibguard.turn.conversation import Asked, Intent
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sample_memo import SampleMemo
from glibguard.turn.sampling import Program, SampleRequest
from glibguard.turn.transcript import OPTIONS, Transcript
from glibguard.verdict import Verdict


class Attempt:
    """Ties a request to the model that writes its draft and the checker that judges it.

    On a fallback, `earlier` is the verdict that sent the request on, and `needed_before` says whether that guard's
    triage asked for a check. If it did, so does this one.
    """

    def __init__(
        self,
        backend: Backend,
        checker: Checker,
        request: Request,
        earlier: Verdict | None = None,
        needed_before: Callable[[], bool] = lambda: False,
    ) -> None:
        self.backend, self.checker, self.request, self._earlier = backend, checker, request, earlier
        #: Runs triage, at most once and only when the result is needed.
        self.needs_check = cache(lambda: needed_before() or checker.needs_check(request.turn))

    def task(self, on_passed: Callable[[str], None] | None = None) -> Task[Verdict]:
        """The task that writes the draft and checks it. `on_passed` is as for `DraftMonitor`."""
        messages = without_abstentions(self.request.messages, self.checker.policy.abstention_message)
        request = replace(self.request, messages=messages)
        monitor = self._monitor(request, on_passed)

        def program(draft: Generation) -> Program[Verdict]:
            if monitor:
                memo, verdict = monitor.memo, (yield from monitor.check(draft))
            else:
                memo = SampleMemo()
                verdict = yield from memo.run(self.checker.check(request, draft, self.needs_check()))
            verdict = self._labelled(verdict)
            options = {name: getattr(request.decoding, name) for name in OPTIONS}
            transcript = Transcript(str(verdict.model), options, draft, memo.draws)
            return replace(verdict, call_ids=draft.call_ids, transcript=transcript)

        return Task(replace(request, prefetch=self.prefetch, monitor=monitor), program)

    def check(self, draft: Generation) -> Program[Verdict]:
        """The program for a draft that `model.generate` wrote."""
        return self._labelled((yield from self.checker.check(self.request, draft, self.needs_check())))

    def prefetch(self, starts_thinking: bool) -> SampleRequest | None:
        """The samples that are worth starting before there is a draft."""
        policy = self.checker.policy
        asks = self.needs_check() and self.checker.classify(self.request.turn).intent is Intent.ASK
        if not asks or policy.compares_whole_replies:
            return None
        return early_wave(self.request, policy.first_wave, starts_thinking)

    def _monitor(self, request: Request, on_passed: Callable[[str], None] | None) -> DraftMonitor | None:
        """A monitor, if the draft may be stopped early or its claims are to be streamed."""
        backend, policy, has_context = self.backend, self.checker.policy, request.turn.context is not None
        # A verifier on a server reads a whole reply in one request, which costs less than one for each claim.
        asks_server = has_context and self.checker.verifier.may_ask_server
        may_stop = policy.can_withhold and not request.whole_draft and not asks_server
        if not (may_stop or on_passed) or policy.compares_whole_replies or not can_preview(request):
            return None
        # While a server writes, this process is idle, so it may as well verify each claim as it comes.
        eager = backend.concurrency > 1 and has_context
        return DraftMonitor(backend, self.checker, request, self.needs_check, on_passed, eager=eager)

    def _labelled(self, verdict: Verdict) -> Verdict:
        """The verdict with its turn id, request and model, and the cost of any earlier attempt."""
        request, earlier, model = self.request, self._earlier, self.backend.identity["model"]
        usage = verdict.usage + earlier.usage if earlier else verdict.usage
        asked = request.asked or Asked(request.messages, request.turn.passages or None, request.turn.choices)
        return replace(verdict, turn_id=request.turn_id, request=asked, model=model, earlier=earlier, usage=usage)
