"""The baselines and tables of benchmarks/papers.py."""

import shutil
from math import e, exp, log
from pathlib import Path

import numpy as np
import pytest

from benchmarks import papers
from glibguard.evaluation.runs import read_run
from glibguard.runtime.defaults import build_checker, default_nli

pytestmark = pytest.mark.usefixtures("every_piece_is_a_claim")


def test_semantic_energy():
    assert papers.semantic_energy([0, 1, 0, 0], [10, 99, 20, 30], served=0) == -15


def test_bayes_and_glib_entropies_match_monte_carlo():
    def simulated(alpha):
        draws = np.random.default_rng(0).dirichlet(alpha, 200_000).clip(1e-300)
        return pytest.approx(-(draws * np.log(draws)).sum(1).mean(), abs=2e-3)

    assert papers.bayes_entropy([0, 0, 0, 1]) == simulated([3.1, 1.1, 0.1])
    # The mean energy is one T above tau.
    ghost = 0.1 * (1 + 100 / (1 + exp(-1)))
    assert papers.glib_entropy([0, 0, 0, 1], [1.0, 1.2, 1.0, 1.2], tau=1.0) == simulated([3.1, 1.1, ghost])


def test_nearest_neighbour_entropy():
    # "the sat" is common to texts of three and five words, so ROUGE-L is 2 * 2 / 8.
    assert papers.nearest_neighbour_entropy(["The cat sat.", "the dog sat a cat"]) == pytest.approx(-log(e + exp(0.5)))


def test_the_tables_of_a_run_whose_first_samples_repeat_the_draft(tmp_path):
    run = read_run(shutil.copy(Path(__file__).parent / "data" / "version1.run.jsonl", tmp_path), 3)
    questions, (compared, _, by_samples, sweep) = papers.tables(run, build_checker(), default_nli())
    scores, trace = {name: score.value for name, score in questions[0].scores.items()}, run.records[0].draft.trace
    assert scores["naive entropy"] == pytest.approx(-trace.logprob.mean(), abs=1e-4)
    assert scores["Semantic Energy"] == pytest.approx(-trace.logit.mean(), abs=1e-3)
    assert scores["SNNE"] == pytest.approx(-log(3 * e))
    assert scores["spilled energy, max, span"] == trace.spilled[trace.tokens.index(" Paris")]
    assert by_samples.rows[0][:2] == ["semantic entropy, discrete", "0.500"]
    published = next(row[1] for row in compared.rows if row[0] == "GLIB-SE as published")
    assert published.startswith(sweep.rows[1][sweep.headings.index("S_max 100")])
