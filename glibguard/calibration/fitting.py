"""Fitting a calibration: energy scales without labels, and weights and a promise with them."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from glibguard.calibration.file import Calibration, Promise, fit_tau
from glibguard.calibration.promise import CONFIDENCE, choose_threshold
from glibguard.conversation import Prompt, as_messages, as_texts
from glibguard.engine.backend import Backend
from glibguard.engine.driver import Program, Task, batches, replay, run_each
from glibguard.engine.request import Request
from glibguard.engine.sampling import Wave
from glibguard.errors import CalibrationError, GlibGuardError, InputError
from glibguard.generation import Generation
from glibguard.grading.examples import Example
from glibguard.grading.grader import Grader
from glibguard.method.checker import Checker
from glibguard.method.reading import read
from glibguard.method.risk import BIASES, SCALED, RiskModel, Weights
from glibguard.method.weighing import Case, weigh
from glibguard.policy import GhostGuard, PaperPolicy
from glibguard.text.words import split_words
from glibguard.verdict import Action

FEWEST_QUESTIONS = 10
FEWEST_LABELS = 20

_UNLABELLED_SAMPLES = 4
_FITTING_SHARE = 0.4
# The precision of the normal prior that holds each weight near its default while labels are few.
_PRIOR_PRECISION = 2.0


@dataclass(frozen=True)
class Observation:
    """One question's generations, and whether its draft was wrong where that is known."""

    request: Request
    draft: Generation
    samples: Sequence[Generation]
    wrong: bool | None = None
    conversation: str | None = None

    @classmethod
    def graded(
        cls, example: Example, request: Request, draft: Generation, samples: Sequence[Generation]
    ) -> "Observation":
        """The row for an example, graded if it has gold answers."""
        right = Grader().label(example, draft.reply)
        return cls(request, draft, samples, None if right is None else not right, example.conversation)


def gather(
    backend: Backend,
    checker: Checker,
    questions: Iterable[Prompt | Example],
    answers: Iterable[str | Sequence[str]] | None,
    max_error: float | None,
    options: Mapping[str, Any],
    on_progress: Callable[[int], object] | None = None,
) -> list[Observation | GlibGuardError]:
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
    _require_enough(len(examples), labels, max_error)
    if max_error is not None and isinstance(checker.policy, PaperPolicy):
        raise InputError(
            "max_error sets a threshold on the risk, which GhostGuard.paper() does not use. Use GhostGuard()."
        )
    count = checker.policy.max_samples if labels >= FEWEST_LABELS else _UNLABELLED_SAMPLES

    def draw(example: Example, request: Request, draft: Generation) -> Program[Observation]:
        case = Case(request, draft, read(request.turn, draft))
        whole = isinstance(checker.policy, PaperPolicy) or not case.reading.answers
        wave = Wave(0, count, request.decoding.max_new_tokens) if whole else case.wave(count)
        return Observation.graded(example, request, draft, (yield wave) if count else ())

    def start(example: Example) -> Task[Observation]:
        request = example.request(**options)
        return Task(request, partial(draw, example, request))

    rows: list[Observation | GlibGuardError] = []
    for batch in batches(examples, backend.batch_size * backend.concurrency):
        rows += run_each(backend, batch, start)
        if on_progress:
            on_progress(len(batch))
    return rows


def _example(number: int, question: Prompt | Example) -> Example:
    if isinstance(question, Example):
        return question
    try:
        *history, last = as_messages(question)
    except InputError as error:
        return Example(str(number), "", problem=str(error))
    return Example(str(number), last["content"], tuple(history))


def _require_enough(questions: int, labels: int, max_error: float | None, detail: str = "") -> None:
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


def calibrate(
    checker: Checker,
    identity: Mapping[str, str],
    outcomes: Sequence[Observation | GlibGuardError],
    *,
    max_error: float | None = None,
) -> Calibration:
    """Fit on generations that are already made."""
    rows = [row for row in outcomes if isinstance(row, Observation)]
    labelled = [row for row in rows if row.wrong is not None]
    failure = next((f" The first that failed: {row}" for row in outcomes if not isinstance(row, Observation)), "")
    _require_enough(len(rows), len(labelled), max_error, failure)
    checker = replace(checker, calibration=None)
    fitting, testing = (rows, []) if max_error is None else split(labelled)

    model = fit_scales(checker, fitting)
    if has_labels := len(labelled) >= FEWEST_LABELS:
        model = fit_weights(checker, model, [row for row in fitting if row.wrong is not None])
    calibration = Calibration(model, dict(identity), len(rows), has_labels, skipped=len(outcomes) - len(rows))
    if max_error is None:
        return calibration

    def policy_at(threshold: float) -> GhostGuard:
        sample_above = min(checker.policy.sample_above, threshold / 2)
        return replace(checker.policy, sample_above=sample_above, flag_above=None, abstain_above=threshold)

    needed = cache(checker.needs_check)

    def tally(part: Sequence[Observation], threshold: float) -> tuple[int, int]:
        check = replace(checker, policy=policy_at(threshold), calibration=calibration).check
        verdicts = [replay(check(row.request, row.draft, needed(row.request.turn)), row.samples) for row in part]
        served = [row for row, verdict in zip(part, verdicts, strict=True) if verdict.action is not Action.ABSTAIN]
        return len(served), sum(bool(row.wrong) for row in served)

    sizes = (len(fitting), len(testing))
    threshold = choose_threshold(cache(partial(tally, fitting)), cache(partial(tally, testing)), max_error, sizes)
    promise = Promise(max_error, CONFIDENCE, policy_at(threshold), len(testing), *tally(testing, threshold))
    return replace(calibration, promise=promise)


