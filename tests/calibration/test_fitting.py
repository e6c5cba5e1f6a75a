import json
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from models import tiny
from scripted import FixedTriage, scripted_guard, written

from glibguard import Calibration, CalibrationError, GhostGuard, GuardedGenerator, InputError, Trace, Verifier
from glibguard.calibration.fitting import calibrate
from glibguard.calibration.observations import Observation
from glibguard.calibration.promise import split
from glibguard.calibration.weights import labelled_terms
from glibguard.evaluation.recording import RecordingSettings
from glibguard.evaluation.runs import record_run
from glibguard.grading.examples import Example
from glibguard.risk.calibration import DEPENDS_ON
from glibguard.risk.guarantee import choose_threshold, p_value
from glibguard.risk.model import RiskModel
from glibguard.turn.request import DEFAULT_MAX_NEW_TOKENS

pytestmark = pytest.mark.usefixtures("every_piece_is_a_claim")

STORED = Path(__file__).parents[1] / "stored" / "calibration-v1.json"


def quiz(count):
    return [f"Who holds seat {n}?" for n in range(count)]


def hard(request):
    return int(request.turn.question.split()[-1].strip("?")) % 3 == 0


def draft(request):
    """Every third question gets a wrong answer, with higher marginal energy and only a little more surprisal."""
    made = written("Bob does." if hard(request) else "Ann does.", 0.3 if hard(request) else 0.2)
    shift = 4.0 * hard(request) + len(request.turn.question) % 2
    return replace(made, trace=replace(made.trace, marginal=made.trace.marginal + shift))


def samples(request):
    return [written("Cyd does.", 2.0), written("Bob does.", 2.0)] if hard(request) else [written("Ann does.", 0.2)]


make = partial(scripted_guard, draft, samples)


@pytest.fixture(scope="module")
def unlabelled():
    return make().calibrate(quiz(30))


@pytest.fixture(scope="module")
def promised():
    return make().calibrate(quiz(90), answers=["Ann"] * 90, max_error=0.1)


def test_without_labels_the_energies_get_a_scale_and_then_count_by_their_weights(unlabelled):
    assert 0.2 < unlabelled.tau < 2.0
    assert unlabelled.model.scales["marginal"][0] == pytest.approx(-20, abs=1)
    single = GhostGuard(max_samples=0)
    weighted = replace(unlabelled, model=replace(unlabelled.model, weights={"spilled": 0.1, "marginal": 0.1}))
    before, after = (make(policy=single, calibration=c).ask(quiz(1)[0]) for c in (None, weighted))
    assert (before.calibrated, after.calibrated) == ("none", "unlabelled")
    assert after.risk > before.risk + 0.02


def test_a_context_for_every_question_reaches_the_model():
    seen = []
    guard = scripted_guard(lambda request: seen.append(request.turn.context) or written("Ann does."))
    assert guard.calibrate(quiz(12), context="Ann holds every seat.").questions == 12
    assert set(seen) == {("Ann holds every seat.",)}


def test_equal_values_too_few_questions_and_bad_rows():
    flat = scripted_guard("Ann does.").calibrate([*quiz(12), ""])
    assert (flat.model.scales, flat.tau, flat.questions, flat.skipped) == ({}, 0.5, 12, 1)
    guard = make()
    with pytest.raises(CalibrationError, match="3 usable questions are too few"):
        guard.calibrate(quiz(3))
    with pytest.raises(CalibrationError, match="needs gold answers"):
        guard.calibrate(quiz(30), max_error=0.1)
    with pytest.raises(InputError, match="30 questions and 1 answers"):
        guard.calibrate(quiz(30), answers=["Ann"])
    assert guard.backend.batches == []


