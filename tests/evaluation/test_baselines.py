from math import exp, log

import numpy as np
import pytest

from glibguard.evaluation import baselines, entailment
from glibguard.judges import NLIJudge
from glibguard.turn.trace import Trace


def entropy(*shares):
    return -sum(p * log(p) for p in shares)


def test_semantic_entropies():
    assert baselines.discrete_entropy([0, 0, 1, 0]) == pytest.approx(entropy(0.75, 0.25))
    energies = [-log(0.4), -log(0.2), -log(0.2)]
    assert baselines.weighted_entropy([0, 1, 0], energies) == pytest.approx(entropy(0.75, 0.25))


@pytest.mark.parametrize(("relations", "weight"), [((0, 0), 2), ((0, 1), 1.5), ((1, 2), 0.5), ((2, 2), 0)])
def test_kernel_entropy_of_two_answers(relations, weight):
    # The Laplacian's eigenvalues are 0 and twice the edge's weight.
    decayed = exp(-0.3 * 2 * weight)
    expected = entropy(1 / (1 + decayed), decayed / (1 + decayed))
    assert baselines.kernel_entropy(np.array([[0, relations[0]], [relations[1], 0]])) == pytest.approx(expected)


def test_pooled_energies():
    trace = Trace.from_logits([7, 8, 9], logit=[1, 2, 4], lse=[2, 5, 4.5])
    whole, span = (dict(baselines.pooled_energies(trace, tokens)) for tokens in (slice(None), slice(1, 2)))
    assert len(whole) == 25
    assert (whole["logit energy, max"], whole["logit energy, min"], whole["logit energy, sum"]) == (-1, -4, -7)
    assert (whole["marginal energy, max"], whole["marginal energy, last"]) == (-2, -4.5)
    # Spilled energy is 5 - 1, then 4.5 - 2, and unknown for the last token.
    assert (whole["spilled energy, mean"], whole["spilled energy, last"]) == (3.25, 2.5)
    assert (whole["scaled spilled energy, min"], span["scaled spilled energy, min"]) == (8, 12.5)
    assert span["log-probability energy, sum"] == 3


class Letters(NLIJudge):
    """A text entails another if it has all of its letters."""

    def __init__(self, model_name="letters"):
        super().__init__(model_name)
        self.asked = []

    def probabilities(self, pairs):
        self.asked += pairs
        return np.array([[1, 0, 0] if set(a) >= set(b) else [0, 1, 0] for a, b in pairs]).reshape(-1, 3)


def test_clusters_need_entailment_both_ways_and_ask_no_needless_pair():
    nli = Letters()
    clusters = entailment.cluster(nli.probabilities, [["ab", "a", "ba", "ab", "c", "aa"], [], ["x", "x"]])
    assert clusters == [[0, 1, 0, 0, 2, 1], [], [0, 0]]
    forward = [("ab", "a"), ("ab", "ba"), ("ab", "c"), ("ab", "aa"), ("a", "c"), ("a", "aa")]
    assert sorted(nli.asked) == sorted([*forward, ("a", "ab"), ("ba", "ab"), ("aa", "ab"), ("aa", "a")])


def test_relations_cover_every_ordered_pair():
    assert entailment.relations(Letters().probabilities, ["ab", "a", "ab"]).tolist() == [
        [0, 0, 0],
        [1, 0, 1],
        [0, 0, 0],
    ]


def test_stored_results_are_reused_for_the_same_checkpoint_only(tmp_path):
    def asked(nli):
        with entailment.stored_beside(tmp_path / "a.run.jsonl", nli) as stored:
            assert stored.probabilities([("ab", "a"), ("a", "ab")]).argmax(1).tolist() == [0, 1]
        return len(nli.asked)

    assert [asked(Letters()), asked(Letters()), asked(Letters("other"))] == [2, 0, 2]
    (tmp_path / "a.run.nli").write_text("someone's notes")
    assert asked(Letters()) == 2
    assert (tmp_path / "a.run.nli").read_text() == "someone's notes"
