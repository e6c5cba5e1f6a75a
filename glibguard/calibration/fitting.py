"""Fitting a calibration: energy scales without labels, and weights and a promise with them."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, TypeVar

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit

from glibguard.backends.base import Backend
from glibguard.backends.driver import Task, batches, run_each
from glibguard.calibration.branches import draw_branches, weigh_every_fact
from glibguard.claims.pieces import split_pieces
from glibguard.errors import CalibrationError, GlibGuardError, InputError
from glibguard.features.answers import sampled_answers, weigh_answers
from glibguard.features.state import CheckState, mean_energy
from glibguard.grading.examples import Example, as_spans
from glibguard.grading.grader import Grader
from glibguard.pipeline import Checker
from glibguard.policy import GhostGuard
from glibguard.risk.calibration import Calibration, Promise, fit_tau
from glibguard.risk.guarantee import CONFIDENCE, choose_threshold
from glibguard.risk.model import SCALED, WEIGHTS, RiskModel, Terms, is_bias
from glibguard.text.words import split_words
from glibguard.turn.generation import Generation
from glibguard.turn.messages import Prompt, as_messages, as_texts, images_in
from glibguard.turn.request import Request
from glibguard.turn.sample_memo import SampleMemo
from glibguard.turn.sampling import Program, SampleRequest, TooFewSamplesError, replay
from glibguard.turn.transcript import Draws
from glibguard.verdict import Action, Verdict

T = TypeVar("T")

FEWEST_QUESTIONS = 10
FEWEST_LABELS = 20

_UNLABELLED_SAMPLES = 4
_FITTING_SHARE = 0.4
#: How many requests a verifier's server is sent at once.
_REQUESTS = 8
_TOO_FEW_LABELS = (
    "Only %d rows have a label or a rating. They were ignored, since fitting the weights takes %d or more."
)
# The precision of the normal prior that holds each weight near its default while labels are few.
_PRIOR_PRECISION = 2.0
_SINGLE_WAVE = GhostGuard().first_wave
_SINGLE_PASS = GhostGuard(max_samples=0)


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
    #: The branches at its facts, and whatever a server drew for a recorded turn.
    draws: Draws = field(default_factory=dict)

    def replay(self, program: Program[T]) -> T:
        """Run a program on this row's samples."""
        return replay(SampleMemo(self.draws).run(program), self.samples)

    def is_wrong_in(self, start: int, end: int) -> bool:
        """Whether any of these characters is labelled wrong."""
        return any(first < end and start < last for first, last in self.wrong_spans or ())

    def spoils(self, verdict: Verdict) -> bool:
        """Whether what a verdict serves of this draft is wrong. A span that no withheld claim touches is served."""
        if not verdict.withholds or not self.wrong_spans:
            return bool(self.wrong)
        touched = (
            [c.action for c in verdict.claims if c.start < end and start < c.end] for start, end in self.wrong_spans
        )
        return any(set(actions) != {Action.ABSTAIN} for actions in touched)

    @classmethod
    def graded(
        cls,
        example: Example,
        request: Request,
        draft: Generation,
        samples: Sequence[Generation],
        branches: Draws | None = None,
    ) -> "Observation":
        """The row for an example, graded if it has gold answers."""
        right = Grader().label(example, draft.reply)
        wrong = None if right is None else not right
        draws = {**(branches or {}), **(example.transcript.draws if example.transcript else {})}
        return cls(
            *example.as_written(request, draft), samples, wrong, example.conversation, example.wrong_spans, draws
        )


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

    rows: list[Observation | GlibGuardError] = []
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
) -> list[Observation | GlibGuardError]:
    """Have the verifier read each labelled answer, once for the whole fit. `prepared` may change or refuse a row."""
    if isinstance(rows, str | Mapping) or not isinstance(rows, Iterable):
        raise InputError("rows must be a list of labelled answers.")

    def require_labels() -> None:
        if (count := sum(isinstance(row, Observation) for row in outcomes)) < FEWEST_LABELS:
            raise CalibrationError(
                f"{count} labelled answers are too few to calibrate a verifier on. Give at least {FEWEST_LABELS}, "
                f"and a few hundred if you can.{_first_failure(outcomes)}"
            )
        _require_enough(count, count, max_error)

    def read(row: Observation | GlibGuardError) -> Observation | GlibGuardError:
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


def _logged(row: Mapping[str, Any] | Example, prepared: Callable[[Request], Request]) -> Observation | GlibGuardError:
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


def _first_failure(outcomes: Sequence[Observation | GlibGuardError]) -> str:
    return next((f" The first that failed: {row}" for row in outcomes if not isinstance(row, Observation)), "")


