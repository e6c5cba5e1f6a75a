"""Recording each question's draft and complete samples, so that scores and policies can be replayed without a model."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from glibguard.backends.base import Backend
from glibguard.backends.driver import Task, draft_only, run_each
from glibguard.calibration.branches import draw_branches
from glibguard.calibration.observations import Observation, Observed
from glibguard.errors import GlibGuardError, InputError
from glibguard.grading.examples import Example
from glibguard.pipeline import Checker
from glibguard.turn.generation import Generation
from glibguard.turn.messages import images_in, with_parts
from glibguard.turn.request import Request
from glibguard.turn.sampling import Program, SampleRequest
from glibguard.turn.transcript import Draws, draws_from_dict, draws_to_dict

SENTENCE_INSTRUCTION = "Answer in one short sentence."
NO_ANSWER = "There is no answer to check. Fill in `answer`."
_SAMPLES = 10
_P_TRUE = "Is the proposed answer to this question true? Reply Yes or No.\n\n{}Question: {}\nProposed answer: {}"


@dataclass(frozen=True)
class RecordingSettings:
    """How a run's generations are made."""

    instruction: str = SENTENCE_INSTRUCTION
    max_new_tokens: int = 48
    #: `None` is ten, or none for a logged answer that has evidence, since the guard draws none for that.
    samples: int | None = None
    seed: int = 0
    #: Whether to ask the model about its own draft, for the P(True) baseline. `None` asks wherever `None` samples.
    p_true: bool | None = None
    #: As for `GuardedGenerator.ask`.
    reasoning_effort: str | None = None
    max_reasoning_tokens: int | None = None

    def request(self, example: Example) -> Request:
        """The request for one example. A logged answer was not written under our instruction, so it gets none."""
        instruction = self.instruction if example.answer is None else ""
        reasoning = {"reasoning_effort": self.reasoning_effort, "max_reasoning_tokens": self.max_reasoning_tokens}
        return example.request(instruction, max_new_tokens=self.max_new_tokens, seed=self.seed, **reasoning)

    def samples_for(self, example: Example) -> int:
        """How many samples to draw for a usable example."""
        return _SAMPLES * _from_memory(example) if self.samples is None else self.samples

    def p_true_for(self, example: Example) -> bool:
        """Whether to ask the model about a usable example's draft."""
        return _from_memory(example) if self.p_true is None else self.p_true


def _from_memory(example: Example) -> bool:
    """False for a logged answer that its own evidence settles."""
    turn = example.request().turn
    return example.answer is None or turn.may_rest_on_memory


@dataclass(frozen=True)
class Record:
    """One example's generations, or why there are none."""

    example: Example
    draft: Generation | None = None
    samples: tuple[Generation, ...] = ()
    p_true: float | None = None
    #: This row's share of its batch's time.
    seconds: float = 0.0
    error: str | None = None
    #: Whether the error was the model's or its server's and not the row's, so that another try may succeed.
    outage: bool = False
    #: The samples that go on from each fact of the draft.
    branches: Draws = field(default_factory=dict)

    def observation(self, settings: RecordingSettings) -> Observed:
        """What a calibration can be fitted on."""
        if self.draft is None:
            return InputError(self.error)
        return Observation.graded(self.example, settings.request(self.example), self.draft, self.samples, self.branches)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON: one line of a run file."""
        fields = vars(self) | {"branches": draws_to_dict(self.branches)}
        return {
            **{name: value for name, value in fields.items() if name not in ("outage", "branches") or value},
            "example": self.example.to_dict(),
            "draft": None if self.draft is None else self.draft.to_dict(),
            "samples": [sample.to_dict() for sample in self.samples],
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        parsed = {
            "example": Example.from_dict(data["example"]),
            "draft": None if data["draft"] is None else Generation.from_dict(data["draft"]),
            "samples": tuple(map(Generation.from_dict, data["samples"])),
            "branches": draws_from_dict(data.get("branches", {})),
        }
        return cls(**{**data, **parsed})


def is_outage(outcome: object) -> bool:
    """Whether a row failed through no fault of its own."""
    return isinstance(outcome, GlibGuardError) and not isinstance(outcome, InputError)


def record_batch(
    backend: Backend, examples: Sequence[Example], settings: RecordingSettings, checker: Checker | None = None
) -> list[Record]:
    """One record per example, in order. `checker` finds the facts to draw branches at."""

    def draw(example: Example, request: Request, draft: Generation) -> Program[Record]:
        if not (count := settings.samples_for(example)):
            return Record(example, draft)
        samples = yield SampleRequest(0, count, settings.max_new_tokens)
        branches = (yield from draw_branches(checker, example, request, draft)) if checker else {}
        return Record(example, draft, tuple(samples), branches=branches)

    def start(example: Example) -> Task[Record]:
        example.require_writer(backend.identity)
        request = settings.request(example)
        return Task(request, partial(draw, example, request))

    started = time.perf_counter()
    outcomes = run_each(backend, examples, start)
    records = [
        outcome if isinstance(outcome, Record) else Record(example, error=str(outcome), outage=is_outage(outcome))
        for example, outcome in zip(examples, outcomes, strict=True)
    ]
    seconds = (time.perf_counter() - started) / len(examples)
    asked = {i: one for i, one in enumerate(records) if one.draft is not None and settings.p_true_for(one.example)}
    p_true = dict(zip(asked, _p_true(backend, list(asked.values())) if asked else (), strict=True))
    return [replace(record, seconds=seconds, p_true=p_true.get(i)) for i, record in enumerate(records)]


def _p_true(backend: Backend, records: Sequence[Record]) -> list[float | None]:
    """The probability that the model calls its draft true (Kadavath et al. 2022), where the back end can score text."""

    def start(record: Record) -> Task[Generation]:
        assert record.draft is not None
        passages = "".join(f"{passage}\n\n" for passage in record.example.context or ())
        question = _P_TRUE.format(passages, record.example.question, record.draft.text)
        asked = with_parts({"role": "user"}, [*images_in(record.example.messages()), question])
        return Task(Request.for_answer([asked], "Yes"), draft_only)

    def probability(scored: object) -> float | None:
        logprob = scored.trace.logprob if isinstance(scored, Generation) else None
        return None if logprob is None or math.isnan(logprob.sum()) else math.exp(logprob.sum())

    return list(map(probability, run_each(backend, records, start)))