def split(rows: Sequence[Observation]) -> tuple[list[Observation], list[Observation]]:
    """Rows to fit on, and independent rows to test on.

    Duplicates and turns of one conversation form a group, which stays on one side. The binomial bound needs independent
    trials, so each group on the testing side is represented by one of its rows.
    """
    keys: dict[object, int] = {}
    links = [(i, keys.setdefault(key, len(rows) + len(keys))) for i, row in enumerate(rows) for key in _ties(row)]
    size = len(rows) + len(keys)
    _, labels = connected_components(coo_array(([1] * len(links), tuple(zip(*links, strict=True))), shape=(size, size)))
    groups: dict[int, list[Observation]] = {}
    # Ordering by a hash shuffles the rows the same way whatever order they came in.
    for i in sorted(range(len(rows)), key=lambda i: hashlib.sha256(repr(rows[i].request.messages).encode()).digest()):
        groups.setdefault(labels[i], []).append(rows[i])
    ordered = list(groups.values())
    if len(ordered) < FEWEST_LABELS:
        raise CalibrationError(
            f"Without duplicates and turns of one conversation there are {len(ordered)} labelled questions. "
            f"Give at least {FEWEST_LABELS}; a promise usually takes several hundred."
        )
    edge = round(_FITTING_SHARE * len(ordered))
    return [row for group in ordered[:edge] for row in group], [group[0] for group in ordered[edge:]]


def _ties(row: Observation) -> list[object]:
    """What a row shares with its duplicates, and with the other turns of its conversation."""
    asked = [message["content"] for message in row.request.messages if message["role"] == "user"]
    for passage in row.request.turn.context or ():
        asked = [text.replace(passage, "") for text in asked]
    opening = (row.request.turn.context, *(word.key for word in split_words(asked[0])))
    return [opening] if row.conversation is None else [opening, row.conversation]


def _cases(checker: Checker, model: RiskModel, rows: Sequence[Observation]) -> list[tuple[Observation, Case]]:
    cases = [(row, Case(row.request, row.draft, read(row.request.turn, row.draft, checker.locator))) for row in rows]
    cases = [(row, case) for row, case in cases if case.reading.answers]
    if not cases:
        raise CalibrationError("The model gave no answer to any question. Check it, or raise max_new_tokens.")
    for _, case in cases:
        checker.score(case, model)
    return cases


def fit_scales(checker: Checker, rows: Sequence[Observation]) -> RiskModel:
    """tau, and the median and spread of the signals that have no fixed scale. One with no spread is left out."""
    model, scales = RiskModel(), {}
    cases = _cases(checker, model, rows)
    for name in SCALED:
        values = [value for _, case in cases if (value := getattr(case.deciding.signals, name)) is not None]
        if values and (spread := float(np.std(values))) > 1e-6:
            scales[name] = (float(np.median(values)), spread)
    energies = [
        energy for row, case in cases if (energy := replace(case, samples=list(row.samples)).energy) is not None
    ]
    return replace(model, tau=fit_tau(energies) if energies else model.tau, scales=scales)


def fit_weights(checker: Checker, model: RiskModel, rows: Sequence[Observation]) -> RiskModel:
    """The most probable weights, from each draft with no samples, with a first wave and with all of its samples."""
    terms, wrong, shares = [], [], []
    for row, case in _cases(checker, model, rows):
        counts = sorted({0, min(3, len(row.samples)), len(row.samples)})
        for count in counts:
            replay(weigh(case, GhostGuard.exhaustive(count), model, partial(checker.support, case)), row.samples)
            claim = case.deciding
            terms.append(model.terms(claim.signals, count, claim.posterior.answer_mass if claim.posterior else 0.0))
            wrong.append(float(bool(row.wrong)))
            shares.append(1 / len(counts))
    x, y, share, prior = np.array(terms), np.array(wrong), np.array(shares), np.array(astuple(model.weights))

    def loss(weights: Any) -> tuple[float, Any]:
        z, drift = x @ weights, weights - prior
        value = share @ (np.logaddexp(0, z) - y * z) + _PRIOR_PRECISION / 2 * drift @ drift
        return value, x.T @ (share * (expit(z) - y)) + _PRIOR_PRECISION * drift

    bounds = [(None, None)] * BIASES + [(0, None)] * (len(prior) - BIASES)
    return replace(model, weights=Weights(*minimize(loss, prior, jac=True, bounds=bounds).x.tolist()))