def _example(number: int, question: Prompt | Example) -> Example:
    if isinstance(question, Example):
        return question
    try:
        *history, last = as_messages(question)
    except InputError as error:
        return Example(str(number), "", problem=str(error))
    return Example(str(number), last["content"], tuple(history), pictures=last.get("pictures"))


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
    _require_enough(len(rows), len(labelled), max_error, _first_failure(outcomes))
    if 0 < len(labelled) < FEWEST_LABELS:
        logging.getLogger("glibguard").warning(_TOO_FEW_LABELS, len(labelled), FEWEST_LABELS)
    # One verifier must read every row and be named in the calibration, so any exam comes first.
    grounded = next((row for row in rows if row.request.turn.context is not None), None)
    if grounded and checker.policy.reads_evidence:
        checker.verifier.reader_for(grounded.request)
    # A promise's policy draws no branches.
    policy = checker.policy if max_error is None else replace(checker.policy, branch=False)
    checker = replace(checker, calibration=None, policy=policy, verifier=checker.verifier.without_exam())
    identity = {**identity, "verifier": checker.identity["verifier"]}
    fitting, testing = (rows, []) if max_error is None else split(labelled)

    model = fit_scales(checker, fitting)
    if has_labels := len(labelled) >= FEWEST_LABELS:
        model = fit_weights(
            model, [t for row in fitting if row.wrong is not None for t in labelled_terms(checker, model, row)]
        )
    calibration = Calibration(model, dict(identity), len(rows), has_labels, skipped=len(outcomes) - len(rows))
    if max_error is None:
        return calibration

    # Where labels place the errors, the promise can be about what is left of a reply after trimming.
    trims = all(row.wrong_spans or (row.wrong_spans is not None and not row.wrong) for row in labelled)
    policy_at = partial(checker.policy.promising, trims=trims)
    needed = cache(checker.needs_check)

    def tally(part: Sequence[Observation], threshold: float) -> tuple[int, int]:
        check = replace(checker, policy=policy_at(threshold), calibration=calibration).check
        verdicts = [replay(check(row.request, row.draft, needed(row.request.turn)), row.samples) for row in part]
        served = [pair for pair in zip(part, verdicts, strict=True) if pair[1].action is not Action.ABSTAIN]
        return len(served), sum(row.spoils(verdict) for row, verdict in served)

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
    opening: tuple[object, ...] = (row.request.turn.context, *(word.key for word in split_words(asked[0])))
    opening += tuple(images_in(row.request.messages)[:1])
    return [opening] if row.conversation is None else [opening, row.conversation]


def _examined(checker: Checker, model: RiskModel, row: Observation, samples: int) -> CheckState | None:
    """The state as the live guard has it after this many samples, or `None` if the draft has no claims."""
    checker = replace(checker, policy=GhostGuard.exhaustive(samples, check_every_turn=checker.policy.check_every_turn))
    state = checker.open(row.request, row.draft, model)
    if not state.parsed.answers:
        return None
    state = replay(weigh_answers(checker.score(state, split_pieces(state.parsed.reply)), checker.policy), row.samples)
    return state if state.claims else None


def fit_scales(checker: Checker, rows: Sequence[Observation]) -> RiskModel:
    """tau, and the median and spread of the signals that have no fixed scale. One with no spread is left out."""
    model, scales = RiskModel(WEIGHTS), {}
    states = [(row, state) for row in rows if (state := _examined(checker, model, row, 0))]
    if not states:
        raise CalibrationError("The model gave no answer to any question. Check it, or raise max_new_tokens.")
    deciding = [max(state.answers or state.spans, key=state.span_risk).signals for _, state in states]
    for name in SCALED:
        values = [value for signals in deciding if (value := getattr(signals, name)) is not None]
        if values and (spread := float(np.std(values))) > 1e-6:
            scales[name] = (float(np.median(values)), spread)
    energies = [energy for row, _ in states if (energy := mean_energy(row.samples)) is not None]
    return replace(model, tau=fit_tau(energies) if energies else model.tau, scales=scales)


def labelled_terms(checker: Checker, model: RiskModel, row: Observation) -> list[tuple[Terms, bool, float]]:
    """What a row teaches: terms, whether what has them was wrong, and the share of a label that each counts for.

    An answer from memory is taken with no samples, with a first wave and with all of its samples. Other facts are
    taken without their samples and with them.
    """
    if (state := _examined(checker, model, row, 0)) is None:
        return []
    if row.wrong_spans is not None and (row.wrong_spans or not row.wrong):
        both = _before_and_after_facts(checker, state, row)
        return [(s.terms(c), row.is_wrong_in(c.piece.start, c.piece.end), 0.5) for s in both for c in s.claims]
    if not state.answers or not all(claim.from_memory for claim in state.claims):
        both = _before_and_after_facts(checker, state, row)
        return [(s.terms(max(s.claims, key=s.risk)), bool(row.wrong), 0.5) for s in both]
    most = len(row.samples) if sampled_answers(state, _SINGLE_PASS) else 0
    states = [
        state,
        *(_examined(checker, model, row, count) for count in sorted({min(_SINGLE_WAVE, most), most} - {0})),
    ]
    return [
        (model.terms(max(c.answers, key=c.span_risk).signals), bool(row.wrong), 1 / len(states)) for c in states if c
    ]


def _before_and_after_facts(checker: Checker, state: CheckState, row: Observation) -> tuple[CheckState, CheckState]:
    try:
        return state, row.replay(weigh_every_fact(checker, state))
    except TooFewSamplesError:
        return state, state


def fit_weights(model: RiskModel, labelled: Sequence[tuple[Terms, bool, float]]) -> RiskModel:
    """The most probable weights, near the model's own while labels are few."""
    x = np.array([[terms.get(name, 0.0) for name in WEIGHTS] for terms, _, _ in labelled]).reshape(-1, len(WEIGHTS))
    y, share = np.array([wrong for _, wrong, _ in labelled]), np.array([share for *_, share in labelled])
    prior = np.array([model.weight(name) for name in WEIGHTS])

    def loss(weights: Any) -> tuple[float, Any]:
        z, drift = x @ weights, weights - prior
        value = share @ (np.logaddexp(0, z) - y * z) + _PRIOR_PRECISION / 2 * drift @ drift
        return value, x.T @ (share * (expit(z) - y)) + _PRIOR_PRECISION * drift

    bounds = [(None if is_bias(name) else 0, None) for name in WEIGHTS]
    fitted = minimize(loss, prior, jac=True, bounds=bounds).x.tolist()
    return replace(model, weights=dict(zip(WEIGHTS, fitted, strict=True)))
