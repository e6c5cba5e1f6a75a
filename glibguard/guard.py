"""`GuardedGenerator`: the ways of calling the guard.

Each one makes an `Attempt` of its request, has the driver run it on the model, and delivers the outcome in the caller's
own thread or task.
"""

import asyncio
import inspect
import queue
import time
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self, get_args, overload

from glibguard.backends.base import Backend, cancellation
from glibguard.backends.driver import batches, run_each
from glibguard.errors import GlibGuardError, InputError
from glibguard.judges import Judge
from glibguard.locators import Locator
from glibguard.models.loading import DEFAULT_MODEL
from glibguard.policy import GhostGuard
from glibguard.risk.calibration import Calibration
from glibguard.runtime.attempt import Attempt
from glibguard.runtime.batcher import Batcher
from glibguard.runtime.defaults import build_checker, server_verifier
from glibguard.runtime.streaming import Event, Gate, TextEvent, VerdictEvent
from glibguard.runtime.tracing import trace_turn
from glibguard.triage import Triage
from glibguard.turn.conversation import Context, row_contexts
from glibguard.turn.messages import Prompt
from glibguard.turn.request import Request
from glibguard.verdict import Action, Cause, Verdict
from glibguard.verifier import Verifier
lazy from glibguard.backends.local.backend import LocalBackend
lazy from glibguard.backends.remote import RemoteBackend
lazy from glibguard.calibration.fitting import calibrate
lazy from glibguard.calibration.gathering import gather
lazy from glibguard.grading.examples import Example
lazy from glibguard.runtime.generate import guarded_generate
lazy from glibguard.runtime.transformers_pipeline import guarded_pipeline

Outcome = Verdict | GlibGuardError
#: The mildest action that sends a turn to the fallback.
FallbackOn = Literal["abstain", "flag"]
#: Takes a stream's text as it is released, and then its outcome.
Sink = Callable[[TextEvent | Outcome], object]
#: A question, its answer and perhaps its context, in that order or under those names.
Logged = Sequence[Any] | Mapping[str, Any]


