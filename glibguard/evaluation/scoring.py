"""Replaying a run: each question's label, and its score from the guard and from every baseline."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import partial
from itertools import product

import numpy as np

from glibguard.backends.driver import batches
from glibguard.calibration.observations import Observation
from glibguard.errors import GlibGuardError, InputError
from glibguard.evaluation import baselines, entailment
from glibguard.evaluation.memoized import remembering
from glibguard.evaluation.recording import Record
from glibguard.evaluation.runs import Run
from glibguard.evaluation.thresholds import alternatives, with_settings
from glibguard.judges import NLIJudge
from glibguard.locators import Locator
from glibguard.pipeline import Checker
from glibguard.policy import GhostGuard
from glibguard.risk.calibration import fit_tau
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request
from glibguard.turn.sampling import TooFewSamplesError
from glibguard.verdict import Action, Cause, Verdict
from glibguard.verifier import Verifier

SINGLE_PASS, GUARD, EXHAUSTIVE = GUARDS = ("guard, single pass", "guard", "guard, all samples")
WEIGHTED, DISCRETE = "semantic entropy, weighted", "semantic entropy, discrete"
GLIB_SE, PERPLEXITY = "GLIB-SE as published", "perplexity"
S_MAX_SWEEP = (1.0, 10.0, 50.0, 100.0, 500.0, 1000.0)
TEMPERATURE_SWEEP = (0.01, 0.1, 0.5, 1.0, 5.0)

_QUESTIONS_AT_ONCE = 32
_LARGEST_EXPONENT = 300


@dataclass(frozen=True)
class Score:
    """One method's score for one question, and the samples that it took. Higher is riskier."""

    value: float
    samples: int = 0


class Outcome(StrEnum):
    """What became of a reply."""

    ANSWERED = auto()
    FLAGGED = auto()
    TRIMMED = auto()
    WITHHELD = auto()

    @classmethod
    def of(cls, verdict: Verdict) -> "Outcome":
        """The verdict's action, with trimming told apart from other flags."""
        flagged = cls.TRIMMED if verdict.cause is Cause.TRIMMED else cls.FLAGGED
        return {Action.ANSWER: cls.ANSWERED, Action.FLAG: flagged, Action.ABSTAIN: cls.WITHHELD}[verdict.action]


@dataclass(frozen=True)
class LabelledClaim:
    """A claim of a logged answer. It is wrong if it overlaps one of the answer's `wrong_spans`."""

    start: int
    end: int
    risk: float
    action: Action
    wrong: bool


@dataclass(frozen=True)
class Replayed:
    """What a reply came to under another threshold."""

    served: bool
    #: Whether what was served is wrong, or else whether the withheld draft is.
    wrong: bool


@dataclass(frozen=True)
class Question:
    """One scored question."""

    id: str
    #: Turns of one conversation share a group, and so do repeats of a question.
    group: str
    wrong: bool
    action: str
    outcome: Outcome
    scores: Mapping[str, Score]
    #: Empty unless the labels tell which claims are wrong.
    claims: Sequence[LabelledClaim]
    #: By the risk above which the policy withholds.
    replays: Mapping[float, Replayed] = field(repr=False)
    #: Whether the samples form one cluster. `None` with fewer than two.
    agree: bool | None = None
    #: The samples' mean energy (Eq. 5).
    energy: float | None = None
    #: Each sampling method's score on the first 1, 2, ... samples.
    by_samples: Mapping[str, Sequence[float]] = field(default_factory=dict, repr=False)
    #: H_GLIB for each S_max and T.
    sweep: Mapping[tuple[float, float], float] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Failure:
    """A row that could not be scored."""

    id: str
    error: str


@dataclass(frozen=True)
class Scored:
    """Every row of a run, as a question or a failure."""

    run: Run
    questions: Sequence[Question]
    failures: Sequence[Failure]
    #: GLIB-SE's energy threshold, fitted to this run without its labels.
    tau: float | None