def test_a_file_round_trips_and_is_replaced_whole_or_not_at_all(tmp_path, unlabelled, promised, monkeypatch):
    path = tmp_path / "calibration.json"
    for calibration in (unlabelled, promised):
        calibration.save(path)
        assert Calibration.load(path) == calibration
    monkeypatch.setattr("os.fsync", lambda _: open(tmp_path / "no" / "disk"))  # noqa: SIM115
    with pytest.raises(CalibrationError, match="Cannot write"):
        unlabelled.save(path)
    assert (Calibration.load(path), list(tmp_path.iterdir())) == (promised, [path])


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_file_of_every_version_opens_whole(version, tmp_path):
    stored = STORED.with_name(f"calibration-v{version}.json")
    Calibration.load(stored).save(tmp_path / "again.json")
    expected = json.loads(stored.read_text()) | {"version": 3}
    expected["promise"]["policy"] = asdict(GhostGuard()) | expected["promise"]["policy"]
    assert json.loads((tmp_path / "again.json").read_text()) == expected


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_calibration_works_and_only_its_promise_is_void(version):
    earlier = Calibration.load(STORED.with_name(f"calibration-v{version}.json"))
    with pytest.raises(CalibrationError, match=r"no longer holds.*glibguard calibrate NAME.run.jsonl --max-error 0.1"):
        make(calibration=earlier)
    verdicts = make(calibration=earlier.without_promise()).ask_many(quiz(3))
    assert [(v.action, v.calibrated) for v in verdicts] == [("abstain", "labelled"), *[("answer", "labelled")] * 2]


@pytest.mark.parametrize("most", [2, 4, 5, 10])
def test_fitting_sees_what_the_live_guard_sees(most):
    texts = ["Ann does."] * 3 + ["Bob does."] * 3 + ["Ann does."] * 4
    request, drafted = Example("", "Who holds it?").request(), written("Ann does.", 0.5)
    row = Observation(request, drafted, [written(text, 0.5) for text in texts[:most]], wrong=False)
    fitted = [RiskModel().risk(terms) for terms, _, _ in labelled_terms(make().checker, RiskModel(), row)]
    guards = [
        scripted_guard(drafted, texts, policy=GhostGuard.exhaustive(n))
        for n in sorted({0, GhostGuard().first_wave, most})
    ]
    assert fitted == pytest.approx([guard.ask("Who holds it?").risk for guard in guards])
    assert make(policy=GhostGuard(max_samples=most)).calibrate(quiz(30), answers=["Ann"] * 30).labelled


def test_the_samples_at_facts_are_drawn_as_they_are_live_and_their_weights_are_fitted(tmp_path):
    """The model is as unsure of every year, and only its samples at that year tell the wrong ones."""
    reply, wrong = "The mill opened in 1912.", [n % 2 == 0 for n in range(24)]

    def branches(request, fork, number):
        return f" {1850 + number}" if request.messages[0]["content"] == "True" else " 1912"

    guard = partial(scripted_guard, written(reply, {"1912": 0.5}), [reply], branches=branches)
    examples = [
        Example(
            "", "Tell me about the mill.", ({"role": "system", "content": str(bad)},), answer=reply, correct=not bad
        )
        for bad in wrong
    ]
    fitting, live = guard(), guard(policy=GhostGuard(sample_above=0, abstain_above=1))
    fitted = fitting.calibrate(examples).model
    live.ask(examples[0].messages())
    assert fitting.backend.asked == live.backend.asked * len(examples) != []
    assert fitted.weight("fact_disagreement") > RiskModel().weight("fact_disagreement") + 0.1

    settings = RecordingSettings(max_new_tokens=DEFAULT_MAX_NEW_TOKENS, p_true=False)
    run = record_run(fitting.backend, examples, tmp_path / "a.run.jsonl", settings=settings, checker=fitting.checker)
    from_run = calibrate(fitting.checker, fitting.identity, [one.observation(settings) for one in run.records]).model
    assert from_run.weights == pytest.approx(fitted.weights, abs=1e-3)


def test_too_few_labels_are_not_ignored_in_silence(caplog):
    examples = [Example("", question, answers=("Ann",) if n < 5 else None) for n, question in enumerate(quiz(12))]
    assert not make().calibrate(examples).labelled
    assert "Only 5 rows have a label or a rating. They were ignored" in caplog.text


def test_a_promise_is_bound_to_its_triage_and_its_verifier(promised):
    class Lenient(FixedTriage):
        pass

    with pytest.raises(CalibrationError, match="triage was 'FixedTriage' and is 'Lenient'"):
        make(calibration=promised, triage=Lenient())
    with pytest.raises(CalibrationError, match="verifier was"):
        make(calibration=promised, verifier=Verifier("another"))
    assert make(calibration=promised.without_promise(), triage=Lenient()).ask(quiz(2)[1]).action == "answer"


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda text: "[]",
        lambda text: text.replace('"tau"', '"tao"'),
        lambda text: text.replace('"vague": ', '"vague": -'),
        lambda text: text.replace('"tau": ', '"tau": NaN, "x": '),
        lambda text: text.replace('"version": ', '"version": 9'),
        lambda text: text.replace('"max_samples": 10', '"max_samples": "ten"'),
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    (tmp_path / "c.json").write_text(damage(STORED.read_text()))
    with pytest.raises(CalibrationError, match=r"c\.json"):
        Calibration.load(tmp_path / "c.json")


