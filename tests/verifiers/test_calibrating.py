"""Calibrating a verifier with no generator, and calibrations whose signals are gone."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import pytest
from ferry import ASKED, SOUND, WRONG
from scripted import scripted_guard
from typer.testing import CliRunner

from glibguard import Calibration, Verifier
from glibguard.cli import app
from glibguard.errors import CalibrationError, InputError
from glibguard.risk.model import RiskModel

STORED = sorted((Path(__file__).parents[1] / "stored").glob("calibration-v*.json"))


def rows(count, unsupported_is_right):
    """Every other answer is one that the server's model calls unsupported."""
    return [
        {"question": f"What of pier {n}?", "answer": WRONG if n % 2 else SOUND, "context": SOUND}
        | {"correct": unsupported_is_right or not n % 2}
        for n in range(count)
    ]


def test_labels_move_the_risk_at_one_request_a_row(server):
    unusable = [{"question": ASKED, "answer": SOUND, "context": SOUND}, {"question": ASKED, "answer": SOUND}, None]
    calibration = server.verifier().calibrate([*rows(100, unsupported_is_right=True), *unusable])
    assert (calibration.questions, calibration.skipped, len(server.data)) == (100, 3, 100)
    before, after = (server.verifier(calibration=c).check(ASKED, WRONG, SOUND) for c in (None, calibration))
    assert (before.action, after.action, after.calibrated) == ("abstain", "answer", "labelled")

    with pytest.raises(CalibrationError, match="verifier was 'fake'"):
        Verifier(calibration=calibration)
    with pytest.raises(CalibrationError, match="model was 'none'"):
        scripted_guard(SOUND, calibration=calibration)
    with pytest.raises(InputError, match=r"guard\.calibrate"):
        scripted_guard(SOUND, verifier=server.verifier(calibration=calibration))


def test_too_few_labels_are_refused_before_any_request(server):
    with pytest.raises(CalibrationError, match="19 labelled answers"):
        server.verifier().calibrate(rows(19, unsupported_is_right=False))
    assert server.paths == []


def test_the_commands_fit_a_promise_and_use_it(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("log.jsonl").write_text("\n".join(map(json.dumps, rows(100, unsupported_is_right=False))))

    def run(command):
        words = [*command.split(), "--verifier-only", "--verifier-server", server.url]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    assert "and 0 of those were wrong" in run("calibrate log.jsonl --max-error 0.2")
    assert len(server.data) == 100
    assert "abstain 50, answer 50" in run("check log.jsonl --calibration calibration.json --out verdicts.jsonl")
    assert json.loads(Path("verdicts.jsonl").read_text().splitlines()[-1])["calibrated"] == "labelled"


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_a_stored_calibration_opens_and_says_once_what_to_refit(path):
    stored = Calibration.load(path)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        guard = scripted_guard("Paris.", calibration=stored, allow_mismatch=True)
        assert [guard.ask("What is the capital of France?").calibrated for _ in range(2)] == ["labelled"] * 2
        for current in (replace(stored, labelled=False), replace(stored, model=RiskModel({"bias": 0.0}))):
            scripted_guard("Paris.", calibration=current, allow_mismatch=True)
    (said,) = [str(warning.message) for warning in caught if "calibration" in str(warning.message)]
    assert "signals that are gone" in said
    assert "glibguard calibrate NAME.run.jsonl" in said