def score_run(
    run: Run,
    checker: Checker,
    nli: NLIJudge,
    *,
    kle: bool = False,
    other_locator: Locator | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Scored:
    """Grade and score every record. `nli` clusters samples for the baselines."""
    results: list[Question | Failure] = []
    tau = _tau(run.records)
    with entailment.stored_beside(run.path, nli) as stored:
        other = None if other_locator is None else remembering(replace(checker, locator=other_locator), stored)
        replay = _Replay(run, remembering(checker, stored), other, stored, tau, kle)
        for records in batches(run.records, _QUESTIONS_AT_ONCE):
            clusters = entailment.cluster(stored.probabilities, [_statements(record) for record in records])
            results += map(replay.score, records, clusters)
            if on_progress:
                on_progress(len(records))
    return _scored(run, results, tau)


def verify_run(run: Run, verifier: Verifier, on_progress: Callable[[int], None] | None = None) -> Scored:
    """Grade every logged answer, and score it by its evidence alone."""

    def verdict_under(request: Request, policy: GhostGuard) -> Verdict:
        changed = copy(verifier)
        changed.checker = replace(verifier.checker, policy=policy)
        return changed.check_request(request)

    results: list[Question | Failure] = []
    for record in run.records:
        try:
            row, policy = _graded(run, record), verifier.checker.policy
            results.append(_question(record, row, policy, partial(verdict_under, run.settings.request(record.example))))
        except GlibGuardError as error:
            results.append(Failure(record.example.id, str(error)))
        if on_progress:
            on_progress(1)
    return _scored(run, results, None)


def _graded(run: Run, record: Record) -> Observation:
    row = record.observation(run.settings)
    if not isinstance(row, Observation):
        raise InputError(record.error or "It has no draft.")
    if row.wrong is None:
        raise InputError("It has no label. Give gold `answers`, or mark the logged answer `correct`.")
    return row


def _question(
    record: Record, row: Observation, policy: GhostGuard, verdict_under: Callable[[GhostGuard], Verdict]
) -> Question:
    """A question with the guard's own score alone.

    Each threshold gets a replay of its own, since it also changes what is sampled and what is trimmed.
    """

    def replayed(settings: Mapping[str, float]) -> Replayed:
        other = verdict_under(with_settings(policy, settings))
        served = other.action is not Action.ABSTAIN
        return Replayed(served, row.serves_error(other) if served else bool(row.wrong))

    example, verdict = record.example, verdict_under(policy)
    placed = verdict.claims if example.wrong_spans or example.correct else ()
    return Question(
        example.id,
        group=example.conversation or replace(example, id="", answer=None, correct=None).digest,
        wrong=bool(row.wrong),
        action=str(verdict.action),
        outcome=Outcome.of(verdict),
        scores={GUARD: _risk(verdict)},
        claims=[LabelledClaim(c.start, c.end, c.risk, c.action, row.is_wrong_in(c.start, c.end)) for c in placed],
        replays={risk: replayed(settings) for risk, settings in alternatives(policy).items()},
    )


def _scored(run: Run, results: Sequence[Question | Failure], tau: float | None) -> Scored:
    questions = [result for result in results if isinstance(result, Question)]
    if all(record.example.wrong_spans is None for record in run.records):
        # Only the sound replies' claims would have labels.
        questions = [replace(question, claims=()) for question in questions]
    return Scored(run, questions, [result for result in results if isinstance(result, Failure)], tau)


def _statements(record: Record) -> list[str]:
    """The samples and then the draft, which comes last so that it changes no sample's cluster."""
    if record.draft is None or not record.samples:
        return []
    return entailment.statements(record.example.question, [g.reply for g in (*record.samples, record.draft)])


def _energies(generations: Sequence[Generation]) -> list[float]:
    """Each one's energy, or nothing if any lacks it."""
    known = [e for g in generations if (e := g.trace.energy) is not None and math.isfinite(e)]
    return known if len(known) == len(generations) else []


def _tau(records: Sequence[Record]) -> float | None:
    means = [float(np.mean(energies)) for record in records if (energies := _energies(record.samples))]
    return fit_tau(means) if means else None


@dataclass(frozen=True)
class _Replay:
    run: Run
    checker: Checker
    #: The same with another locator, to compare the two.
    other: Checker | None
    nli: NLIJudge
    tau: float | None
    kle: bool

    def score(self, record: Record, clusters: Sequence[int]) -> Question | Failure:
        try:
            row = _graded(self.run, record)
            draft, n = row.draft, len(record.samples)
            # The largest wave goes first, so that the judge gets all of a question's pairs in one batch.
            exhaustive = [_drawing(self.checker, row, k) for k in range(n, 0, -1)]
            question = _question(record, row, self.checker.policy, partial(_verdict, self.checker, row))
            scores = _guard_scores(self.checker, row)
            if self.other:
                scores |= {f"{name}, other locator": score for name, score in _guard_scores(self.other, row).items()}
        except GlibGuardError as error:
            return Failure(record.example.id, str(error))

        by_samples = {EXHAUSTIVE: [_risk(verdict).value for verdict in reversed(exhaustive)]} if n else {}
        for name, value in self._sampling_baselines(record, draft, clusters):
            by_samples.setdefault(name, []).append(value)
        scores |= {name: Score(values[-1], n) for name, values in by_samples.items()}
        scores |= {name: Score(value) for name, value in _single_pass_baselines(record, draft)}
        energies = _energies(record.samples)
        grid = product(S_MAX_SWEEP, TEMPERATURE_SWEEP) if energies else ()
        return replace(
            question,
            agree=len(set(clusters[:n])) == 1 if n > 1 else None,
            energy=float(np.mean(energies)) if energies else None,
            scores=scores,
            by_samples=by_samples,
            sweep={point: baselines.glib_entropy(clusters[:n], energies, self.tau or 0, *point) for point in grid},
        )

    def _sampling_baselines(
        self, record: Record, draft: Generation, clusters: Sequence[int]
    ) -> Iterator[tuple[str, float]]:
        """Each baseline on the first sample, then on the first two, and so on."""
        energies = _energies(record.samples)
        logits = [float(z.mean()) for g in (*record.samples, draft) if (z := g.trace.logit) is not None and len(z)]
        similarities = baselines.rouge_similarities([sample.reply for sample in record.samples])
        relations = entailment.relations(self.nli.probabilities, _statements(record)[:-1]) if self.kle else None
        for k in range(1, len(record.samples) + 1):
            first = clusters[:k]
            yield DISCRETE, baselines.discrete_entropy(first)
            if energies:
                yield WEIGHTED, baselines.weighted_entropy(first, energies[:k])
                yield "naive entropy", float(np.mean(energies[:k]))
                yield GLIB_SE, baselines.glib_entropy(first, energies[:k], self.tau or 0)
            yield "BayesSE", baselines.bayes_entropy(first)
            if len(logits) == len(clusters):
                served = clusters[-1]
                yield "Semantic Energy", baselines.semantic_energy([*first, served], [*logits[:k], logits[-1]], served)
            yield "SNNE", baselines.nearest_neighbour_entropy(similarities[:k, :k])
            if relations is not None:
                yield "KLE", baselines.kernel_entropy(relations[:k, :k])


def _verdict(checker: Checker, row: Observation, policy: GhostGuard) -> Verdict:
    """The verdict under a policy. One that wants more samples than the row has makes do with those."""

    def under(policy: GhostGuard) -> Verdict:
        return row.replay(replace(checker, policy=policy).check(row.request, row.draft))

    try:
        return under(policy)
    except TooFewSamplesError:
        most = len(row.samples)
        return under(replace(policy, min_samples=min(policy.min_samples, most), max_samples=most))


def _drawing(checker: Checker, row: Observation, samples: int) -> Verdict:
    """The verdict after exactly this many samples."""
    return _verdict(checker, row, GhostGuard.exhaustive(samples, check_every_turn=checker.policy.check_every_turn))


def _guard_scores(checker: Checker, row: Observation) -> dict[str, Score]:
    """The scores that depend on the checker's locator."""
    verdict, trace = _verdict(checker, row, checker.policy), row.draft.trace
    scores = {GUARD: _risk(verdict)}
    if trace.logprob is not None:
        scores[SINGLE_PASS] = _risk(_drawing(checker, row, 0))
    answer = min(verdict.spans, key=lambda span: span.aside, default=None)
    span = trace.covering(answer.start, answer.end) if answer and trace.tokens else slice(None)
    return scores | {f"{name}, span": Score(value) for name, value in baselines.pooled_energies(trace, span)}


def _risk(verdict: Verdict) -> Score:
    """A reply with nothing to check is served at any threshold, as one with no risk is."""
    return Score(verdict.risk or 0.0, verdict.usage.samples)


def _single_pass_baselines(record: Record, draft: Generation) -> Iterator[tuple[str, float]]:
    for energy in _energies([draft]):
        yield PERPLEXITY, math.exp(min(energy, _LARGEST_EXPONENT))
    if record.p_true is not None:
        yield "P(True)", 1 - record.p_true
    for name, value in baselines.pooled_energies(draft.trace, slice(None)):
        yield f"{name}, whole answer", value
