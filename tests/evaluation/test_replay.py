import json
import math
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from glibguard.errors import CalibrationError, InputError
from glibguard.evaluation.comparison import REFERENCE
from glibguard.evaluation.page import to_html
from glibguard.evaluation.replay import evaluate
from glibguard.evaluation.runs import read_run
from glibguard.judges import NLIJudge
from glibguard.locators import Location
from glibguard.policy import GhostGuard
from glibguard.risk.calibration import DEPENDS_ON, Calibration
from glibguard.risk.model import RiskModel
from glibguard.runtime.defaults import build_checker
from glibguard.turn.generation import Generation

pytestmark = pytest.mark.usefixtures("every_piece_is_a_claim")

HOSTILE = "<script>alert(1)</script>"


class FirstWord:
    def locate(self, turn, reply):
        return [Location(0, reply.index(" "))]


class Unloadable(NLIJudge):
    def probabilities(self, pairs):
        raise AssertionError("The stored results should have been enough.")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return read_run(shutil.copy(Path(__file__).parent / "data" / "version1.run.jsonl", tmp_path_factory.mktemp("runs")))


@pytest.fixture(scope="module")
def report(run):
    return evaluate(run, kle=True, other_locator=FirstWord())


def test_every_row_is_scored_or_counted_as_failed(report):
    (result,) = report.sets
    labels = {question.id: question.wrong for question in result.questions}
    assert [name for name, wrong in labels.items() if wrong] == ["novel", "pears", "logged-wrong"]
    assert [name for name, wrong in labels.items() if not wrong] == ["france", "boat", "logged-right"]
    assert ([failure.id for failure in result.failures], result.rows) == (["4", "unlabelled"], 8)


def test_scores_of_a_question_whose_samples_repeat_the_draft(run, report):
    record, question = run.records[0], report.sets[0].questions[0]
    scores = {name: score.value for name, score in question.scores.items()}
    trace = record.draft.trace
    assert scores["semantic entropy, discrete"] == pytest.approx(0) == scores["semantic entropy, weighted"]
    assert scores["perplexity"] == pytest.approx(math.exp(-trace.logprob.mean()))
    assert scores["P(True)"] == 1 - record.p_true
    assert scores["KLE"] < report.sets[0].questions[1].scores["KLE"].value
    assert scores["guard, single pass, other locator"] != scores["guard, single pass"]


def test_the_guards_scores_are_its_own_verdicts(run, report):
    record, question = run.records[1], report.sets[0].questions[1]
    for name, settings in (("guard, single pass", {"max_samples": 0}), ("guard, all samples", {"min_samples": 3})):
        checker = build_checker(policy=GhostGuard(**{"max_samples": 3, **settings}, check_every_turn=True))
        verdict = checker.replay(run.settings.request(record.example), record.draft, record.samples)
        assert question.scores[name].value == pytest.approx(verdict.risk, abs=1e-5)
        assert question.scores[name].samples == verdict.usage.samples


def test_the_json_report_can_be_recomputed_from_its_questions(report):
    (result,) = json.loads(json.dumps(report.to_dict(), allow_nan=False))["sets"]
    wrong, methods = [question["wrong"] for question in result["questions"]], result["comparison"]["methods"]
    names = result["questions"][0]["scores"]
    expected = {n: roc_auc_score(wrong, [round(q["scores"][n], 10) for q in result["questions"]]) for n in names}
    better = max(expected["semantic entropy, discrete"], expected["semantic entropy, weighted"])
    assert {"KLE", "P(True)", "perplexity", "guard, all samples"} <= set(expected)
    for name, value in {**expected, REFERENCE: better}.items():
        assert methods[name]["auroc"]["value"] == pytest.approx(value)
        assert methods[name]["lead"]["value"] == pytest.approx(value - better)


def test_several_runs_give_a_mean_and_a_second_replay_needs_no_nli(run, report):
    both = evaluate([run, replace(run, records=run.records[:3])], nli=Unloadable())
    values = [result.comparison.methods["perplexity"].auroc.value for result in both.sets]
    assert values[0] == report.mean.methods["perplexity"].auroc.value != values[1]
    assert both.mean.methods["perplexity"].auroc.value == pytest.approx(np.mean(values))
    assert both.pooled_outcomes.replies.count == 9


def test_the_page_stands_alone_and_keeps_text_as_text(report):
    result = report.sets[0]
    hostile = replace(report, sets=[replace(result, name=HOSTILE, failures=[replace(result.failures[0], id=HOSTILE)])])
    page = to_html(hostile)
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"] * 3
    assert "<script" not in page
    assert page.count("&lt;script&gt;") == 2
    assert "Dickens" not in page


def test_a_run_with_no_samples_and_no_wrong_answer_still_reports(run):
    records = tuple(replace(record, samples=()) for record in run.records[:1])
    report = evaluate(replace(run, records=records, settings=replace(run.settings, samples=0)))
    assert (report.mean.questions, report.mean.methods) == (1, {})
    assert "Ranking needs both right and wrong answers." in to_html(report)


def test_a_run_with_nothing_to_score_says_why(run):
    with pytest.raises(InputError, match="no label"):
        evaluate(replace(run, records=run.records[-1:]))


def test_a_calibration_for_another_model_is_refused(run):
    identity = {**dict.fromkeys(DEPENDS_ON), **run.identity, **build_checker().identity, "model": "another"}
    with pytest.raises(CalibrationError, match="model was 'another'"):
        evaluate(run, checker=build_checker(calibration=Calibration(RiskModel(), identity, 50)))


def test_the_baselines_compare_answers_and_not_the_thoughts_before_them(run):
    record = run.records[0]
    thoughts = ("Penguins cannot fly.", "Add the two numbers.", "This is about cheese.")
    samples = [Generation(f"<think>{thought}</think>{record.draft.text}") for thought in thoughts]
    (question,) = evaluate(replace(run, records=[replace(record, samples=samples)])).sets[0].questions
    assert question.scores["semantic entropy, discrete"].value == pytest.approx(0)
