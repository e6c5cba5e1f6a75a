"""Which verifier a guarded server gets."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from backends.remote.fake_server import choice, completion, error
from ferry import ASKED, DRAFT, PASSAGES, SOUND, TRIMMED
from scripted import FixedTriage
from typer.testing import CliRunner
from verifiers.judging import JudgingServer, literally, ruling

from glibguard import GuardedGenerator, Verifier
from glibguard.cli import app
from glibguard.grading.examples import Example
from glibguard.judges import LexicalJudge
from glibguard.server.app import warm_up
from glibguard.verifiers import exam

LOCAL = Verifier().name


def guarded(server, **settings):
    return GuardedGenerator.from_server(server.url, judge=LexicalJudge(), triage=FixedTriage(), **settings)


def judge_of(guard):
    return guard.check(ASKED, SOUND, PASSAGES).verifier


def test_the_exam_is_set_once_on_the_first_turn_with_evidence(server):
    server.draft_text, guard = DRAFT, guarded(server)
    warm_up(guard)
    guard.ask(ASKED)
    assert server.data == []
    with ThreadPoolExecutor(6) as threads:
        verdicts = list(threads.map(lambda _: guard.ask(ASKED, context=PASSAGES), range(6)))
    assert {(verdict.verifier, verdict.text) for verdict in verdicts} == {("fake", TRIMMED)}
    assert (server.exams, len(server.data)) == (1, 7)


@pytest.mark.parametrize(
    ("changed", "basis", "passed"),
    [
        ("Insurance", "supported", False),
        ("put a canoe", "no_claim", False),
        ("Three hours", "unsupported", True),
        ("in a canoe", "unsupported", False),
    ],
)
def test_a_pass_misses_no_fault_and_has_at_most_one_false_alarm(server, changed, basis, passed):
    other = ruling(basis, ("2", "have been approved"))
    server.judge = lambda piece, data: other if changed in piece["text"] else literally(piece, data)
    assert exam.passes(server.verifier().checker.verifier.reader, threading.Event()) is passed


@pytest.mark.parametrize("reply", [completion(choice("All fine.", None)), error(400, "over the context length")])
def test_a_model_that_fails_is_asked_nothing_more(server, reply):
    server.instead, guard = lambda body: reply, guarded(server)
    assert judge_of(guard) == LOCAL
    asked = len(server.data)
    assert (judge_of(guard), len(server.data), server.exams) == (LOCAL, asked, asked)


def test_an_outage_only_puts_the_exam_off(server, monkeypatch, caplog):
    now, guard = [0.0], guarded(server)
    monkeypatch.setattr(exam, "monotonic", lambda: now[0])
    server.instead = lambda body: error(503)
    assert judge_of(guard) == LOCAL
    assert "exam is put off" in caplog.text
    server.instead = lambda body: None
    assert judge_of(guard) == LOCAL
    now[0] += 60
    assert judge_of(guard) == "fake"


def test_a_given_verifier_is_kept(server):
    assert (judge_of(guarded(server, verifier=Verifier())), server.data) == (LOCAL, [])


@pytest.mark.parametrize("fitted_with", [LOCAL, "fake"])
def test_a_calibration_keeps_the_verifier_that_it_was_fitted_with(server, fitted_with):
    said = "The ferry sails at 9:30."
    rows = [Example(str(n), "When does the ferry sail?", context=(said,), answer=said) for n in range(10)]
    calibration = guarded(server, verifier=Verifier() if fitted_with == LOCAL else None).calibrate(rows)
    exams = server.exams
    assert calibration.identity["verifier"] == judge_of(guarded(server, calibration=calibration)) == fitted_with
    assert server.exams == exams


def test_the_command_line_sends_each_server_its_own_key(server, tmp_path, monkeypatch, request):
    (tmp_path / "ferry.md").write_text(DRAFT.replace("Captain", "Nobody but"))
    monkeypatch.setenv("GLIBGUARD_SERVER_API_KEY", "generator")
    monkeypatch.setenv("GLIBGUARD_VERIFIER_API_KEY", "verifier")
    strong, server.draft_text = JudgingServer(), DRAFT
    request.addfinalizer(strong.close)
    strong.models = [{"id": "weak"}, {"id": "strong"}]

    def ask(*options):
        fixed = ["ask", ASKED, "--json", "--check-every-turn", "--context", str(tmp_path / "ferry.md")]
        result = CliRunner().invoke(app, [*fixed, "--server", server.url, *options], catch_exceptions=False)
        return json.loads(result.stdout)

    verdict = ask("--verifier-server", strong.url, "--verifier", "strong", "--gap-mark", "(cut)")
    assert (verdict["verifier"], verdict["text"]) == ("strong", TRIMMED.replace("[withheld]", "(cut)"))
    assert (strong.exams, server.data) == (0, [])
    assert (ask()["verifier"], server.exams) == ("fake", 1)
    keys = [{headers["authorization"] for headers in each.headers} for each in (server, strong)]
    assert keys == [{"Bearer generator"}, {"Bearer verifier"}]
