"""`GuardedGenerator`: the ways of calling the guard. Each one drives the same `Checker.check`."""

import asyncio
import inspect
import queue
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, cast, overload

from glibguard.calibration.file import Calibration
from glibguard.conversation import Context, Intent, Prompt, row_contexts
from glibguard.engine.backend import Backend
from glibguard.engine.batcher import Batcher
from glibguard.engine.driver import Task, batches, run, run_each
from glibguard.engine.request import Request
from glibguard.engine.sampling import Wave
from glibguard.engine.streaming import Event, Gate, TextEvent, VerdictEvent
from glibguard.errors import GlibGuardError, InputError
from glibguard.evidence.verifier import Verifier
from glibguard.generation import Generation
from glibguard.judges import Judge
from glibguard.locators import Locator
from glibguard.method.monitoring import DraftMonitor, can_preview
from glibguard.models.loading import DEFAULT_MODEL
from glibguard.parts import build_checker
from glibguard.policy import GhostGuard
from glibguard.triage import Triage
from glibguard.verdict import Verdict

if TYPE_CHECKING:
    from glibguard.grading.examples import Example

T = TypeVar("T")
Outcome = Verdict | GlibGuardError
#: A question, its answer and perhaps its context, in that order or under those names.
Logged = Sequence[Any] | Mapping[str, Any]


