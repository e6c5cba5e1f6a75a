import json
from dataclasses import replace
from pathlib import Path

import pytest

from glibguard.errors import InputError
from glibguard.evaluation.recording import RecordingSettings
from glibguard.evaluation.runs import read_run, record_run
from glibguard.grading.examples import Example
from glibguard.storage import journal
from glibguard.turn.generation import Generation

SETTINGS = RecordingSettings(samples=0, p_true=False)
# Ids repeat on purpose, and one row is bad.
EXAMPLES = [Example("same", f"Question {n}?") for n in range(5)]
EXAMPLES[1] = Example("bad", "", problem="Line 2: unreadable.")


class Echo:
    """A back end that repeats the question, and can be down."""

    batch_size = 2
    concurrency = 1

    def __init__(self, model="echo", down_from=None):
        self.identity, self.down_from, self.asked = {"model": model}, down_from, []

    def open(self, requests):
        if self.down_from is not None and len(self.asked) >= self.down_from:
            raise ConnectionError("refused")
        self.batch = [request.messages[-1]["content"][-11:] for request in requests]
        self.asked += self.batch
        return self

    def run(self, on_written, arrivals=None):
        for i, text in enumerate(self.batch):
            on_written(i, Generation(text))


def drafts(run):
    return [record.draft and record.draft.text for record in run.records]


DRAFTS = ["Question 0?", None, "Question 2?", "Question 3?", "Question 4?"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.run.jsonl"


def test_a_version_1_file_opens():
    run = read_run(Path(__file__).parent / "data" / "version1.run.jsonl")
    assert run.identity["model"] == "HuggingFaceTB/SmolLM2-135M-Instruct"
    assert run.settings == RecordingSettings(max_new_tokens=14, samples=3, p_true=True)
    first = run.records[0]
    assert (first.example.answers, len(first.samples)) == (("Paris",), 3)
    assert first.draft.text == "".join(first.draft.trace.tokens) == "The capital of France is Paris."
    assert [record.example.id for record in run.records if record.error] == ["4"]


def test_a_kill_at_any_point_loses_and_doubles_nothing(path):
    record_run(Echo(), EXAMPLES, path, settings=SETTINGS)
    whole = path.read_bytes()
    line_ends = [i for i, byte in enumerate(whole) if byte == ord("\n")]
    for cut in {*range(0, len(whole), 97), *line_ends, *(end + 1 for end in line_ends)}:
        path.write_bytes(whole[:cut])
        kept = max(whole[:cut].count(b"\n") - 1, 0)
        assert drafts(record_run(backend := Echo(), EXAMPLES, path, settings=SETTINGS)) == DRAFTS
        assert backend.asked == [text for text in DRAFTS[kept:] if text]


def test_rows_that_failed_while_the_model_was_down_are_tried_again(path):
    assert drafts(record_run(Echo(down_from=3), EXAMPLES, path, settings=SETTINGS)) == [*DRAFTS[:4], None]
    assert drafts(record_run(Echo(), EXAMPLES, path, settings=SETTINGS)) == DRAFTS


@pytest.mark.parametrize(
    ("backend", "examples", "settings", "cause"),
    [
        (Echo("other"), EXAMPLES, SETTINGS, "model='echo', not 'other'"),
        (Echo(), EXAMPLES, replace(SETTINGS, seed=1), "seed=0, not 1"),
        (Echo(), [*EXAMPLES[:2], Example("same", "Another?")], SETTINGS, "row 3 has changed"),
        (Echo(), EXAMPLES[:3], SETTINGS, "row 4 is no longer there"),
    ],
)
def test_a_different_job_is_refused_and_changes_nothing(path, backend, examples, settings, cause):
    record_run(Echo(), EXAMPLES, path, settings=SETTINGS)
    before = path.read_bytes()
    with pytest.raises(InputError, match=cause):
        record_run(backend, examples, path, settings=settings)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("notes", "not a glibguard-run file"),
        ('{"question": "Who?"}\n', "not a glibguard-run file"),
        (json.dumps({"format": "glibguard-run", "version": 2}) + "\n", "Upgrade"),
    ],
)
def test_a_file_that_is_not_ours_is_left_alone(path, content, cause):
    path.write_text(content)
    with pytest.raises(InputError, match=cause):
        record_run(Echo(), EXAMPLES, path, settings=SETTINGS)
    assert path.read_text() == content


def test_damage_in_the_middle_is_reported(path):
    record_run(Echo(), EXAMPLES, path, settings=SETTINGS)
    path.write_text(path.read_text().replace('"Question 2?"', '"', 1))
    with pytest.raises(InputError, match=r"Line 4 .* is damaged"):
        read_run(path)


def test_two_writers_are_refused(path):
    with journal.writing(path, "glibguard-run"), pytest.raises(InputError, match="Another process"):
        record_run(Echo(), EXAMPLES, path, settings=SETTINGS)