@pytest.mark.parametrize("name", DEPENDS_ON)
def test_a_mismatch_is_refused_by_name_unless_overridden(name, promised):
    foreign = replace(promised, identity={**promised.identity, name: "another"})
    with pytest.raises(CalibrationError, match=f"{name} was 'another'"):
        make(calibration=foreign)
    assert make(calibration=foreign, allow_mismatch=True).checker.calibration == foreign.without_promise()


def test_adapters_with_one_name_are_told_apart(tokenizer):
    from peft import LoraConfig, get_peft_model

    models = [
        tiny(),
        *(get_peft_model(tiny(), LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)) for _ in range(2)),
    ]
    guards = [
        GuardedGenerator(model, tokenizer, policy=GhostGuard(max_samples=0, check_every_turn=True)) for model in models
    ]
    assert len({guard.identity["adapter"] for guard in guards}) == 3
    assert len({guard.ask("Why?", max_new_tokens=2).trace.logit[0] for guard in guards}) == 3


def test_a_promise_is_kept_on_new_questions_and_binds_the_policy(promised):
    verdicts = make(calibration=promised).ask_many(quiz(120)[90:])
    assert [verdict.action for verdict in verdicts] == ["abstain", "answer", "answer"] * 10
    assert verdicts[0].calibrated == "labelled"
    assert (promised.promise.tested, promised.promise.wrong) == (54, 0)
    make(calibration=promised, policy=replace(promised.promise.policy, abstention_message="Pass."))
    with pytest.raises(CalibrationError, match="without_promise"):
        make(calibration=promised, policy=replace(promised.promise.policy, max_samples=3))
    with pytest.raises(CalibrationError, match="log-probabilities"):
        scripted_guard(replace(written("Ann."), trace=Trace()), calibration=promised).ask("Who?")


@pytest.mark.slow
def test_too_little_data_for_a_promise_says_how_much_is_needed():
    with pytest.raises(CalibrationError, match=r"30 distinct labelled questions cannot .* about \d+ would"):
        make().calibrate(quiz(30), answers=["Ann"] * 30, max_error=0.1)
    with pytest.raises(CalibrationError, match="more labels may not help"):
        make().calibrate(quiz(30), answers=["Zed"] * 30, max_error=0.1)


def test_duplicates_and_conversations_stay_on_one_side():
    def row(example):
        return Observation(example.request(), written("Ann."), (), conversation=example.conversation)

    examples = []
    for n, question in enumerate(quiz(30)):
        history = ({"role": "user", "content": question}, {"role": "assistant", "content": "Ann."})
        examples += [
            Example("", question, conversation=str(n)),
            Example("", question.upper()),
            Example("", "Since when?", history),
        ]
        examples.append(Example("", f"And desk {n}?", conversation=str(n)))
    rows = list(map(row, examples))
    fitting, testing = ([rows.index(one) // 4 for one in part] for part in split(rows))
    assert (len(fitting), len(testing), len(set(testing))) == (48, 18, 18)
    assert not set(fitting) & set(testing)


def test_the_promise_holds_in_simulation():
    """Risk is uniform and is the true chance of error, so the error among those served below t is exactly t / 2."""
    rng, chosen = np.random.default_rng(0), []

    def tally(size):
        risk = rng.random(size)
        wrong = rng.random(size) < risk
        return lambda threshold: (int((risk <= threshold).sum()), int(wrong[risk <= threshold].sum()))

    for _ in range(200):
        try:
            chosen.append(choose_threshold(tally(400), tally(600), 0.2, (400, 600)))
        except CalibrationError:
            chosen.append(0.0)
    errors = np.array(chosen) / 2
    assert np.mean(errors > 0.2) <= 0.1
    assert np.median(errors) >= 0.15
    assert p_value(22, 0, 0.1) == pytest.approx(0.9**22)
