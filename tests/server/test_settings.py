"""The options of `glibguard serve` from a file, the environment and the command line."""

from importlib import import_module

import pytest
import typer
from typer.testing import CliRunner

from glibguard import InputError
from glibguard.cli.common import GuardOptions
from glibguard.cli.settings import read_settings

# In `glibguard.cli`, the command hides the module of the same name.
command = import_module("glibguard.cli.serve")


@pytest.fixture
def started(monkeypatch, tmp_path):
    """Runs the command up to serving, and returns the guard's options and the server's settings."""
    seen = {}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(GuardOptions, "build", lambda options: options)
    monkeypatch.setattr(command, "create_app", lambda options, **settings: seen.update(vars(options), **settings))
    monkeypatch.setattr(command, "run", lambda *_, **__: None)
    app = typer.Typer()
    app.command()(command.serve)

    def start(file, *arguments, **variables):
        (tmp_path / "serve.toml").write_text(file)
        env = {f"GLIBGUARD_{name.upper()}": value for name, value in {"config": "serve.toml", **variables}.items()}
        result = CliRunner().invoke(app, ["--port", "0", *arguments], env=env, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return seen

    return start


def test_the_command_line_outranks_the_environment_which_outranks_the_file(started):
    file = """
        max_tokens = 1
        max_queue = 1
        deadline = 1
        reveal = true
        details = true
        flag_above = 0.25
        allow_host = ["guard.lan"]
        dtype = "bfloat16"
        record = "turns.jsonl"
    """
    seen = started(file, "--max-tokens", "3", max_tokens="2", max_queue="2", reveal="false", fallback="big", model="")
    assert [seen[name] for name in ("max_tokens", "max_queue", "deadline", "max_body_bytes")] == [3, 2, 1, 2**20]
    assert [seen[name] for name in ("reveal", "details", "flag_above", "model")] == [False, True, "0.25", None]
    assert (list(seen["allowed_hosts"]), seen["dtype"].value, seen["fallback"]) == (["guard.lan"], "bfloat16", "big")
    assert seen["record"].name == "turns.jsonl"


def test_every_option_has_a_variable(monkeypatch):
    names = set(command.serve.__signature__.parameters) - {"config"}
    special = {"allow_host": '["a"]', "documents": '["a"]', "dtype": "float32", "fallback_on": "flag"}
    for name in names:
        monkeypatch.setenv(f"GLIBGUARD_{name.upper()}", special.get(name, "1"))
    assert set(read_settings(command.serve, None)) == names


@pytest.mark.parametrize(
    ("file", "variables", "message"),
    [
        ('api_key = "sesame"', {}, "'api_key', which is not an option"),
        ("", {"max_queue": "sesame"}, "valid integer.*GLIBGUARD_MAX_QUEUE"),
        ("", {"allow_host": "sesame"}, "valid list, such as.*GLIBGUARD_ALLOW_HOST"),
        ("model: sesame", {}, "as TOML"),
        ("", {"config": "missing.toml"}, "no settings file"),
        ("max_queue = 0", {}, "at least 1"),
    ],
)
def test_a_bad_setting_is_named_and_not_quoted(started, file, variables, message):
    with pytest.raises(InputError, match=message) as raised:
        started(file, **variables)
    assert "sesame" not in str(raised.value)
