"""The shipped weights are what `make fit` gives, and they do no worse than before on rows that a fit has not seen."""

import json

import pytest

from training import fit

FLOORS = json.loads((fit.HERE / "features" / "floors.json").read_text())


@pytest.fixture(scope="module")
def held_out():
    return dict(fit.held_out())


def test_the_shipped_weights_are_the_fit():
    # Another platform's optimiser may round a weight the other way.
    assert json.loads(fit.WEIGHTS_FILE.read_text()) == pytest.approx(fit.fit(), abs=0.011)


def test_every_held_out_group_has_a_floor(held_out):
    assert set(held_out) == set(FLOORS)


@pytest.mark.parametrize("name", FLOORS)
def test_held_out_results_do_not_fall(held_out, name):
    found, floor = held_out[name], FLOORS[name]
    assert found.auroc.value >= floor["auroc"]
    assert found.right[0] >= floor["right answered"]
    assert found.wrong[2] >= floor["wrong withheld"]
    assert found.wrong[0] <= floor["wrong answered at most"]
