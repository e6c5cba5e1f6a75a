"""The HTML report, in headless Chromium."""

import os
import re
import shutil
from base64 import b64decode
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from glibguard import GhostGuard
from glibguard.evaluation.page import to_html
from glibguard.evaluation.recording import Record, RecordingSettings
from glibguard.evaluation.runs import Run
from glibguard.evaluation.scoring import DISCRETE, GUARDS, Outcome, Score, ScoredQuestion
from glibguard.evaluation.summary import set_report, summarise
from glibguard.evaluation.thresholds import alternatives
from glibguard.grading.examples import Example

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
POLICY = GhostGuard(flag_above=0.35, abstain_above=0.6)


def scored(name, count):
    """A set in which the guard's modes all give one risk, so that their lines coincide."""
    rng, questions = np.random.default_rng(count), []
    for n, risk in enumerate(rng.beta(0.7, 1, count).tolist()):
        scores = {**dict.fromkeys(GUARDS, Score(risk)), DISCRETE: Score(risk + rng.random())}
        action = POLICY.action(risk)
        outcome = {"answer": Outcome.ANSWERED, "flag": Outcome.FLAGGED, "abstain": Outcome.WITHHELD}[action]
        wrong = rng.random() < risk
        served = {edge: wrong for edge in alternatives(POLICY) if risk <= edge}
        questions.append(ScoredQuestion(str(n), f"{name} {n}", wrong, action, outcome, scores, (), served))
    run = Run(Path(name), {"model": "some/" + "long" * 30}, RecordingSettings(), (Record(Example("", "")),) * count)
    return set_report(run, questions, [], POLICY)


@pytest.fixture(scope="module")
def report():
    return summarise([scored("help desk", 1200), scored("trivia", 40)], POLICY, {"policy": repr(POLICY)}, 1.0)


@pytest.fixture(scope="module")
def html(report):
    return to_html(report)


def test_sets_are_pooled_for_the_threshold_table(report):
    pooled, *sets = (
        one.thresholds[4].error for one in (report.pooled_outcomes, *(one.outcomes for one in report.sets))
    )
    assert (pooled.count, pooled.total) == (sum(one.count for one in sets), sum(one.total for one in sets))


def test_every_plot_of_the_risk_marks_the_threshold_and_the_settings_are_words(html):
    plots = [b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', html)]
    assert ["withholds now: 0.6" in plot for plot in plots] == [True] * 9
    assert "GhostGuard(" not in html
    assert re.search("abstain above</th><td[^>]*>0.6</td>", html)


@pytest.mark.slow
@pytest.mark.skipif(CHROMIUM is None, reason="There is no chromium on PATH.")
def test_on_a_phone_no_table_is_cut_off(html):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, chromium_sandbox=os.geteuid() != 0)
        page = browser.new_page(viewport={"width": 320, "height": 640})
        page.set_content(html)
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        hidden = page.locator(".scroll").evaluate_all("all => all.map(box => box.scrollWidth - box.clientWidth)")
        assert len(hidden) > 3
        assert set(hidden) == {0}
