import json
import subprocess
import sys

import pytest
from scripted import ScriptedBackend, written
from typer.testing import CliRunner

from glibguard import Calibration
from glibguard.cli import app, main
from glibguard.cli.common import GuardOptions

FORCED = "--check-every-turn"


@pytest.fixture
def backend(monkeypatch):
    scripted = ScriptedBackend(written("Jane Austen."), ["Jane Austen."])
    monkeypatch.setattr(GuardOptions, "backend", lambda _: scripted)
    return scripted


def invoke(*arguments, typed=None):
    result = CliRunner().invoke(app, [*map(str, arguments)], input=typed, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_help_and_imports_do_not_load_torch():
    code = (
        "import sys, glibguard.cli\n"
        "glibguard.cli.app(['--help'], standalone_mode=False)\n"
        "assert 'numpy' not in sys.modules\n"
        "from glibguard import Calibration, GhostGuard, GuardedGenerator, Verdict\n"
        "assert 'torch' not in sys.modules"
    )
    assert (
        "calibrate" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    )


def test_ask_on_a_real_model(guard, monkeypatch):
    monkeypatch.setattr(GuardOptions, "backend", lambda _: guard.backend)
    verdict = json.loads(invoke("ask", "What is the capital of France?", "--json", "--max-new-tokens", 12))
    assert (verdict["action"], verdict["spans"][0]["text"]) == ("answer", "Paris")


@pytest.mark.slow
def test_the_precision_can_be_chosen(model, monkeypatch):
    built, build = [], GuardOptions.backend
    monkeypatch.setattr(GuardOptions, "backend", lambda options: built.append(build(options)) or built[0])
    invoke("ask", "Hello!", "--model", model.name_or_path, "--dtype", "bfloat16", "--max-new-tokens", 2)
    assert str(built[0].model.dtype) == "torch.bfloat16"


@pytest.mark.parametrize("form", [[], ["--trace"], ["--json"]])
def test_a_withheld_draft_is_printed_only_on_request(form, backend):
    arguments = ["ask", "Who?", FORCED, "--abstain-above", 0, "--abstention-message", "Pass.", *form]
    shown = invoke(*arguments)
    assert ("Pass." in shown, "Austen" in shown) == (True, False)
    assert ("Austen" in invoke(*arguments, "--reveal")) == bool(form)


def test_a_models_text_stays_text(backend):
    backend.draft = written("Jane [red]Austen[/] \x1b]0;title\x07.")
    shown = invoke("ask", "Who?", FORCED, "--trace")
    assert "[red]Austen[/]" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize("command", [["ask", "Who?"], ["chat"]])
def test_settings_for_reasoning_reach_the_guard(command, backend):
    settings = ["--reasoning-effort", "low", "--max-reasoning-tokens", 9, "--chat-template-kwargs", '{"mode": 1}']
    invoke(*command, *settings, typed="Who?\n")
    asked = backend.batches[-1][0].decoding
    assert (asked.reasoning_effort, asked.max_reasoning_tokens, asked.chat_template_kwargs) == ("low", 9, {"mode": 1})


def test_chat_keeps_what_was_shown_as_history(backend):
    backend.draft = lambda request: written("Jane Austen.", 6.0 * ("2" in request.turn.question))
    invoke("chat", FORCED, "--abstention-message", "Pass.", typed="Who 1?\nWho 2?\n\nWho 3?\n/new\nWho 4?\n")
    sent = [[message["content"] for message in request.messages] for (request,) in backend.batches]
    assert sent[2:] == [["Who 1?", "Jane Austen.", "Earlier, I asked: Who 2?\n\nNow: Who 3?"], ["Who 4?"]]


def test_calibrate_with_and_without_labels(backend, tmp_path):
    questions, out = tmp_path / "questions.csv", tmp_path / "c.json"
    questions.write_text("question\n" + "".join(f"Who holds seat {n}?\n" for n in range(12)))
    assert "12 questions, without labels" in invoke("calibrate", questions, "--out", out)
    assert json.loads(invoke("ask", "Who?", FORCED, "--json", "--calibration", out))["calibrated"] == "unlabelled"

    questions.write_text("Question;Answer\n" + "".join(f"Who holds seat {n}?;Jane Austen\n" for n in range(40)))
    assert "it served 24, and 0" in invoke("calibrate", questions, "--out", out, "--max-error", 0.1, FORCED)
    assert Calibration.load(out).promise.max_error == 0.1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ask", " "], "The prompt is empty"),
        (["ask", "Who?", "--flag-above", "0.9"], "flag_above (0.9) is above abstain_above"),
        (["ask", "Who?", "--abstain-above", "high"], "--abstain-above must be a number"),
        (["ask", "Who?", "--calibration", __file__], "is damaged"),
        (["ask", "Who?", "--model", "/no/such/folder"], "Cannot load the model"),
        (["calibrate", "no-such-file.csv"], "no-such-file.csv"),
    ],
)
def test_bad_input_is_one_message(arguments, message, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["glibguard", *arguments])
    with pytest.raises(SystemExit) as caught:
        main()
    assert caught.value.code.startswith("Error: ")
    assert message in caught.value.code


def test_a_command_that_loaded_torchs_compiler_exits_quietly():
    """Triton, which transformers imports, reports leaks at exit if its objects are not collected."""
    code = "import torch._dynamo; from glibguard.cli import main; main()"
    assert subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True).stderr == ""
