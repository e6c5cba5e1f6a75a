"""What a calibration is fitted on: a question's draft and samples, with its label."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from glibguard.errors import CalibrationError, GlibGuardError, InputError
from glibguard.grading.examples import Example
from glibguard.grading.grader import Grader
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sample_memo import SampleMemo
from glibguard.turn.sampling import Program, replay
from glibguard.turn.transcript import Draws
from glibguard.verdict import Action, Verdict

FEWEST_QUESTIONS = 10
FEWEST_LABELS = 20


@dataclass(frozen=True)
class Observation:
    """One question's generations, and whether its draft was wrong where that is known."""

    request: Request
    draft: Generation
    samples: Sequence[Generation]
    wrong: bool | None = None
    conversation: str | None = None
    #: The characters of the draft that are wrong, where a label gives them.
    wrong_spans: tuple[tuple[int, int], ...] | None = None
    #: The samples at its facts, and whatever a server drew for a recorded turn.
    draws: Draws = field(default_factory=dict)

    @classmethod
    def graded(
        cls,
        example: Example,
        request: Request,
        draft: Generation,
        samples: Sequence[Generation],
        branches: Draws | None = None,
    ) -> Self:
        """The row for an example, graded if it has gold answers."""
        right = Grader().label(example, draft.reply)
        wrong = None if right is None else not right
        draws = {**(branches or {}), **(example.transcript.draws if example.transcript else {})}
        request, draft = example.as_written(request, draft)
        return cls(request, draft, samples, wrong, example.conversation, example.wrong_spans, draws)

    def replay[T](self, program: Program[T]) -> T:
        """Run a program on this row's samples."""
        return replay(SampleMemo(self.draws).run(program), self.samples)

    def is_wrong_in(self, start: int, end: int) -> bool:
        """Whether any of these characters is labelled wrong."""
        return any(first < end and start < last for first, last in self.wrong_spans or ())

    def serves_error(self, verdict: Verdict) -> bool:
        """Whether a verdict that does not abstain serves something wrong. Trimming must remove every wrong span."""
        if not verdict.withholds or not self.wrong_spans:
            return bool(self.wrong)
        return any(
            {claim.action for claim in verdict.claims if claim.start < end and start < claim.end} != {Action.ABSTAIN}
            for start, end in self.wrong_spans
        )


#: A row that could be used, or why it could not.
Observed = Observation | GlibGuardError


def first_failure(rows: Sequence[Observed]) -> str:
    """A sentence to end an error with, if any row failed."""
    return next((f" The first that failed: {row}" for row in rows if not isinstance(row, Observation)), "")


def require_enough(questions: int, labels: int, max_error: float | None, detail: str = "") -> None:
    """Raise unless there are enough rows for a calibration, and enough labels for `max_error`."""
    if max_error is not None and not (isinstance(max_error, float) and 0 < max_error < 1):
        raise InputError(f"max_error must be above 0 and below 1, such as 0.1, not {max_error!r}.")
    if questions < FEWEST_QUESTIONS:
        raise CalibrationError(
            f"{questions} usable questions are too few to calibrate on. Give at least {FEWEST_QUESTIONS}, "
            f"and about 50 if you can.{detail}"
        )
    if max_error is not None and labels < FEWEST_LABELS:
        raise CalibrationError(
            f"max_error needs gold answers, and {labels} questions have them. Give at least {FEWEST_LABELS} with "
            "answers=; a promise usually takes several hundred."
        )