class GuardedGenerator:
    """A model that answers, flags or abstains. It is safe to share between threads, and never changes the model.

    The `options` of its methods are `context`, `choices`, `seed`, `max_new_tokens` (256), `temperature` (0), `top_p`,
    `stop`, `tools`, `reasoning_effort`, `max_reasoning_tokens`, `chat_template_kwargs`, `whole_draft`, `turn_id`, and
    any other option of the back end, such as `repetition_penalty`. A draft that is sure to be withheld is stopped
    there, unless `whole_draft` is true.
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
        fallback: GuardedGenerator | None = None,
        fallback_on: FallbackOn = "abstain",
    ) -> None:
        """`model` is a transformers model, or a `Backend` with no `tokenizer`. For a model that reads images,
        `tokenizer` is its processor. `allow_mismatch` accepts a calibration that was made for another model, judge or
        locator, and drops its promise. `fallback` answers in this model's place when it abstains, or with
        `fallback_on="flag"` also when it flags or trims."""
        if not isinstance(fallback, GuardedGenerator | None):
            raise InputError(f"fallback cannot be a {type(fallback).__name__}. Pass another GuardedGenerator.")
        if fallback_on not in get_args(FallbackOn):
            raise InputError(f"fallback_on must be 'abstain' or 'flag', not {fallback_on!r}.")
        if tokenizer is not None or not hasattr(model, "open"):
            model = LocalBackend(model, tokenizer)
        self.backend: Backend = model
        self.on_verdict, self.fallback, self.fallback_on = on_verdict, fallback, fallback_on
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
        `image_options` go to the image processor of a model that reads images.
        """
        known = {*inspect.signature(GuardedGenerator).parameters, *inspect.signature(cls).parameters}
        ours = {key: settings.pop(key) for key in known & settings.keys()}
        return cls(LocalBackend.from_pretrained(name, device=device, dtype=dtype, **settings), **ours)

    @classmethod
    def from_server(
        cls,
        url: str,
        *,
        model: str | None = None,
        api_key: str | Callable[[], str] | None = None,
        timeout: float | None = None,
        **settings: Any,
    ) -> Self:
        """Guard a model behind an OpenAI-compatible server, such as vLLM. `timeout` is in seconds.

        With no `verifier`, the model sits a short exam on the first turn with evidence, and verifies if it passes.
        """
        limit: dict[str, Any] = {} if timeout is None else {"timeout": timeout}
        backend = RemoteBackend(url, model=model, api_key=api_key, **limit)
        if settings.get("verifier") is None:
            settings["verifier"] = server_verifier(backend, settings.get("calibration"))
        return cls(backend, **settings)

    @property
    def policy(self) -> GhostGuard:
        """The policy in force."""
        return self.checker.policy

    @property
    def calibration(self) -> Calibration | None:
        """The calibration in force."""
        return self.checker.calibration

    @property
    def identity(self) -> dict[str, str]:
        """What a calibration of this guard depends on."""
        return {**self.backend.identity, **self.checker.identity}

    @property
    def streams_live(self) -> bool:
        """Whether `live=True` is allowed: no draft can be withheld or replaced."""
        return not self.policy.can_withhold and self.fallback is None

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
        asked = list(_as_rows(prompts))
        rows = zip(asked, row_contexts(options.pop("context", None), len(asked)), strict=True)
        build: Callable[..., Request] = partial(Request.build, **_shared(options))
        return list(self._many(rows, lambda row: build(row[0], context=row[1]), return_errors))

    def check_many(self, rows: Iterable[Logged], *, return_errors: bool = False, **options: Any) -> Iterator[Outcome]:
        """`check` in batches, lazily and in order, so that memory stays flat over any number of rows."""
        return self._many(rows, partial(Request.for_row, **_shared(options)), return_errors)

    async def aask(self, prompt: Prompt, **options: Any) -> Verdict:
        """`ask` without blocking the event loop. Concurrent calls are batched, and cancelling one stops its work."""
        return await self._awaited(Request.build(prompt, **options))

    async def acheck(self, question: Prompt, answer: str, context: Context = None, **options: Any) -> Verdict:
        """`check`, in the manner of `aask`."""
        return await self._awaited(Request.for_answer(question, answer, context=context, **options))

    def stream(self, prompt: Prompt, *, live: bool | None = False, **options: Any) -> Generator[Event]:
        """Text events, then one verdict. Each claim is released once the policy can no longer withhold it.

        `live=True` releases every token as it is written, and needs a policy that only flags. `live=None` releases
        nothing before the verdict. Closing the stream stops it.
        """
        return self._events(self._streamable(prompt, live, options), live)

    def astream(self, prompt: Prompt, *, live: bool | None = False, **options: Any) -> AsyncGenerator[Event]:
        """`stream`, in the manner of `aask`."""
        return self._aevents(self._streamable(prompt, live, options), live)

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """In place of `model.generate`. An abstained row holds the abstention message, and nothing of its draft.

        With `return_dict_in_generate=True` the output also has `verdicts`. `context`, `choices` and `seed` are ours.
        The output is this model's tokens, so no row goes to the fallback.
        """
        return guarded_generate(self.backend, self.checker, self._deliver, args, kwargs)

    def pipeline(self, **options: Any) -> Any:
        """A transformers text-generation pipeline that writes through `generate`. `options` are the pipeline's."""
        return guarded_pipeline(self.backend, self.generate, options)

    def calibrate(
        self,
        questions: Iterable[Prompt | Example],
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
        rows = gather(self.backend, self.checker, questions, answers, max_error, options, on_progress)
        return calibrate(self.checker, self.identity, rows, max_error=max_error)

    def _one(self, request: Request) -> Verdict:
        started = time.perf_counter()
        return self._deliver(self._run([Attempt(self.backend, self.checker, request)])[0], started, request)

    def _many[T](self, rows: Iterable[T], build: Callable[[T], Request], return_errors: bool) -> Iterator[Outcome]:
        for batch in batches(_as_rows(rows), self.backend.batch_size * self.backend.concurrency):
            started, built = time.perf_counter(), [_or_error(build, row) for row in batch]
            requests = [one for one in built if isinstance(one, Request)]
            outcomes = iter(self._run([Attempt(self.backend, self.checker, request) for request in requests]))
            for one in built:
                request, outcome = (one, next(outcomes)) if isinstance(one, Request) else (None, one)
                if return_errors and isinstance(outcome, GlibGuardError):
                    self._trace(outcome, started, request)
                    yield outcome
                else:
                    yield self._deliver(outcome, started, request)

    def _run(self, attempts: Sequence[Attempt]) -> list[Outcome]:
        """Each attempt's outcome, in order. Those that go on to the fallback go as one batch."""
        outcomes = run_each(self.backend, attempts, Attempt.task)
        retries = {i: retry for i, one in enumerate(attempts) if (retry := self._on_fallback(one, outcomes[i]))}
        if self.fallback and retries:
            for i, outcome in zip(retries, self.fallback._run(list(retries.values())), strict=True):
                outcomes[i] = outcome
        return outcomes

    def _on_fallback(self, attempt: Attempt, outcome: Outcome) -> Attempt | None:
        """The fallback's attempt, if it gets one. A reply that a provider's filter stopped is not sought elsewhere."""
        if self.fallback is None or attempt.request.answer is not None or not isinstance(outcome, Verdict):
            return None
        if outcome.action not in (Action.ABSTAIN, self.fallback_on) or outcome.cause is Cause.FILTERED:
            return None
        # A conversation has one abstention message, so that later turns recognise it.
        policy = replace(self.fallback.policy, abstention_message=attempt.checker.policy.abstention_message)
        checker = replace(self.fallback.checker, policy=policy)
        return Attempt(self.fallback.backend, checker, attempt.request, outcome, attempt.needs_check)

    async def _awaited(self, request: Request) -> Verdict:
        async with aclosing(self._aevents(request, None)) as events:
            (verdict,) = [event.verdict async for event in events if isinstance(event, VerdictEvent)]
        return verdict

    def _events(self, request: Request, live: bool | None) -> Generator[Event]:
        started, inbox = time.perf_counter(), queue.SimpleQueue[TextEvent | Outcome]()
        with self._in_background(request, inbox.put, live, started):
            while isinstance(item := inbox.get(), TextEvent):
                yield item
        yield VerdictEvent(self._deliver(item, started, request))

    async def _aevents(self, request: Request, live: bool | None) -> AsyncGenerator[Event]:
        started, inbox = time.perf_counter(), asyncio.Queue[TextEvent | Outcome]()
        loop = asyncio.get_running_loop()

        def put(item: TextEvent | Outcome) -> None:
            # The caller's loop may have closed, which must not fail the rest of the batch.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(inbox.put_nowait, item)

        with self._in_background(request, put, live, started):
            while isinstance(item := await inbox.get(), TextEvent):
                yield item
        yield VerdictEvent(self._deliver(item, started, request))

    @contextmanager
    def _in_background(self, request: Request, sink: Sink, live: bool | None, started: float) -> Iterator[None]:
        """Run a request on a worker thread. It is cancelled if the caller stops reading before it has an outcome."""
        self._submit(Attempt(self.backend, self.checker, request), sink, live)
        try:
            yield
        except BaseException:
            self._trace(cancellation(), started, request)
            raise
        finally:
            request.cancelled.set()

    def _submit(self, attempt: Attempt, sink: Sink, live: bool | None) -> None:
        gate = Gate(attempt.needs_check, sink, live=bool(live))

        def on_done(outcome: Outcome) -> None:
            if self.fallback and not gate.released and (retry := self._on_fallback(attempt, outcome)):
                self.fallback._submit(retry, sink, live)
            else:
                gate.end(outcome)

        # If a flag sends the turn to the fallback, the last claim can still replace the whole reply.
        by_claim = live is False and not (self.fallback and self.fallback_on == "flag")
        task = attempt.task(gate.passed if by_claim else None)
        request = task.request if live is None else replace(task.request, on_token=gate.token)
        self._batcher.submit(replace(task, request=request, on_done=on_done))

    def _deliver(self, outcome: Outcome | None, started: float, request: Request | None = None) -> Verdict:
        """Raise an error, or time a verdict and pass it to `on_verdict`."""
        assert outcome is not None, "The driver gives every task an outcome."
        seconds = self._trace(outcome, started, request)
        if not isinstance(outcome, Verdict):
            raise outcome
        verdict = replace(outcome, usage=replace(outcome.usage, seconds=seconds))
        if self.on_verdict:
            self.on_verdict(verdict)
        return verdict

    def _trace(self, outcome: Outcome, started: float, request: Request | None) -> float:
        """Write the turn's span. Returns the seconds that the turn took."""
        seconds = time.perf_counter() - started
        trace_turn(request, outcome, seconds, getattr(self.backend, "url", None))
        return seconds

    def _streamable(self, prompt: Prompt, live: bool | None, options: Mapping[str, Any]) -> Request:
        if live and not self.streams_live:
            raise InputError(
                "Live text cannot be taken back. Use a policy that only flags: GhostGuard(abstain_above=None), "
                "and no fallback."
            )
        return Request.build(prompt, **options)


def _shared(options: dict[str, Any]) -> dict[str, Any]:
    if options.get("turn_id") is not None:
        raise InputError("Each row gets a turn id of its own. Leave turn_id out.")
    return options


def _as_rows[T](rows: Iterable[T]) -> Iterable[T]:
    if isinstance(rows, str | Mapping) or not isinstance(rows, Iterable):
        raise InputError("Pass a list of rows. For one, call ask() or check().")
    return rows


def _or_error[T](build: Callable[[T], Request], row: T) -> Request | GlibGuardError:
    try:
        return build(row)
    except GlibGuardError as error:
        return error
