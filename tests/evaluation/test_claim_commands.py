"""The commands on replies that have evidence. The verifier is exact: a claim holds if a passage contains it."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from scripted import Literal, ScriptedBackend, scripted_guard, written
from sklearn.metrics import f1_score, roc_auc_score
from typer.testing import CliRunner

from glibguard import Calibration
from glibguard.cli import app
from glibguard.cli.common import GuardOptions
from glibguard.errors import CalibrationError, InputError
from glibguard.evaluation.files import read_examples
from glibguard.evaluation.logs import check_log
from glibguard.evaluation.runs import read_run
from glibguard.models.classifier import PairClassifier

pytestmark = pytest.mark.usefixtures("every_piece_is_a_claim")

DATA = Path(__file__).parent / "data"
SOUND, WRONG, CANARY = "The ferry sails daily.", "Captain Zorblax commands it.", "Zorblax"
PASSAGE = f"{SOUND} It carries bicycles."
ASKED = "Tell me about the ferry."
MIXED = f"{SOUND} {WRONG}"
SPAN = [len(SOUND) + 9, len(SOUND) + 16]


class Shell:
    """Runs commands in an empty folder, and counts the generator's loads and the verifier's pairs."""

    def __init__(self):
        self.backend = ScriptedBackend(lambda request: written(request.answer or MIXED), [SOUND])
        self.loads, self.pairs = 0, []

    def load(self):
        self.loads += 1
        return self.backend

    def classify(self, name, pairs):
        self.pairs += [(name, *pair) for pair in pairs]
        return Literal().probabilities(pairs)

    def __call__(self, line, *more, typed=None):
        arguments = [*line.split(), *more, "--verifier", "literal", "--check-every-turn"]
        result = CliRunner().invoke(app, arguments, input=typed, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output


@pytest.fixture
def shell(tmp_path, monkeypatch):
    shell = Shell()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(GuardOptions, "backend", lambda _: shell.load())
    original = PairClassifier.probabilities
    monkeypatch.setattr(
        PairClassifier,
        "probabilities",
        lambda self, pairs: shell.classify(self.name, pairs) if self.name == "literal" else original(self, pairs),
    )
    monkeypatch.setattr("glibguard.triage.EmbeddingTriage.needs_check", lambda *_: True)
    Path("docs").mkdir()
    Path("docs/ferry.md").write_text(PASSAGE)
    return shell


def log(*rows):
    lines = (json.dumps({"question": ASKED, "context": PASSAGE, **row}) for row in rows)
    Path("log.jsonl").write_text("\n".join(lines))


def entries(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()[1:]]


@pytest.mark.parametrize("line", ["ask", "ask --trace", "ask --json", "chat"])
def test_a_trimmed_claim_is_in_no_output_and_the_rest_is_cited(shell, line):
    shown = shell(f"{line} --context docs/ferry.md", *[ASKED] * (line != "chat"), typed=f"{ASKED}\n{ASKED}\n")
    assert all(part in shown for part in (SOUND, "[withheld]", "ferry.md"))
    assert not any(word in shown for word in (CANARY, "Captain", "commands", "docs/"))
    assert CANARY not in str([request.messages for (request,) in shell.backend.batches])


def test_marks_and_citations_need_no_colour(shell):
    shown = shell("ask --context docs/ferry.md --abstain-above none", ASKED).splitlines()
    assert shown[:2] == [f"{SOUND} (1) {WRONG} (unsupported: closest is 1)", f"  (1) ferry.md: {SOUND}"]


def test_a_trace_does_not_measure_a_gap(shell):
    line = "ask --trace --context docs/ferry.md"
    assert "spilled" not in shell(line, ASKED)
    assert CANARY in shell(f"{line} --reveal", ASKED)


def test_files_of_one_name_are_cited_by_their_paths(shell):
    Path("ferry.md").write_text(WRONG, encoding="utf-16")
    claims = json.loads(shell("ask --json --context docs/ferry.md --context ferry.md", ASKED))["claims"]
    assert [claim["evidence"][0]["passage"] for claim in claims] == [str(Path("docs/ferry.md")), "ferry.md"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ask Who? --context absent.md", "no file or folder"),
        (f"ask Who? --context {'x' * 5000}", "no file or folder"),
        ("chat --context empty.md", "empty.md. It has no text"),
        ("check log.jsonl --out out.jsonl --verifier-only --model x", "Leave out --model"),
        ("eval log.jsonl --verifier-only --samples 2", "Leave out --samples"),
        ("eval log.jsonl --verifier-only", "needs an answer and evidence"),
    ],
    ids=lambda value: value[:30],
)
def test_mistakes_load_no_model(shell, line, cause):
    Path("empty.md").write_text("\n")
    log({"answer": SOUND, "correct": True, "context": None})
    with pytest.raises(InputError, match=cause):
        shell(line)
    assert shell.loads == 0


@pytest.mark.parametrize("alone", [False, True])
def test_a_check_log_has_true_counts_and_withheld_text_only_on_request(shell, alone):
    log({"answer": MIXED}, {"answer": WRONG}, {"answer": SOUND}, {})
    line = "check log.jsonl" + " --verifier-only" * alone
    assert CANARY not in shell(f"{line} --out out.jsonl") + Path("out.jsonl").read_text()
    shell(f"{line} --out all.jsonl --reveal")
    hidden, revealed = entries("out.jsonl"), entries("all.jsonl")
    assert [row.get("action") for row in hidden] == ["flag", "abstain", "answer", None]
    assert [row["draft"] for row in revealed[:2]] == [MIXED, WRONG]
    assert [row["usage"]["draft_tokens"] for row in hidden[:2]] == ([0, 0] if alone else [10, 5])
    assert hidden[1]["usage"]["seconds"] > 0
    assert shell.loads == (0 if alone else 2)
    assert "3 were done before" in shell(f"{line} --out out.jsonl")
    with pytest.raises(InputError, match="was written with reveal"):
        shell(f"{line} --out out.jsonl --reveal")


def test_the_first_releases_check_log_resumes(tmp_path):
    out = shutil.copy(DATA / "version1.check.jsonl", tmp_path)
    (tmp_path / "log.csv").write_text("question,answer\nWho built mill 1?,Ada.\nWho built mill 2?,Ada.\n")
    totals = check_log(scripted_guard("Ada."), read_examples(tmp_path / "log.csv"), out)
    assert (totals.resumed, totals.rows, totals.mixed) == (1, 2, True)
    assert entries(out)[:1] == entries(DATA / "version1.check.jsonl")


@pytest.mark.parametrize("alone", [False, True])
def test_eval_reports_on_replies_and_claims(shell, alone):
    log(
        {"answer": SOUND, "wrong_spans": [], "conversation": "a"},
        {"answer": SOUND, "correct": True, "conversation": "a"},
        {"answer": MIXED, "wrong_spans": [SPAN], "conversation": "a"},
        {"answer": MIXED, "wrong_spans": [], "conversation": "b"},
        {"answer": SOUND, "wrong_spans": [[4, 9]], "conversation": "b"},
        {"answer": WRONG, "correct": False, "conversation": "c"},
    )
    shown = shell("eval log.jsonl --json report.json" + " --verifier-only" * alone)
    (result,) = json.loads(Path("report.json").read_text())["sets"]
    outcomes, questions = result["outcomes"], result["questions"]
    assert [share["count"] for share in outcomes["sound"].values()] == [2, 0, 1, 0]
    assert [share["count"] for share in outcomes["wrong"].values()] == [1, 0, 1, 1]
    assert "withheld whole" in shown

    replies = [{**question, "risk": question["scores"]["guard"]} for question in questions]
    claims = [claim for question in questions for claim in question["claims"]]
    assert [claim["wrong"] for claim in claims] == [False, False, False, True, False, False, True]
    for found, rows, conversations in ((outcomes["replies"], replies, 3), (outcomes["claims"], claims, 2)):
        wrong, risks = [row["wrong"] for row in rows], [round(row["risk"], 10) for row in rows]
        assert (found["count"], found["conversations"]) == (len(rows), conversations)
        assert found["auroc"]["value"] == pytest.approx(roc_auc_score(wrong, risks))
        assert found["f1"]["value"] == pytest.approx(f1_score(wrong, [row["action"] != "answer" for row in rows]))
    assert (shell.loads, shell.backend.waves) == (0 if alone else 1, [])
    assert {request.answer for batch in shell.backend.batches for request in batch}.isdisjoint({"Yes"})


def test_without_wrong_spans_claims_are_not_reported(shell):
    log({"answer": SOUND, "correct": True}, {"answer": WRONG, "correct": False})
    shell("eval log.jsonl --verifier-only --json report.json")
    assert json.loads(Path("report.json").read_text())["pooled_outcomes"]["claims"] is None


def test_samples_are_drawn_on_request_and_the_verifier_reads_each_pair_once(shell):
    log({"answer": MIXED, "correct": False})
    shell("eval log.jsonl --verifier-only")
    once, shell.pairs = shell.pairs, []
    shell("eval log.jsonl --samples 3 --p-true")
    (record,) = read_run("log.run.jsonl").records
    assert (len(record.samples), record.p_true is None) == (3, False)
    assert shell.pairs == once != []

    log({"answer": MIXED, "correct": False}, {"answer": SOUND, "correct": True})
    shell("eval log.jsonl")
    assert [len(record.samples) for record in read_run("log.run.jsonl").records] == [3, 3]


@pytest.mark.slow
@pytest.mark.parametrize("given", ["", "--calibration calibration.json"])
def test_a_voided_promise_is_renewed_from_its_run_and_trims(shell, given):
    rows = (
        {"answer": MIXED, "wrong_spans": [SPAN]} if n % 2 else {"answer": SOUND, "wrong_spans": []} for n in range(60)
    )
    log(*({**row, "question": f"{ASKED} I have seat {n}."} for n, row in enumerate(rows)))
    shell("eval log.jsonl")
    shell("calibrate log.run.jsonl --max-error 0.1")
    old = Calibration.load("calibration.json")
    replace(old, identity={**old.identity, "scoring": "1"}).save("calibration.json")
    ask = "ask --json --context docs/ferry.md --calibration calibration.json"
    with pytest.raises(CalibrationError, match=r"glibguard calibrate NAME\.run\.jsonl --max-error 0\.1"):
        shell(ask, ASKED)

    assert "Trimming claims above" in shell(f"calibrate log.run.jsonl --max-error 0.1 {given}")
    promise = Calibration.load("calibration.json").promise
    assert (promise.policy.can_trim, promise.served, promise.wrong) == (True, promise.tested, 0)
    assert json.loads(shell(ask, ASKED))["text"] == f"{SOUND} [withheld]"


def test_a_promise_draws_no_more_samples_than_its_run_has(shell):
    shell.backend.draft, shell.backend.samples = written("Jane Austen.", 1.0), ["Jane Austen."]
    Path("q.csv").write_text("question,answers\n" + "".join(f"Who holds seat {n}?,Jane Austen\n" for n in range(40)))
    shell("eval q.csv --samples 2")
    shell("calibrate q.run.jsonl --max-error 0.1")
    assert Calibration.load("calibration.json").promise.policy.max_samples == 2
