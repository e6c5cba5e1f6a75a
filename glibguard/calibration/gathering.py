"""Getting the rows of a calibration from a generator, or from labelled answers."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from glibguard.backends.base import Backend
from glibguard.backends.driver import Task, batches, run_each
from glibguard.calibration.branches import draw_branches
from glibguard.calibration.observations import FEWEST_LABELS, Observation, Observed, first_failure, require_enough
from glibguard.errors import CalibrationError, GlibGuardError, InputError
from glibguard.grading.examples import Example, as_spans
from glibguard.pipeline import Checker
from glibguard.turn.generation import Generation
from glibguard.turn.messages import Prompt, as_messages, as_texts
from glibguard.turn.request import Request
from glibguard.turn.sampling import Program, SampleRequest

_UNLABELLED_SAMPLES = 4
#: How many requests a verifier's server is sent at once.
_REQUESTS = 8


def gather(
    backend: Backend,
    checker: Checker,
    questions: Iterable[Prompt | Example],
    answers: Iterable[str | Sequence[str]] | None,
    max_error: float | None,
    options: Mapping[str, Any],
    on_progress: Callable[[int], object] | None = None,
) -> list[Observed]:
    """Generate for each question. Whatever can be refused beforehand is refused before the model runs."""
    if isinstance(questions, str) or isinstance(answers, str):
        raise InputError("questions and answers must be lists, with one entry for each question.")
    examples = [_example(number, question) for number, question in enumerate(questions, 1)]
    if answers is not None:
        gold = [as_texts(answer, "Each entry of answers") for answer in answers]
        if len(gold) != len(examples):
            raise InputError(f"There are {len(examples)} questions and {len(gold)} answers. Give one for each.")
        examples = [replace(example, answers=entry) for example, entry in zip(examples, gold, strict=True)]
    labels = sum(example.labelled for example in examples)
    require_enough(len(examples), labels, max_error)
    if max_error is not None:
        checker.policy.promising(max_error, trims=False)
    count = checker.policy.max_samples if labels >= FEWEST_LABELS else _UNLABELLED_SAMPLES

    def draw(example: Example, request: Request, draft: Generation) -> Program[Observation]:
        # Whole samples, as in a recorded run: a replay ends each where the live guard would have.
        wanted = request.turn.may_rest_on_memory or checker.policy.min_samples or not checker.policy.reads_evidence
        samples = (yield SampleRequest(0, count, request.decoding.max_new_tokens)) if count and wanted else ()
        fits_facts = samples and example.labelled and labels >= FEWEST_LABELS and max_error is None
        branches = (yield from draw_branches(checker, example, request, draft)) if fits_facts else {}
        return Observation.graded(example, request, draft, samples, branches)

    def start(example: Example) -> Task[Observation]:
        example.require_writer(backend.identity)
        request = example.request(**options)
        return Task(request, partial(draw, example, request))

    rows: list[Observed] = []
    for batch in batches(examples, backend.batch_size * backend.concurrency):
        rows += run_each(backend, batch, start)
        if on_progress:
            on_progress(len(batch))
    return rows


def read_logged(
    checker: Checker,
    rows: Iterable[Mapping[str, Any] | Example],
    prepared: Callable[[Request], Request],
    max_error: float | None,
    on_progress: Callable[[int], object] | None = None,
) -> list[Observed]:
    """Have the verifier read each labelled answer, once for the whole fit. `prepared` may change or refuse a row."""
    if isinstance(rows, str | Mapping) or not isinstance(rows, Iterable):
        raise InputError("rows must be a list of labelled answers.")

    def require_labels() -> None:
        if (count := sum(isinstance(row, Observation) for row in outcomes)) < FEWEST_LABELS:
            raise CalibrationError(
                f"{count} labelled answers are too few to calibrate a verifier on. Give at least {FEWEST_LABELS}, "
                f"and a few hundred if you can.{first_failure(outcomes)}"
            )
        require_enough(count, count, max_error)

    def read(row: Observed) -> Observed:
        try:
            if isinstance(row, Observation):
                checker.replay(row.request, row.draft, ())
        except GlibGuardError as error:
            return error
        return row

    outcomes = [_logged(row, prepared) for row in rows]
    require_labels()
    with ThreadPoolExecutor(_REQUESTS if checker.verifier.reader.remote else 1) as workers:
        for number, outcome in enumerate(workers.map(read, outcomes)):
            outcomes[number] = outcome
            if on_progress:
                on_progress(1)
    require_labels()
    return outcomes


def _logged(row: Mapping[str, Any] | Example, prepared: Callable[[Request], Request]) -> Observed:
    try:
        request = prepared(row.request() if isinstance(row, Example) else Request.for_row(row))
        draft, labels = Generation(request.answer or ""), row if isinstance(row, Mapping) else {}
        if not isinstance(row, Example):
            spans = None if labels.get("wrong_spans") is None else as_spans(labels["wrong_spans"], draft.text)
            correct = None if labels.get("correct") not in (True, False) else bool(labels["correct"])
            conversation = None if labels.get("conversation") is None else str(labels["conversation"])
            row = Example("", "", answer=draft.text, correct=correct, conversation=conversation, wrong_spans=spans)
    except GlibGuardError as error:
        return error
    if not row.labelled:
        return InputError("The row has no label. Give it `correct`, as true or false, or `wrong_spans`.")
    return Observation.graded(row, request, draft, ())


def _example(number: int, question: Prompt | Example) -> Example:
    if isinstance(question, Example):
        return question
    try:
        *history, last = as_messages(question)
    except InputError as error:
        return Example(str(number), "", problem=str(error))
    return Example(str(number), last["content"], tuple(history), pictures=last.get("pictures"))
