"""Recording each question's draft and complete samples, so that scores and policies can be replayed without a model."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

from glibguard.calibration.fitting import Observation
from glibguard.engine.backend import Backend
from glibguard.engine.driver import Program, Task, draft_only, run_each
from glibguard.engine.request import Request
from glibguard.engine.sampling import Wave
from glibguard.errors import GlibGuardError, InputError
from glibguard.generation import Generation
from glibguard.grading.examples import Example

SENTENCE_INSTRUCTION = "Answer in one short sentence."
_P_TRUE = "Is the proposed answer to this question true? Reply Yes or No.\n\n{}Question: {}\nProposed answer: {}"


@dataclass(frozen=True)
class RecordingSettings:
    """How a run's generations are made."""

    instruction: str = SENTENCE_INSTRUCTION
    max_new_tokens: int = 48
    samples: int = 10
    seed: int = 0
    #: Whether to ask the model about its own draft, for the P(True) baseline.
    p_true: bool = True

    def request(self, example: Example) -> Request:
        """The request for one example. A logged answer was not written under our instruction, so it gets none."""
        instruction = self.instruction if example.answer is None else ""
        return example.request(instruction, max_new_tokens=self.max_new_tokens, seed=self.seed)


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

    def observation(self, settings: RecordingSettings) -> Observation | GlibGuardError:
        """What a calibration can be fitted on."""
        if self.draft is None:
            return InputError(self.error)
        return Observation.graded(self.example, settings.request(self.example), self.draft, self.samples)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON: one line of a run file."""
        return {
            **{name: value for name, value in vars(self).items() if name != "outage" or value},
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
        }
        return cls(**{**data, **parsed})


def is_outage(outcome: object) -> bool:
    """Whether a row failed through no fault of its own."""
    return isinstance(outcome, GlibGuardError) and not isinstance(outcome, InputError)


def record_batch(backend: Backend, examples: Sequence[Example], settings: RecordingSettings) -> list[Record]:
    """One record per example, in order."""
    started = time.perf_counter()
    outcomes = run_each(backend, examples, lambda e: Task(settings.request(e), partial(_draw, e, settings)))
    records = [
        outcome if isinstance(outcome, Record) else Record(example, error=str(outcome), outage=is_outage(outcome))
        for example, outcome in zip(examples, outcomes, strict=True)
    ]
    seconds = (time.perf_counter() - started) / len(examples)
    p_true = _p_true(backend, records) if settings.p_true else [None] * len(records)
    return [replace(record, seconds=seconds, p_true=p) for record, p in zip(records, p_true, strict=True)]


def _draw(example: Example, settings: RecordingSettings, draft: Generation) -> Program[Record]:
    samples = (yield Wave(0, settings.samples, settings.max_new_tokens)) if settings.samples else ()
    return Record(example, draft, tuple(samples))


def _p_true(backend: Backend, records: Sequence[Record]) -> list[float | None]:
    """The probability that the model calls its draft true (Kadavath et al. 2022), where the back end can score text."""

    def start(record: Record) -> Task[Generation]:
        if record.draft is None:
            raise InputError(record.error)
        passages = "".join(f"{passage}\n\n" for passage in record.example.context or ())
        question = _P_TRUE.format(passages, record.example.question, record.draft.text)
        return Task(Request.for_answer(question, "Yes"), draft_only)

    def probability(scored: object) -> float | None:
        logprob = scored.trace.logprob if isinstance(scored, Generation) else None
        return None if logprob is None or math.isnan(logprob.sum()) else math.exp(logprob.sum())

    return list(map(probability, run_each(backend, records, start)))
