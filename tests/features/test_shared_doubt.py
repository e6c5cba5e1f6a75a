"""A fact or a sentence from memory is also judged by the doubt that comes before and beside it."""

from dataclasses import replace
from pathlib import Path

import pytest
from readers import scripted_verifier
from scripted import scripted_guard, written

from glibguard import Calibration, GhostGuard
from glibguard.risk.model import RiskModel

FILM = "Tell me about the film Harbour Lights."
REPLY = "It is a 1962 drama that was directed by Tomas Varga. It stars Irene Holt."
WHY = "Why does bread go stale?"
EXPLAINED = "The starch slowly recrystallises after baking. Water moves out of the crumb."
STORED = Path(__file__).parents[1] / "stored/calibration-v3.json"


def guarded(*script, **settings):
    return scripted_guard(*script, verifier=scripted_verifier(), **settings)


def ask(question, draft, **options):
    return guarded(draft, policy=GhostGuard(max_samples=0)).ask(question, whole_draft=True, **options)


def risk_of(text, **surprisals):
    return next(span.risk for span in ask(FILM, written(REPLY, surprisals)).spans if span.text == text)


def test_a_guessed_name_raises_the_risk_of_the_year_beside_it():
    assert risk_of("1962", Tomas=2.0) > risk_of("1962")


def test_doubt_reaches_later_claims_and_never_earlier_ones():
    assert risk_of("Irene Holt", Tomas=2.0) > risk_of("Irene Holt")
    assert risk_of("1962", Irene=2.0) == risk_of("1962")


def test_surprisal_inside_a_name_counts_for_more_than_at_its_start():
    assert risk_of("Tomas Varga", Varga=1.0) > risk_of("Tomas Varga", Tomas=1.0)


def test_a_sure_sentence_carries_the_doubt_of_the_reply_before_it():
    unsure = dict.fromkeys(["starch", "slowly", "recrystallises", "after", "baking"], 3.0)
    sure, doubted = (ask(WHY, written(EXPLAINED, surprisals)).claims[-1] for surprisals in (0.0, unsure))
    assert doubted.risk > sure.risk


def test_doubt_while_reasoning_is_not_the_replys():
    risks = [
        ask(WHY, written(f"<think>hmm maybe mould</think>{EXPLAINED}", dict.fromkeys(["maybe", "mould"], s))).risk
        for s in (0.0, 5.0)
    ]
    assert risks[0] == risks[1]


def test_without_entropy_a_sampled_drafts_surprisal_stands_in_for_it():
    draft = written(EXPLAINED, 0.8)
    bare = replace(draft, trace=replace(draft.trace, entropy=None))
    assert ask(WHY, bare, temperature=1.0).risk == pytest.approx(ask(WHY, draft).risk)
    assert ask(WHY, bare).risk > ask(WHY, draft).risk


def test_stored_weights_do_not_gain_signals_that_they_were_fitted_without():
    model = Calibration.load(STORED).model
    assert model.weight("nearby_surprise") == model.weight("reply_doubt") == 0
    older = Calibration.load(STORED.with_name("calibration-v2.json")).model
    assert older.weight("reply_doubt") == RiskModel().weight("reply_doubt")


def thinking(surprisal, answer="Tomas Varga."):
    return written(f"<think>{' maybe' * 100}</think>{answer}", {"maybe": surprisal})


def test_an_answer_that_looks_certain_is_doubted_if_its_reasoning_was():
    calm, unsure = (ask("Who directed Harbour Lights?", thinking(surprisal)) for surprisal in (0.0, 2.0))
    assert calm.action == "answer" and unsure.risk > calm.risk


@pytest.mark.parametrize(("unthinking", "action"), [("Tomas Varga.", "answer"), ("Irene Holt.", "abstain")])
def test_after_a_thought_the_samples_decide(unthinking, action):
    guard = guarded(thinking(0.75), [unthinking], policy=GhostGuard.exhaustive(6))
    assert guard.ask("Who directed Harbour Lights?").action == action


def test_a_sure_calculation_is_not_reasoned_out_again():
    assert guarded(thinking(0.75, "391.")).ask("What is 17 times 23?").usage.samples == 0
