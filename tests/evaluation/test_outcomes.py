import pytest

from glibguard.evaluation.outcomes import outcomes_of
from glibguard.evaluation.scoring import GUARD, LabelledClaim, Outcome, Score, ScoredQuestion
from glibguard.evaluation.tables import outcome_tables
from glibguard.evaluation.thresholds import alternatives, current_risks
from glibguard.policy import GhostGuard
from glibguard.verdict import Action

POLICY = GhostGuard()


def question(risk, wrong, group, claims=()):
    served = {edge: wrong for edge in (*alternatives(POLICY), 0.55) if risk <= edge}
    return ScoredQuestion("", str(group), wrong, "answer", Outcome.ANSWERED, {GUARD: Score(risk)}, claims, served)


def tables(questions, **settings):
    policy = GhostGuard(**settings)
    return {table.title: table for table in outcome_tables(outcomes_of(questions, policy), current_risks(policy))}


def test_thresholds_by_hand():
    rows = [question(risk, bool(n % 2), n) for n, risk in enumerate([0.05, 0.3, 0.35, 0.9])]
    table = outcomes_of(rows, POLICY).thresholds
    assert list(vars(table[2]).values())[:5] == [0.3, 250, 250, 250, 250]
    assert list(vars(table[-1]).values())[:5] == [1.0, 500, 500, 0, 0]
    assert [(s.count, s.total) for s in (table[3].error, table[3].coverage, table[3].loss)] == [(1, 3), (3, 4), (0, 2)]


def test_the_current_thresholds_are_marked_and_one_served_answer_shows_its_doubt():
    table = tables([question(0.15, True, 1), question(0.9, False, 2)], flag_above=0.2, abstain_above=0.55)
    table = table["Choosing a threshold"]
    assert [table.rows[index][0] for index in table.marked] == ["0.2\nflags now", "0.55\nwithholds now"]
    assert [row[1] for row in table.rows[:2]] == ["n/a\n0 of 0", "100%\n(21, 100)\n1 of 1"]


def test_a_target_gets_a_threshold_only_if_the_whole_interval_meets_it():
    rows = [question(0.25, False, n) for n in range(50)] + [question(0.75, True, 50 + n) for n in range(50)]
    options = [row[1] for row in tables(rows)["For a target"].rows]
    assert options == ["no threshold shows it", *["--abstain-above 0.3"] * 3]
    assert tables(rows, flag_above=0.5)["For a target"].rows[-1][1] == "--abstain-above 0.3 --flag-above 0.3"


def test_intervals_resample_whole_conversations():
    def width(size):
        error = (
            outcomes_of([question(0.0, n < 100, n // size) for n in range(200)], POLICY).thresholds[0].error.estimate
        )
        return error.high - error.low

    assert width(1) == pytest.approx(0.14, abs=0.02)
    assert width(25) > 0.5


def test_the_calibration_error_of_claims_by_hand():
    claims = [LabelledClaim(0, 1, risk, Action.ANSWER, wrong) for risk, wrong in [(0.15, False), (0.95, True)] * 2]
    found = outcomes_of([question(0.95, True, 1, claims)], POLICY).claims
    assert (found.calibration_error.value, found.f1.value) == (pytest.approx(0.1), 0)
