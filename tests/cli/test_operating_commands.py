"""A fallback on the command line, and a log of turns as the input of `eval` and `calibrate`."""

import json
from pathlib import Path

import numpy as np
import pytest
from ferry import ALSO, ASKED, SOUND, WRONG
from scripted import Literal, ScriptedBackend, scripted_guard, written
from tiers import GROUNDED, in_turn, tier
from typer.testing import CliRunner

from glibguard import Calibration, GhostGuard, InputError
from glibguard.cli import app, common
from glibguard.models.classifier import PairClassifier
from glibguard.storage.turn_log import TurnLog

pytestmark = pytest.mark.usefixtures("every_piece_is_a_claim")

SERVERS = "--server small --fallback-server large"


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs a command. Each server is a script that is named by its URL, and `shell.keys` has the key that it got."""

    def connect(url, model, api_key):
        run.keys[url] = api_key
        draft = {"small": f"{WRONG} {WRONG} {WRONG}", "large": SOUND}[url]
        backend = ScriptedBackend(lambda request: written(request.answer or draft, 0.1), [SOUND], monitored=True)
        backend.identity["model"] = url
        return backend

    def run(line, *more):
        arguments = [*line.split(), *more, "--verifier", "literal", "--check-every-turn"]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        run.notes = result.stderr
        return result.stdout

    run.keys = {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(common, "RemoteBackend", connect)
    monkeypatch.setattr(PairClassifier, "probabilities", lambda _, pairs: np.array(Literal().probabilities(pairs)))
    Path("ferry.md").write_text(SOUND)
    return run


def test_ask_names_the_fallback_and_each_server_gets_its_own_key(shell, monkeypatch):
    monkeypatch.setenv("GLIBGUARD_SERVER_API_KEY", "first")
    monkeypatch.setenv("GLIBGUARD_FALLBACK_API_KEY", "second")
    shown = shell(f"ask {SERVERS} --context ferry.md", ASKED)
    assert shown.startswith(SOUND)
    assert "from the fallback large" in shown
    assert shell.keys == {"small": "first", "large": "second"}


def test_reveal_shows_the_whole_draft(shell):
    verdict = json.loads(shell("ask --server small --context ferry.md --require-support --json --reveal", ASKED))
    assert (verdict["action"], verdict["draft"].count(WRONG)) == ("abstain", 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("ask Why? --fallback-on flag", "no fallback for --fallback-on"),
        *(
            (f"{command} {SERVERS}", "one model")
            for command in ("eval q.txt", "calibrate q.txt", "check q.txt --out o")
        ),
    ],
)
def test_a_fallback_that_would_do_nothing_is_refused(shell, line, message):
    with pytest.raises(InputError, match=message):
        shell(line)


def test_eval_and_calibrate_read_a_log_that_is_still_being_written(shell, caplog):
    guard, log = tier("small", in_turn(*[SOUND, ALSO] * 10, WRONG, WRONG)), TurnLog(Path("turns.jsonl"), 2**20)
    verdicts = [guard.ask(ASKED, **GROUNDED) for _ in range(22)]
    for verdict in verdicts:
        log.record(verdict)
    with pytest.raises(InputError, match="no rating"):
        shell("eval turns.jsonl --server small")
    log.rate(verdicts[0].turn_id, "up")
    log.rate(verdicts[1].turn_id, "down")
    assert "without labels" in shell("calibrate turns.jsonl --server small")
    assert "Only 2 rows have a label or a rating. They were ignored" in caplog.text
    for verdict in verdicts:
        log.rate(verdict.turn_id, "up" if verdict.text == SOUND else "down")
    shell("eval turns.jsonl --server small --samples 0 --json report.json")
    (result,) = json.loads(Path("report.json").read_text())["sets"]
    replies = result["outcomes"]["replies"]
    assert (replies["count"], replies["wrong"], result["failures"]) == (20, 10, [])
    assert "ratings label 20 of them. The ratings of 2 more say nothing" in shell.notes
    assert "with labels" in shell("calibrate turns.jsonl --server small")
    assert Calibration.load("calibration.json").labelled
    log.close()


def test_eval_gives_a_recorded_turn_the_risk_that_it_was_served_with(shell):
    """The scripted server is sure of any text that it reads again, and none of its samples agree with the drafts."""
    reply, surprisals = "It was founded by Ann. It opened in 1912.", iter([0.1, 0.6, 1.2, 2.0])
    guard = scripted_guard(
        lambda _: written(reply, dict.fromkeys(["Ann", "1912"], next(surprisals))),
        [reply],
        branches=lambda request, fork, number: " 1912",
        monitored=True,
        policy=GhostGuard(sample_above=0, abstain_above=1),
    )
    guard.backend.identity["model"] = "small"
    log = TurnLog(Path("turns.jsonl"), 2**20)
    verdicts = [guard.ask("Who founded the mill?", max_new_tokens=99, temperature=t) for t in (0, 0, 1, 1)]
    for verdict in verdicts:
        log.record(verdict)
        log.rate(verdict.turn_id, "up")
    log.close()
    for source in ("turns.jsonl --server small --samples 0", "turns.run.jsonl"):
        shell(f"eval {source} --sample-above 0 --abstain-above 1 --json report.json")
        questions = json.loads(Path("report.json").read_text())["sets"][0]["questions"]
        assert [q["scores"]["guard"] for q in questions] == pytest.approx([verdict.risk for verdict in verdicts])
        assert all(question["samples"] for question in questions)
    with pytest.raises(InputError, match="written by small, not large"):
        shell("eval turns.jsonl --server large --run other.run.jsonl")


def test_eval_of_a_log_without_energies_says_that_its_risks_may_differ(shell):
    shell("eval --server small --json report.json", str(Path(__file__).parents[1] / "stored" / "turns-v1.jsonl"))
    assert json.loads(Path("report.json").read_text())["sets"][0]["failures"] == []
    assert "2 were recorded without their energies" in shell.notes
