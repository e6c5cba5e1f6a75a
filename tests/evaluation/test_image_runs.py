"""Rows with images, and the settings that a run or a calibration is tied to."""

import json
from pathlib import Path

import pytest
import typer
from scripted import scripted_guard
from typer.testing import CliRunner
from vision_models import asking, data_url, png, random_image

from glibguard import Calibration, InputError
from glibguard.cli.calibrate import calibrate
from glibguard.cli.common import GuardOptions
from glibguard.cli.evaluate import evaluate
from glibguard.cli.talk import ask
from glibguard.errors import CalibrationError
from glibguard.evaluation.files import read_examples
from glibguard.evaluation.recording import RecordingSettings
from glibguard.evaluation.runs import read_run, record_run
from glibguard.turn.images import ImageFile
from glibguard.turn.messages import images_in, parts_of

pytestmark = pytest.mark.usefixtures("every_piece_is_a_claim")

CHART, OTHER = ImageFile.of(png(random_image(0))), ImageFile.of(png(random_image(1)))


@pytest.fixture
def questions(tmp_path):
    (tmp_path / "charts").mkdir()
    (tmp_path / "charts/a.png").write_bytes(CHART.source)
    inline = [{"type": "text", "text": "Is"}, {"type": "image_url", "image_url": {"url": data_url(random_image(1))}}]
    earlier = [{"role": "user", "content": [{"type": "image", "image": "charts/a.png"}]}]
    chat = [*earlier, {"role": "assistant", "content": "Bars."}, {"role": "user", "content": inline}]
    rows = [{"question": "How many?", "image": "charts/a.png"}, {"messages": chat}, {"image": "charts/none.png"}]
    (path := tmp_path / "q.jsonl").write_text("\n".join(json.dumps({**row, "answers": ["4"]}) for row in rows))
    return path


@pytest.mark.parametrize("cell", ["a.png | b.png", '"a.png\r\nb.png\r\n"', "\"['a.png', 'b.png']\""])
def test_a_cell_lists_images_as_it_lists_answers(tmp_path, cell):
    for name, chart in {"a.png": CHART, "b.png": OTHER}.items():
        (tmp_path / name).write_bytes(chart.source)
    (path := tmp_path / "q.csv").write_text(f"question,image\nWhich is higher?,{cell}\nWhy?,\n")
    assert [example.pictures for example in read_examples(path)] == [((0, CHART), (0, OTHER)), None]


def test_a_run_resumes_and_replays_with_only_the_images_digests(questions, tmp_path):
    guard, path = scripted_guard("Four."), tmp_path / "q.run.jsonl"
    settings = RecordingSettings("Be brief.", samples=2)
    run = record_run(guard.backend, read_examples(questions), path, settings=settings)
    (first, second), p_true = guard.backend.batches
    assert parts_of(first.messages[0]) == [CHART, "Be brief. How many?"]
    assert [parts_of(message) for message in second.messages] == [[CHART], ["Bars."], ["Be brief. Is", OTHER]]
    assert [images_in(request.messages) for request in p_true] == [[CHART], [CHART, OTHER]]
    assert "no image at" in run.records[2].error
    assert "iVBOR" not in path.read_text()

    record_run(guard.backend, read_examples(questions), path, settings=settings)
    assert len(guard.backend.batches) == 2
    (tmp_path / "charts/a.png").write_bytes(OTHER.source)
    with pytest.raises(InputError, match="row 1 has changed"):
        record_run(guard.backend, read_examples(questions), path, settings=settings)

    (tmp_path / "charts/a.png").unlink()
    for record, live in zip(read_run(path).records, (first, second), strict=False):
        request = settings.request(record.example)
        assert (request.messages, request.turn) == (live.messages, live.turn)
        assert guard.checker.replay(request, record.draft, record.samples).text == "Four."
    with pytest.raises(InputError, match="digest"):
        images_in(request.messages)[0].image()


def test_the_commands_pass_on_images_and_reasoning(questions, monkeypatch):
    guard, app = scripted_guard("Four."), typer.Typer()
    for name, command in {"ask": ask, "eval": evaluate, "calibrate": calibrate}.items():
        app.command(name)(command)
    monkeypatch.chdir(questions.parent)
    monkeypatch.setattr(GuardOptions, "backend", lambda _: guard.backend)

    def run(line):
        CliRunner().invoke(app, f"{line} --check-every-turn --max-samples 0".split(), catch_exceptions=False)
        return guard.backend.batches[-1][0]

    assert parts_of(run("ask Many? --image charts/a.png").messages[0]) == [CHART, "Many?"]
    reasoning = "--reasoning-effort low --max-reasoning-tokens 7"
    Path("plain.txt").write_text("\n".join(f"Who is number {n}?" for n in range(10)))
    for line in ("eval q.jsonl --samples 0 --no-p-true --limit 1", "calibrate plain.txt"):
        decoding = run(f"{line} {reasoning}").decoding
        assert (decoding.reasoning_effort, decoding.max_reasoning_tokens) == ("low", 7)
    assert read_run("q.run.jsonl").settings.max_reasoning_tokens == 7


def test_a_run_from_before_reasoning_settings_and_revisions_goes_on(questions, tmp_path):
    backend, path = scripted_guard("Four.").backend, tmp_path / "q.run.jsonl"
    record_run(backend, read_examples(questions), path, limit=1)
    header, row = path.read_text().splitlines(keepends=True)
    path.write_text(header.replace(', "reasoning_effort": null, "max_reasoning_tokens": null', "") + row)
    assert "reasoning" not in path.read_text()
    backend.identity["revision"] = "v2"
    assert len(record_run(backend, read_examples(questions), path, limit=2).records) == 2
    with pytest.raises(InputError, match="reasoning_effort"):
        record_run(backend, read_examples(questions), path, settings=RecordingSettings(reasoning_effort="low"))


def test_a_calibration_is_tied_to_a_revision_only_if_both_name_one(tmp_path):
    guard, asked = scripted_guard("Four."), [f"Who is number {n}?" for n in range(10)]
    unpinned = guard.calibrate(asked)
    guard.backend.identity["revision"] = "v1"
    guard.calibrate(asked).save(tmp_path / "pinned.json")
    pinned, moved = Calibration.load(tmp_path / "pinned.json"), {**guard.identity, "revision": "v2"}
    unpinned.require_match(moved)
    pinned.require_match(guard.identity)
    with pytest.raises(CalibrationError, match="revision was 'v1' and is 'v2'"):
        pinned.require_match(moved)


def test_calibration_shows_the_model_each_prompts_image():
    guard = scripted_guard("Four.")
    guard.calibrate([asking(CHART, f"What is bar {n}?") for n in range(10)])
    assert [images_in(request.messages) for batch in guard.backend.batches for request in batch] == [[CHART]] * 10
