"""Each row of the report's table is what the live guard does under that row's settings."""

import random
from functools import partial

import numpy as np
import pytest
from ferry import ALSO, ASKED, PASSAGES, SOUND, WRONG
from scripted import Literal, scripted_guard, written

from glibguard import GhostGuard, Verifier
from glibguard.evaluation.recording import RecordingSettings
from glibguard.evaluation.replay import evaluate, evaluate_verifier
from glibguard.evaluation.runs import logged_run, record_run
from glibguard.grading.examples import Example
from glibguard.judges import NLIJudge

pytestmark = pytest.mark.usefixtures("every_piece_is_a_claim")

QUESTIONS = ("Who founded the mill?", "Tell me about the mill.")
REPLY = "It was founded by Ann. It opened in 1912."


class Neutral(NLIJudge):
    def probabilities(self, pairs):
        return np.tile(np.float32([0, 1, 0]), (len(pairs), 1))


def chance(request, *keys):
    """Each row is told apart by its system prompt, which seeds all that is written for it."""
    return random.Random(str((request.messages[0]["content"], *keys)))


def draft(request):
    rng = chance(request)
    return written(REPLY, {"Ann": 3 * rng.random(), "1912": 2 * rng.random()})


def samples(request):
    return [REPLY.replace("Ann", chance(request, n).choice(["Ann", "Ann", "Bob"])) for n in range(10)]


def branches(request, fork, number):
    same = draft(request).trace.tokens[fork.at]
    return chance(request, fork.at, number).choice([same, same, " 1850", " Cyd"])


def counts(row):
    return row.coverage.count, row.error.count, row.loss.count


@pytest.mark.parametrize(
    ("seed", "settings"),
    list(enumerate([{}, {"abstain_above": 0.15}, {"flag_above": 0.45, "sample_above": 0.3}, {"flag_above": None}])),
)
def test_every_row_is_what_the_live_guard_does(tmp_path, seed, settings):
    rng, guard_with = random.Random(seed), partial(scripted_guard, draft, samples, branches=branches, monitored=True)
    examples = [
        Example(
            str(n),
            rng.choice(QUESTIONS),
            history=({"role": "system", "content": f"Seed {rng.random()}"},),
            answers=(rng.choice(["Ann", "Dee"]),),
        )
        for n in range(12)
    ]
    guard, recording = guard_with(policy=GhostGuard(**settings)), RecordingSettings("", 256, p_true=False)
    run = record_run(guard.backend, examples, tmp_path / "a.run.jsonl", settings=recording, checker=guard.checker)
    (result,) = evaluate(run, checker=guard.checker, nli=Neutral()).sets

    wrong = np.array([example.answers != ("Ann",) for example in examples])
    for row in result.outcomes.thresholds:
        live = guard_with(policy=GhostGuard(**settings | row.settings))
        served = np.array([verdict.action != "abstain" for verdict in live.ask_many(e.messages() for e in examples)])
        assert counts(row) == (served.sum(), (served & wrong).sum(), (~served & ~wrong).sum()), row.risk
    coverage = [row.coverage.count for row in result.outcomes.thresholds]
    assert coverage == sorted(coverage)
    assert coverage[0] < coverage[-1] == len(examples)


def test_a_trimmed_reply_is_served_and_is_wrong_only_if_its_error_is():
    reply, context = f"{SOUND} {WRONG} {ALSO}", tuple(passage["text"] for passage in PASSAGES)
    places = [(reply.index(text), reply.index(text) + len(text)) for text in (WRONG, ALSO)]
    examples = [Example("", ASKED, context=context, answer=reply, wrong_spans=(place,)) for place in places]
    (result,) = evaluate_verifier(logged_run("replies", examples), Verifier(Literal())).sets
    rows = {row.risk: counts(row) for row in result.outcomes.thresholds}
    assert (rows[0.6], rows[1.0]) == ((2, 1, 0), (2, 2, 0))


def test_a_verifier_with_a_promise_is_replayed_at_every_threshold():
    context = tuple(passage["text"] for passage in PASSAGES)
    examples = [
        Example(str(n), f"{ASKED} I have seat {n}.", context=context, answer=(SOUND, WRONG)[n % 2], correct=not n % 2)
        for n in range(40)
    ]
    verifier = Verifier(Literal(), calibration=Verifier(Literal()).calibrate(examples, max_error=0.3))
    (result,) = evaluate_verifier(logged_run("replies", examples[:2]), verifier).sets
    rows = {row.risk: counts(row) for row in result.outcomes.thresholds}
    assert (rows[verifier.checker.policy.abstain_above], rows[1.0]) == ((1, 0, 0), (2, 1, 0))
    assert verifier.checker.calibration.promise
