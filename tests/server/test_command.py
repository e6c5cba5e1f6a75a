"""`glibguard serve` as a process."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import typer
from typer.testing import CliRunner

from glibguard import InputError
from glibguard.cli.common import GuardOptions
from glibguard.cli.serve import serve

# The command over a model that writes one token, and the rest when a line arrives on its standard input.
SCRIPTED = """
import typer
from readers import scripted_verifier
from scripted import FixedTriage, scripted_guard, written
from glibguard.cli.common import GuardOptions
from glibguard.cli.serve import serve

def draft(request):
    if request.on_token:
        request.on_token(0, written("Roses"))
        input()
    return written("Roses are red.")

GuardOptions.build = lambda options: scripted_guard(draft, triage=FixedTriage(False), verifier=scripted_verifier())
typer.run(serve)
"""


class LoadingTheModelError(Exception):
    pass


@pytest.fixture
def failure(monkeypatch):
    """Runs the command as far as loading the model, which is before it listens, and returns what stopped it."""

    def build(options):
        raise LoadingTheModelError

    monkeypatch.setattr(GuardOptions, "build", build)
    app = typer.Typer()
    app.command()(serve)
    return lambda *arguments, key=None: CliRunner().invoke(app, arguments, env={"GLIBGUARD_API_KEY": key}).exception


def test_other_machines_need_a_key_or_an_explicit_flag(failure):
    everywhere = ("--host", "0.0.0.0", "--port", "0")
    assert "Set GLIBGUARD_API_KEY, or pass --allow-no-key" in str(failure(*everywhere))
    assert isinstance(failure(*everywhere, key=""), InputError)
    assert isinstance(failure(*everywhere, key="sesame"), LoadingTheModelError)
    assert isinstance(failure(*everywhere, "--allow-no-key"), LoadingTheModelError)


def test_a_taken_port_is_refused_before_the_model_loads(failure):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Pass another --port" in str(failure("--port", str(taken.getsockname()[1])))


def test_a_missing_extra_gives_the_install_command(failure, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install 'glibguard[server]'" in str(failure())


def test_importing_the_command_is_cheap():
    code = "import sys, glibguard.cli.serve; print({'fastapi', 'uvicorn', 'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_sigterm_finishes_the_request_in_hand_and_the_log_has_no_text():
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), "GLIBGUARD_API_KEY": "sesame"}
    command, pipe = [sys.executable, "-c", SCRIPTED, "--port", "0"], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stderr=pipe, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            body = {"messages": [{"role": "user", "content": "A poem on tulips."}], "stream": True}
            with httpx.Client(base_url=url, timeout=20, trust_env=False) as client:
                assert client.post("/v1/chat/completions", json=body).status_code == 401
                key = {"authorization": "Bearer sesame"}
                with client.stream("POST", "/v1/chat/completions?q=tulips", json=body, headers=key) as response:
                    process.send_signal(signal.SIGTERM)
                    with pytest.raises(httpx.TransportError):
                        for _ in range(100_000):
                            client.get("/health")
                    _, log = process.communicate("\n", timeout=20)
                    text = response.read().decode()
        finally:
            process.kill()
    assert " red" in text
    assert text.endswith("data: [DONE]\n\n")
    assert "chat 200" in log
    assert not any(word in log for word in ("tulips", "Roses", "sesame", "Traceback"))
