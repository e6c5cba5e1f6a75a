"""`GuardedGenerator`: the ways of calling the guard. Each one drives the same `Checker.check`."""

import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, get_args, overload

from glibguard.backends.base import Backend
from glibguard.errors import InputError
from glibguard.judges import Judge
from glibguard.locators import Locator
from glibguard.models.loading import DEFAULT_MODEL
from glibguard.policy import GhostGuard
from glibguard.risk.calibration import Calibration
from glibguard.runtime.batcher import Batcher
from glibguard.runtime.defaults import build_checker, server_verifier
from glibguard.runtime.delivery import Delivery, as_rows
from glibguard.runtime.runner import FallbackOn, Outcome, Runner
from glibguard.runtime.streaming import Event
from glibguard.triage import Triage
from glibguard.turn.conversation import Context, row_contexts
from glibguard.turn.messages import Prompt
from glibguard.turn.request import Request
from glibguard.verdict import Verdict
from glibguard.verifier import Verifier

if TYPE_CHECKING:
    from glibguard.grading.examples import Example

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
        fallback: "GuardedGenerator | None" = None,
        fallback_on: FallbackOn = "abstain",
    ) -> None:
        """`model` is a transformers model, or a `Backend` with no `tokenizer`. For a model that reads pictures,
        `tokenizer` is its processor. `allow_mismatch` accepts a calibration that was made for another model, judge or
        locator, and drops its promise. `fallback` answers in this model's place when it abstains, or with
        `fallback_on="flag"` also when it flags or trims."""
        if not isinstance(fallback, GuardedGenerator | None):
            raise InputError(f"fallback cannot be a {type(fallback).__name__}. Pass another GuardedGenerator.")
        if fallback_on not in get_args(FallbackOn):
            raise InputError(f"fallback_on must be 'abstain' or 'flag', not {fallback_on!r}.")
        if tokenizer is not None or not hasattr(model, "open"):
            from glibguard.backends.local.backend import LocalBackend

            model = LocalBackend(model, tokenizer)
        self.backend: Backend = model
        self.on_verdict, self.fallback, self.fallback_on = on_verdict, fallback, fallback_on
        parts: dict[str, Any] = {"judge": judge, "locator": locator, "triage": triage, "verifier": verifier}
        self.checker = build_checker(
            policy=policy, calibration=calibration, model=self.backend, allow_mismatch=allow_mismatch, **parts
        )
        behind = fallback._runner.abstaining_with(self.policy.abstention_message) if fallback else None
        self._runner: Runner = Runner(self.backend, self.checker, Batcher(self.backend), behind, fallback_on)

    @classmethod
    def from_pretrained(
        cls, name: str = DEFAULT_MODEL, *, device: str | None = None, dtype: Any = None, **settings: Any
    ) -> Self:
        """Load a model by name or path, on the device and in the precision that suit this machine.

        `settings` that are not the guard's go to transformers: `device_map`, `quantization_config`, `revision`...
        `image_options` go to the image processor of a model that reads pictures.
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
        api_key: str | Callable[[], str] | None = None,
        timeout: float | None = None,
        **settings: Any,
    ) -> Self:
        """Guard a model behind an OpenAI-compatible server, such as vLLM. `timeout` is in seconds.

        With no `verifier`, the model sits a short exam on the first turn with evidence, and verifies if it passes.
        """
        from glibguard.backends.remote import RemoteBackend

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
        return self._delivery.one(Request.build(prompt, **options))

    def check(self, question: Prompt, answer: str, context: Context = None, **options: Any) -> Verdict:
        """Judge an answer that was written elsewhere, by this model's lights."""
        return self._delivery.one(Request.for_answer(question, answer, context=context, **options))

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
        asked = list(as_rows(prompts))
        rows = zip(asked, row_contexts(options.pop("context", None), len(asked)), strict=True)
        build: Callable[..., Request] = partial(Request.build, **_shared(options))
        return list(self._delivery.many(rows, lambda row: build(row[0], context=row[1]), return_errors))

    def check_many(self, rows: Iterable[Logged], *, return_errors: bool = False, **options: Any) -> Iterator[Outcome]:
        """`check` in batches, lazily and in order, so that memory stays flat over any number of rows."""
        return self._delivery.many(rows, partial(Request.for_row, **_shared(options)), return_errors)

    async def aask(self, prompt: Prompt, **options: Any) -> Verdict:
        """`ask` without blocking the event loop. Concurrent calls are batched, and cancelling one stops its work."""
        return await self._delivery.awaited(Request.build(prompt, **options))

    async def acheck(self, question: Prompt, answer: str, context: Context = None, **options: Any) -> Verdict:
        """`check`, in the manner of `aask`."""
        return await self._delivery.awaited(Request.for_answer(question, answer, context=context, **options))

    def stream(self, prompt: Prompt, *, live: bool | None = False, **options: Any) -> Generator[Event, None, None]:
        """Text events, then one verdict. Each claim is released once the policy can no longer withhold it.

        `live=True` releases every token as it is written, and needs a policy that only flags. `live=None` releases
        nothing before the verdict. Closing the stream stops it.
        """
        return self._delivery.events(self._streamable(prompt, live, options), live)

    def astream(self, prompt: Prompt, *, live: bool | None = False, **options: Any) -> AsyncGenerator[Event, None]:
        """`stream`, in the manner of `aask`."""
        return self._delivery.aevents(self._streamable(prompt, live, options), live)

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """In place of `model.generate`. An abstained row holds the abstention message, and nothing of its draft.

        With `return_dict_in_generate=True` the output also has `verdicts`. `context`, `choices` and `seed` are ours.
        The output is this model's tokens, so no row goes to the fallback.
        """
        from glibguard.runtime.generate import guarded_generate

        return guarded_generate(self.backend, self._runner, self._delivery.deliver, args, kwargs)

    def pipeline(self, **options: Any) -> Any:
        """A transformers text-generation pipeline that writes through `generate`. `options` are the pipeline's."""
        from glibguard.runtime.transformers_pipeline import guarded_pipeline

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
        from glibguard.calibration.fitting import calibrate
        from glibguard.calibration.gathering import gather

        rows = gather(self.backend, self.checker, questions, answers, max_error, options, on_progress)
        return calibrate(self.checker, self.identity, rows, max_error=max_error)

    @property
    def _delivery(self) -> Delivery:
        return Delivery(self._runner, self.on_verdict)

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
