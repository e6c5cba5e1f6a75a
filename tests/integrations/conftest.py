import logging
from pathlib import Path
from runpy import run_path

import pytest
from scripted import FixedTriage, scripted_guard, written

from glibguard import GhostGuard

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    """A developer's own LangSmith settings must not send these runs anywhere."""
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def llama_settings(monkeypatch):
    """LlamaIndex's global settings, with no embedding from OpenAI, put back after the test."""
    from llama_index.core import MockEmbedding, Settings

    for name in vars(Settings):
        monkeypatch.setattr(Settings, name, None)
    Settings.embed_model = MockEmbedding(embed_dim=4)
    return Settings


@pytest.fixture
def canary(caplog, capsys):
    """A word that only withheld drafts and their samples hold. It must reach no log and no terminal."""
    caplog.set_level(logging.DEBUG)
    yield "Zanzibarnacle"
    logged = [logging.Formatter().format(record) for record in caplog.get_records("call")]
    assert "Zanzibarnacle" not in repr([logged, capsys.readouterr()])


@pytest.fixture
def doubting(canary):
    """A guard that draws samples and then withholds its draft."""
    samples = [f"It was {canary} Jones.", "It was Ann Lee.", "It was Tom Ray."]
    return scripted_guard(written(f"It was {canary} Smith.", 6.0), samples, policy=GhostGuard.exhaustive(3))


@pytest.fixture
def chatty():
    """A guard with nothing to check, whose tokens flow as they are written."""
    return scripted_guard("Hello there, friend.", triage=FixedTriage(checks=False))


@pytest.fixture
def example():
    return lambda name: run_path(str(ROOT / "examples" / name))["main"]
