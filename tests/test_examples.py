import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(name, capsys, *arguments):
    runpy.run_path(str(ROOT / "examples" / name))["main"](*arguments)
    return capsys.readouterr().out


def test_demo(guard, capsys):
    known, unknown = run("demo.py", capsys, guard).split("Who won")
    assert re.search(r"(?s)ANSWER +risk 0\.\d\d.*Riskiest span: 'Paris'.*spilled.*' Paris' .* riskiest span", known)
    assert "ABSTAIN" in unknown


@pytest.mark.slow
def test_wrap_generate(model, tokenizer, capsys):
    assert re.search(
        r"Paris.*action='answer'.*energy: -?\d", run("wrap_generate.py", capsys, model, tokenizer), re.DOTALL
    )


@pytest.mark.slow
def test_rag_stream(guard, capsys):
    assert re.search(r"9 am.*\[answer\].*\[abstain\]", run("rag_stream.py", capsys, guard), re.DOTALL)
