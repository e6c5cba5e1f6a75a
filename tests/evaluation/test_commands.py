import json
import shutil
from itertools import count
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from glibguard import GhostGuard, GuardedGenerator
from glibguard.cli.common import GuardOptions
from glibguard.cli.evaluate import check, evaluate
from glibguard.errors import InputError
from glibguard.evaluation.logs import check_log
from glibguard.evaluation.runs import read_run
from glibguard.grading.examples import Example

pytestmark = pytest.mark.usefixtures("every_piece_is_a_claim")

LOG = """id,question,context,answer
a,What is the capital of France?,,The capital of France is Paris.
a,What is the capital of France?,,The capital of France is Ulm.
b,Who is there?,,
c,,,Nobody.
d,What colour is the boat?,Ada owns a green boat.,The boat is green.
"""


@pytest.fixture(scope="module")
def guard(model, tokenizer):
    return GuardedGenerator(model, tokenizer, policy=GhostGuard(max_samples=0))


@pytest.fixture
def command(tmp_path, monkeypatch, guard):
    """Runs a command in an empty folder. `loads` counts the times that it asked for the generator."""
    app = typer.Typer()
    app.command("eval")(evaluate)
    app.command("check")(check)

    def backend(options):
        run.loads += 1
        return guard.backend

    def run(line):
        return CliRunner().invoke(app, line.split(), catch_exceptions=False).output

    run.loads = 0
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(GuardOptions, "backend", backend)
    return run


def rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()[1:]]


@pytest.mark.slow
def test_eval_records_once_and_replays_without_the_generator(command):
    table = "Id;Question;Answer\n1;What is the capital of France?;Paris\n2;Who owns my boat?;Ada Quill\n\x07bell;;x\n"
    Path("q.csv").write_text(table)
    output = command("eval q.csv --samples 2 --max-new-tokens 10 --no-p-true --json first.json")
    assert "`answer` is taken as the gold answer" in output
    assert "3 rows: 2 scored, 1 failed" in output
    assert "\ufffdbell" in output
    assert [len(record.samples) for record in read_run("q.run.jsonl").records] == [2, 2, 0]

    command("eval q.run.jsonl --json second.json")
    first, second = (json.loads(Path(name).read_text())["sets"] for name in ("first.json", "second.json"))
    assert [question["wrong"] for question in first[0]["questions"]] == [False, True]
    assert (first, command.loads) == (second, 1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("eval bare.txt", "has no labels"),
        ("eval questions.jsonl --json questions.jsonl", "used twice"),
        ("eval questions.jsonl --html absent/report.html", "folder that exists"),
        ("eval version1.run.jsonl --samples 5", "replayed as it was recorded"),
        ("check questions.jsonl --out questions.jsonl", "used twice"),
        ("check absent.csv --out out.jsonl", "No such file"),
    ],
)
def test_mistakes_are_refused_before_the_model_loads(command, line, cause):
    shutil.copytree(Path(__file__).parent / "data", ".", dirs_exist_ok=True)
    Path("bare.txt").write_text("Who?\n")
    with pytest.raises(InputError, match=cause):
        command(line)
    assert command.loads == 0


@pytest.mark.slow
def test_check_keeps_ids_and_errors_and_resumes(command, guard):
    Path("log.csv").write_text(LOG)
    assert "rows an hour" in command("check log.csv --out out.jsonl --max-samples 0")
    whole = rows("out.jsonl")
    assert [row["id"] for row in whole] == ["a", "a", "b", "c", "d"]
    assert "no answer to check" in whole[2]["error"]
    assert "Line 5: There is no question" in whole[3]["error"]
    assert whole[0]["risk"] < whole[1]["risk"]
    alone = guard.check("What colour is the boat?", "The boat is green.", "Ada owns a green boat.")
    assert whole[4]["risk"] == pytest.approx(alone.risk, abs=1e-3)

    lines = Path("out.jsonl").read_text().splitlines(keepends=True)
    Path("out.jsonl").write_text("".join(lines[:2]) + lines[2][:40])
    assert "1 were done before. 4 took" in command("check log.csv --out out.jsonl --max-samples 0")
    resumed = rows("out.jsonl")
    assert resumed[0] == whole[0]
    assert [(row["input"], row.get("action")) for row in resumed] == [(r["input"], r.get("action")) for r in whole]

    with pytest.raises(InputError, match="was written with policy"):
        command("check log.csv --out out.jsonl --max-samples 1")


def test_an_endless_log_is_read_a_batch_at_a_time_and_written_as_it_goes(guard, tmp_path):
    numbers = count()

    done = count(1)

    def interrupt(rows):
        if next(done) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        log = (Example(str(n), "What is 1 + 1?", answer="2") for n in numbers)
        check_log(guard, log, tmp_path / "out.jsonl", on_progress=interrupt)
    assert [row["id"] for row in rows(tmp_path / "out.jsonl")] == ["0", "1", "2"]
    assert next(numbers) == guard.backend.batch_size
