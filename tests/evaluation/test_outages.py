"""Commands that meet an outage, a full disk or a narrow terminal."""

import io
import json
import resource
import sys
from pathlib import Path

import pytest
from scripted import ScriptedBackend, written

from glibguard.cli import main
from glibguard.cli.common import GuardOptions
from glibguard.evaluation.runs import read_run

pytestmark = pytest.mark.usefixtures("every_piece_is_a_claim")

EVAL = "eval q.csv --samples 0 --no-p-true --max-samples 0"
CHECK = "check q.csv --out out.jsonl --max-samples 0"
REPLY = "The mill is on the river that runs through the middle of Łódź."


class Flaky(ScriptedBackend):
    """Raises `fault` for any batch that holds one of the questions in `down`."""

    def __init__(self):
        super().__init__(written(REPLY), [REPLY])
        self.batch_size, self.down, self.fault, self.asked = 1, set(), ConnectionError("refused"), []

    def open(self, requests):
        numbers = [int(request.turn.message[-2]) for request in requests]
        if self.down.intersection(numbers):
            raise self.fault
        self.asked += numbers
        return super().open(requests)


@pytest.fixture
def backend(tmp_path, monkeypatch):
    flaky = Flaky()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(GuardOptions, "backend", lambda _: flaky)
    rows = "".join(f"Where is mill {n}?,{REPLY},{n % 2}\n" for n in range(5))
    Path("q.csv").write_text(f"question,answer,correct\n{rows}", encoding="utf-8")
    return flaky


@pytest.fixture
def status(monkeypatch):
    def status(line):
        monkeypatch.setattr(sys, "argv", ["glibguard", *line.split()])
        monkeypatch.setattr(sys, "stdin", io.StringIO())
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    return status


def failures(path):
    return [bool(json.loads(line)["error"]) for line in Path(path).read_text().splitlines()[1:]]


@pytest.mark.parametrize(("line", "path"), [(EVAL, "q.run.jsonl"), (CHECK, "out.jsonl")])
def test_rows_that_an_outage_failed_are_tried_again_in_their_places(backend, status, line, path):
    backend.down = {0, 2, 3}
    assert "failed on 3 of the rows" in status(line)
    backend.down, backend.asked = {3}, []
    assert "failed on 1 of the rows" in status(line)
    assert (backend.asked, failures(path)) == ([0, 2], [False, False, False, True, False])
    backend.down, backend.asked = set(), []
    assert status(line) == 0
    assert (backend.asked, failures(path)) == ([3], [False] * 5)
    assert (status(line), backend.asked) == (0, [3])


def test_an_interrupted_retry_keeps_what_it_finished(backend, status):
    backend.down = {0, 2}
    status(EVAL)
    backend.down, backend.fault = {2}, KeyboardInterrupt()
    assert status(EVAL) != 0
    assert failures("q.run.jsonl") == [False, False, True, False, False]


def test_a_limit_after_a_full_run_reports_on_its_first_rows(backend, status):
    backend.down = {0, 3}
    status(EVAL)
    backend.down, backend.asked = set(), []
    assert status(f"{EVAL} --limit 2 --json report.json") == 0
    assert len(json.loads(Path("report.json").read_text())["sets"][0]["questions"]) == 2
    assert backend.asked == [0]
    assert [record.outage for record in read_run("q.run.jsonl").records] == [False, False, False, True, False]


def test_a_full_disk_leaves_the_last_report(backend, status, capsys):
    assert status(f"{EVAL} --json report.json") == 0
    last = Path("report.json").read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    # Output is captured in memory, so the report is the only file that outgrows the limit.
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        message = status("eval q.run.jsonl --limit 2 --json report.json")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write report.json" in message
    assert Path("report.json").read_bytes() == last


def test_a_terminal_that_lacks_a_letter_shows_its_escape(backend, status, monkeypatch):
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert status("ask Mill1? --abstain-above none --max-samples 0") == 0
    assert "\\u0141ód\\u017a." in terminal.buffer.getvalue().decode("cp1252")
