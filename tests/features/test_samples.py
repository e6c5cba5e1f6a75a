"""What samples say of a claim from memory: support counts for it, a denial against it, and silence is neither."""

import pytest
from readers import scripted_verifier
from scripted import scripted_guard, written

from glibguard import GhostGuard, Trace
from glibguard.turn.generation import Generation

ASPIRIN = "How does aspirin work?"
OPENING, SAFE, DENIAL = "Aspirin blocks an enzyme.", "It is safe for children.", "It harms children."
FILM, DRAMA, DIRECTED = "Tell me about the film Harbour Lights.", "It is a drama.", "It was directed by Tomas Varga."


def without_logprobs(question, reply, sample):
    verifier = scripted_verifier(denials={SAFE: DENIAL})
    return scripted_guard(Generation(reply, Trace()), [Generation(sample, Trace())], verifier=verifier).ask(question)


@pytest.mark.parametrize("question", [ASPIRIN, "What does aspirin block?"])
def test_with_no_log_probabilities_later_prose_is_read_against_whole_samples(question):
    confirmed, silent, denied = (
        without_logprobs(question, f"{OPENING} {SAFE}", f"{OPENING} {rest}") for rest in (SAFE, "", DENIAL)
    )
    assert (confirmed.action, confirmed.cause, confirmed.usage.samples) == ("answer", "samples_agree", 3)
    assert denied.text == f"{OPENING} [withheld]"
    assert silent.text == silent.draft
    assert confirmed.claims[-1].risk < silent.claims[-1].risk < denied.claims[-1].risk


def director(surprisal, branch=None, sample="", **policy):
    guard = scripted_guard(
        written(f"{DRAMA} {DIRECTED}", {"Tomas": surprisal}),
        [f"{DRAMA} {sample}"],
        branches=None if branch is None else lambda *_: branch,
        verifier=scripted_verifier(denials={DIRECTED: "Irene Holt directed it."}),
        policy=GhostGuard(**policy),
    )
    return guard.ask(FILM, whole_draft=True).claims[-1].risk


#: The surprisal that leaves the name nearest to an even chance, whatever the weights are.
DOUBTED = min((step / 4 for step in range(32)), key=lambda surprisal: abs(director(surprisal, max_samples=0) - 0.5))


@pytest.mark.parametrize("dodge", [" an unknown director.", ""])
def test_branches_that_dodge_a_fact_do_not_agree_with_it(dodge):
    confirmed, dodged, disputed = (director(DOUBTED, branch) for branch in (" Tomas Varga.", dodge, " Irene Holt."))
    assert confirmed < dodged < disputed
    assert dodged == pytest.approx(director(DOUBTED, max_samples=0))


def test_whole_samples_that_omit_a_fact_do_not_dispute_it():
    confirmed, omitted, denied = (director(DOUBTED, sample=rest) for rest in (DIRECTED, "", "Irene Holt directed it."))
    assert confirmed < omitted < denied
    assert omitted == pytest.approx(director(DOUBTED, max_samples=0), abs=0.02)


def test_a_question_with_two_years_in_it_is_no_calculation():
    guard = scripted_guard("He scored 643 goals in 659 games.", verifier=scripted_verifier())
    verdict = guard.ask("How many goals did Pele score between 1956 and 1974?")
    assert [span.text for span in verdict.spans if not span.aside] == ["643"]


def test_values_from_memory_are_not_put_to_the_verifier():
    reader = (verifier := scripted_verifier()).checker.verifier.reader
    reader.read = lambda request, pieces: [pytest.fail(piece.text) for piece in pieces]
    assert scripted_guard('{"ferry": "Selma", "seats": 410}', verifier=verifier).ask("Which ferry?").action == "answer"
