"""A fallback on the command line, and a log of turns as the input of `eval` and `calibrate`."""

import json
from pathlib import Path

import numpy as np
import pytest
from ferry import ALSO, ASKED, SOUND, WRONG
from scripted import Literal, ScriptedBackend, written
from tiers import GROUNDED, in_turn, tier
from typer.testing import CliRunner

from glibguard import Calibration, InputError
from glibguard.backends import remote
from glibguard.cli import app
from glibguard.models.classifier import PairClassifier
from glibguard.turn_log import TurnLog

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
        return result.stdout

    run.keys = {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(remote, "RemoteBackend", connect)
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


def test_eval_and_calibrate_read_a_log_that_is_still_being_written(shell):
    guard, log = tier("small", in_turn(*[SOUND, ALSO] * 10, WRONG, WRONG)), TurnLog(Path("turns.jsonl"), 2**20)
    verdicts = [guard.ask(ASKED, **GROUNDED) for _ in range(22)]
    for verdict in verdicts:
        log.record(verdict)
    with pytest.raises(InputError, match="no rating"):
        shell("eval turns.jsonl --server small")
    for verdict in verdicts:
        log.rate(verdict.turn_id, "up" if verdict.text == SOUND else "down")
    shell("eval turns.jsonl --server small --samples 0 --json report.json")
    replies = json.loads(Path("report.json").read_text())["sets"][0]["outcomes"]["replies"]
    assert (replies["count"], replies["wrong"]) == (20, 10)
    assert "with labels" in shell("calibrate turns.jsonl --server small")
    assert Calibration.load("calibration.json").labelled
    log.close()