class GuardedGenerator:
    """A model that answers, flags or abstains. It is safe to share between threads, and never changes the model.

    The `options` of its methods are `context`, `choices`, `seed`, `max_new_tokens` (256), `temperature` (0), `top_p`,
    `stop`, `tools`, `reasoning_effort`, `max_reasoning_tokens`, `chat_template_kwargs`, `whole_draft`, and any other
    option of the back end, such as `repetition_penalty`. A draft that is sure to be withheld is stopped there,
    unless `whole_draft` is true.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: Any = None,
        *,
        policy: GhostGuard | None = None,
        judge: Judge | None = None,
        locator: Locator | None = None,
        triage: Triage | None = None,
        verifier: Verifier | None = None,
        calibration: Calibration | None = None,
        allow_mismatch: bool = False,
        on_verdict: Callable[[Verdict], object] | None = None,
    ) -> None:
        """`model` is a transformers model, or a `Backend` with no `tokenizer`. `allow_mismatch` accepts a calibration
        that was made for another model, judge or locator, and drops its promise."""
        if tokenizer is not None or not hasattr(model, "open"):
            from glibguard.backends.local.backend import LocalBackend

            model = LocalBackend(model, tokenizer)
        self.backend: Backend = model
        self.on_verdict = on_verdict
        parts: dict[str, Any] = {"judge": judge, "locator": locator, "triage": triage, "verifier": verifier}
        self.checker = build_checker(
            policy=policy, calibration=calibration, model=self.backend, allow_mismatch=allow_mismatch, **parts
        )
        self._batcher = Batcher(self.backend)

    @classmethod
    def from_pretrained(
        cls, name: str = DEFAULT_MODEL, *, device: str | None = None, dtype: Any = None, **settings: Any
    ) -> Self:
        """Load a model by name or path, on the device and in the precision that suit this machine.

        `settings` that are not the guard's go to transformers: `device_map`, `quantization_config`, `revision`...
        """
        from glibguard.backends.local.backend import LocalBackend

        known = {*inspect.signature(GuardedGenerator).parameters, *inspect.signature(cls).parameters}
        ours = {key: settings.pop(key) for key in known & settings.keys()}
        return cls(LocalBackend.from_pretrained(name, device=device, dtype=dtype, **settings), **ours)

    @classmethod
    def from_server(
        cls,
        url: str,
        *,
        model: str | None = None,
        api_key: str | None = None,
        timeout: float | None = None,
        **settings: Any,
    ) -> Self:
        """Guard a model behind an OpenAI-compatible server, such as vLLM. `timeout` is in seconds."""
        from glibguard.backends.remote import RemoteBackend

        limit: dict[str, Any] = {} if timeout is None else {"timeout": timeout}
        return cls(RemoteBackend(url, model=model, api_key=api_key, **limit), **settings)

    @property
    def policy(self) -> GhostGuard:
        """The policy in force."""
        return cast(GhostGuard, self.checker.policy)

    @property
    def calibration(self) -> Calibration | None:
        """The calibration in force."""
        return cast(Calibration | None, self.checker.calibration)

    @property
    def identity(self) -> dict[str, str]:
        """What a calibration of this guard depends on."""
        return {**self.backend.identity, **self.checker.identity}

    def ask(self, prompt: Prompt, **options: Any) -> Verdict:
        """Guard the reply to a question or a list of chat messages."""
        return self._one(Request.build(prompt, **options))

    def check(self, question: Prompt, answer: str, context: Context = None, **options: Any) -> Verdict:
        """Judge an answer that was written elsewhere, by this model's lights."""
        return self._one(Request.for_answer(question, answer, context=context, **options))

    @overload
    def ask_many(
        self, prompts: Iterable[Prompt], *, return_errors: Literal[False] = False, **options: Any
    ) -> list[Verdict]: ...
    @overload
    def ask_many(self, prompts: Iterable[Prompt], *, return_errors: bool, **options: Any) -> list[Outcome]: ...
    def ask_many(self, prompts: Iterable[Prompt], *, return_errors: bool = False, **options: Any) -> list[Any]:
        """`ask` in batches. With `return_errors`, a row that fails holds its error and the others are kept.

        A flat `context` is shared by all rows. A list of lists and `None`s gives each row its own.
        """
        asked = list(_rows(prompts))
        rows = zip(asked, row_contexts(options.pop("context", None), len(asked)), strict=True)
        return list(self._many(rows, lambda row: Request.build(row[0], context=row[1], **options), return_errors))

    def check_many(self, rows: Iterable[Logged], *, return_errors: bool = False, **options: Any) -> Iterator[Outcome]:
        """`check` in batches, lazily and in order, so that memory stays flat over any number of rows."""
        return self._many(rows, partial(Request.for_row, **options), return_errors)

    async def aask(self, prompt: Prompt, **options: Any) -> Verdict:
        """`ask` without blocking the event loop. Concurrent calls are batched, and cancelling one stops its work."""
        return await self._awaited(Request.build(prompt, **options))

    async def acheck(self, question: Prompt, answer: str, context: Context = None, **options: Any) -> Verdict:
        """`check`, in the manner of `aask`."""
        return await self._awaited(Request.for_answer(question, answer, context=context, **options))

    def stream(self, prompt: Prompt, *, live: bool | None = False, **options: Any) -> Generator[Event, None, None]:
        """Text events, then one verdict. Each claim is released once the policy can no longer withhold it.

        `live=True` releases every token as it is written, and needs a policy that only flags. `live=None` releases
        nothing before the verdict. Closing the stream stops it.
        """
        return self._events(self._streamable(prompt, live, options), live)

    def astream(self, prompt: Prompt, *, live: bool | None = False, **options: Any) -> AsyncGenerator[Event, None]:
        """`stream`, in the manner of `aask`."""
        return self._aevents(self._streamable(prompt, live, options), live)

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """In place of `model.generate`. An abstained row holds the abstention message, and nothing of its draft.

        With `return_dict_in_generate=True` the output also has `verdicts`. `context`, `choices` and `seed` are ours.
        """
        from glibguard.backends.local.wrapping import guarded_generate

        return guarded_generate(self.backend, self.checker, self._deliver, args, kwargs)

    def pipeline(self, **options: Any) -> Any:
        """A transformers text-generation pipeline that writes through `generate`. `options` are the pipeline's."""
        from glibguard.backends.local.pipeline import guarded_pipeline

        return guarded_pipeline(self.backend, self.generate, options)

    def calibrate(
        self,
        questions: "Iterable[Prompt | Example]",
        *,
        answers: Iterable[str | Sequence[str]] | None = None,
        max_error: float | None = None,
        on_progress: Callable[[int], object] | None = None,
        **options: Any,
    ) -> Calibration:
        """Fit the risk to this model, for `GuardedGenerator(..., calibration=)`. This guard stays as it is.

        About 50 questions set the energies' scales. With gold `answers` the weights are fitted too. `max_error` also
        chooses a policy that keeps the share of wrong answers among those served to that, with 90% confidence.
        """
        from glibguard.calibration.fitting import calibrate, gather

        rows = gather(self.backend, self.checker, questions, answers, max_error, options, on_progress)
        return calibrate(self.checker, self.identity, rows, max_error=max_error)

    def _deliver(self, outcome: Outcome | None, started: float) -> Verdict:
        """Raise an error, or time a verdict and pass it to `on_verdict`. This runs in the caller's thread."""
        if not isinstance(outcome, Verdict):
            raise outcome or AssertionError("The driver gives every task an outcome.")
        verdict = replace(outcome, usage=replace(outcome.usage, seconds=time.perf_counter() - started))
        if self.on_verdict:
            self.on_verdict(verdict)
        return verdict

    def _needed(self, request: Request) -> Callable[[], bool]:
        return cache(partial(self.checker.needs_check, request.turn))

    def _task(
        self, request: Request, needed: Callable[[], bool] | None = None, on_passed: Callable[[str], None] | None = None
    ) -> Task[Verdict]:
        needed = needed or self._needed(request)
        request = self.checker.prepare(request)

        def foresee(starts_thinking: bool) -> Wave | None:
            asks = needed() and self.checker.classify(request.turn).intent is Intent.ASK
            return self.policy.likely_wave(request, starts_thinking) if asks else None

        may_stop = self.policy.can_withhold and not request.whole_draft
        if not (may_stop or on_passed) or self.policy.compares_whole_replies or not can_preview(request):
            return Task(replace(request, foresee=foresee), lambda draft: self.checker.check(request, draft, needed()))
        monitor = DraftMonitor(self.checker, request, needed, self._has_logprobs, on_passed)
        return Task(replace(request, foresee=foresee, monitor=monitor), monitor.check)

    def _has_logprobs(self) -> bool:
        return "logprob" in self.backend.identity["signals"]

    def _one(self, request: Request) -> Verdict:
        started, task = time.perf_counter(), self._task(request)
        run(self.backend, [task])
        return self._deliver(task.outcome, started)

    def _many(self, rows: Iterable[T], build: Callable[[T], Request], return_errors: bool) -> Iterator[Outcome]:
        for batch in batches(_rows(rows), self.backend.batch_size * self.backend.concurrency):
            started = time.perf_counter()
            for outcome in run_each(self.backend, batch, lambda row: self._task(build(row))):
                keep = return_errors and isinstance(outcome, GlibGuardError)
                yield outcome if keep else self._deliver(outcome, started)

    def _streamable(self, prompt: Prompt, live: bool | None, options: Mapping[str, Any]) -> Request:
        if live and self.policy.can_withhold:
            raise InputError(
                "Live text cannot be taken back. Use a policy that only flags: GhostGuard(abstain_above=None)."
            )
        return Request.build(prompt, **options)

    def _submit(self, request: Request, put: Callable[[Event | GlibGuardError], object], live: bool | None) -> None:
        """Start a request in the background. `put` gets its events or its error. `live` is as in `stream`."""
        needed = self._needed(request)
        gate = Gate(needed, live=bool(live))

        def on_token(position: int, token: Generation) -> None:
            for event in gate.token(position, token):
                put(event)

        def on_passed(text: str) -> None:
            for event in gate.passed(text):
                put(event)

        def on_done(outcome: Outcome) -> None:
            for event in gate.end(outcome) if isinstance(outcome, Verdict) else [outcome]:
                put(event)

        request = request if live is None else replace(request, on_token=on_token)
        task = self._task(request, needed, None if live or live is None else on_passed)
        self._batcher.submit(replace(task, on_done=on_done))

    def _events(self, request: Request, live: bool | None) -> Generator[Event, None, None]:
        started = time.perf_counter()
        events: queue.SimpleQueue[Event | GlibGuardError] = queue.SimpleQueue()
        self._submit(request, events.put, live)
        try:
            while isinstance(event := events.get(), TextEvent):
                yield event
            yield VerdictEvent(self._deliver(event.verdict if isinstance(event, VerdictEvent) else event, started))
        finally:
            request.cancelled.set()

    async def _aevents(self, request: Request, live: bool | None) -> AsyncGenerator[Event, None]:
        started, loop = time.perf_counter(), asyncio.get_running_loop()
        events: asyncio.Queue[Event | GlibGuardError] = asyncio.Queue()

        def put(event: Event | GlibGuardError) -> None:
            # The loop may have closed, and the rest of the batch must not suffer for it.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(events.put_nowait, event)

        self._submit(request, put, live)
        try:
            while isinstance(event := await events.get(), TextEvent):
                yield event
            yield VerdictEvent(self._deliver(event.verdict if isinstance(event, VerdictEvent) else event, started))
        finally:
            request.cancelled.set()

    async def _awaited(self, request: Request) -> Verdict:
        async with aclosing(self._aevents(request, None)) as events:
            (verdict,) = [event.verdict async for event in events if isinstance(event, VerdictEvent)]
        return verdict


def _rows(rows: Iterable[T]) -> Iterable[T]:
    if isinstance(rows, str | Mapping) or not isinstance(rows, Iterable):
        raise InputError("Pass a list of rows. For one, call ask() or check().")
    return rows
