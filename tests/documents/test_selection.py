"""Choosing passages, from Python and at the command line."""

import json
from pathlib import Path

import pytest
from office import excel, handbook, pdf
from scripted import ScriptedBackend, scripted_guard, written
from typer.testing import CliRunner

from glibguard.cli import app
from glibguard.cli.common import GuardOptions
from glibguard.documents import Documents
from glibguard.documents.files import read_file
from glibguard.evaluation.runs import read_run
from glibguard.turn.conversation import Passage

ASKED, FACT = "How many chairs does room 250 have?", "Room 250 has 157 chairs."


@pytest.fixture(scope="module")
def long():
    return Documents(Passage(f"h.pdf, page {n}", text) for n, text in enumerate(handbook(), 1))


def test_documents_that_fit_go_whole_until_the_conversation_needs_their_room(guard):
    documents = Documents(Passage(n, text) for n, text in enumerate(handbook(60)))
    assert documents.choose("Who?", guard) == documents.passages
    chat = [{"role": "user", "content": "Hm. " * 1500}, {"role": "assistant", "content": "Yes."}]
    assert 0 < len(documents.choose([*chat, {"role": "user", "content": ASKED}], guard)) < 60


@pytest.mark.parametrize(("limit", "most"), [(None, 1000), (150, 150)])
def test_of_long_documents_the_model_gets_what_bears_on_the_question(long, guard, limit, most):
    chosen = long.choose(ASKED, guard, max_tokens=limit)
    assert [passage.id for passage in chosen if FACT in passage.text] == ["h.pdf, page 151"]
    assert most / 2 < sum(len(guard.backend.codec.encode(passage.text)) for passage in chosen) <= most


def test_a_follow_up_keeps_its_subject_and_a_greeting_gets_no_passages(long, guard):
    chat = [{"role": "user", "content": "Where is room 250?"}, {"role": "assistant", "content": "Upstairs."}]
    chosen = long.choose([*chat, {"role": "user", "content": "How many chairs does it have?"}], guard)
    assert any(FACT in passage.text for passage in chosen)
    assert long.choose("Hello!", guard) == ()


def test_a_row_from_deep_in_a_sheet_names_its_columns():
    rows = [["Part", "Price"], *([f"Bolt {n}", n * 3] for n in range(1000, 2000))]
    documents = Documents(read_file("p.xlsx", excel(Parts=rows)).passages)
    (chosen,) = documents.choose("What does bolt 1700 cost?", scripted_guard("."), max_tokens=50)
    assert (chosen.id, chosen.text[:7]) == ("p.xlsx, Parts", "Parts\n\n")
    assert "\nPart: Bolt 1700; Price: 5100.\n" in chosen.text


@pytest.fixture
def shell(monkeypatch, tmp_path):
    backend = ScriptedBackend(written(FACT), [FACT])
    monkeypatch.setattr(GuardOptions, "backend", lambda _: backend)
    monkeypatch.chdir(tmp_path)
    Path("docs").mkdir()
    Path("docs/h.pdf").write_bytes(pdf(*handbook(160)))
    Path("docs/locked.pdf").write_bytes(pdf("No.", password="sesame"))

    def shell(*words, **options):
        result = CliRunner().invoke(app, words, catch_exceptions=False, **options)
        assert "Cannot read locked.pdf. It is locked" in result.stderr
        return result.stdout

    shell.backend = backend
    return shell


def test_ask_and_chat_cite_the_page_and_an_abstention_comes_with_the_closest_passages(shell):
    assert f"(1) h.pdf, page 151: {FACT}" in shell("chat", "--context", "docs", input=f"{ASKED}\n")
    shell.backend.draft = written("Room 250 has 9999 chairs.")
    shown = shell("ask", ASKED, "--context", "docs")
    assert f"The closest passages:\n  h.pdf, page 151: {FACT}\n" in shown
    assert "9999" not in shown


def test_eval_gives_documents_to_the_questions_that_have_no_context(shell):
    rows = [{"question": ASKED, "answers": ["157"]}, {"question": ASKED, "answers": ["157"], "context": "Own."}]
    Path("q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    shell("eval", "q.jsonl", "--documents", "docs", "--samples", "0", "--no-p-true")
    chosen, own = (record.example for record in read_run("q.run.jsonl").records)
    assert "h.pdf, page 151" in chosen.passage_ids
    assert own.context == ("Own.",)
