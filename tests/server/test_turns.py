"""A turn's id, its fallback, its record and its rating, over HTTP."""

import json
import logging
import stat
from pathlib import Path

import pytest
from ferry import ALSO, ASKED, CANARY, DRAFT, PASSAGES, SOUND, WRONG
from tiers import in_turn, pair, tier

from glibguard import InputError
from glibguard.evaluation.files import read_examples
from glibguard.server import create_app, current_request
from glibguard.storage.turn_log import MOST_RATINGS

GROUNDED = {"glibguard": {"context": PASSAGES}}


@pytest.fixture
def record(tmp_path):
    return tmp_path / "turns.jsonl"


def turn(served):
    return served.post(ASKED, **GROUNDED).json()["glibguard"]["turn_id"]


def rate(served, turn_id, rating):
    return served.http.post("/v1/feedback", json={"turn_id": turn_id, "rating": rating}).status_code


def labels(path):
    return [(example.answer, example.correct) for example in read_examples(path, answer_is_gold=True)]


@pytest.mark.parametrize("stream", [False, True])
def test_one_id_is_in_the_verdict_the_body_the_header_and_the_log(serve, caplog, stream):
    caplog.set_level(logging.INFO, "glibguard")
    seen = []

    def on_verdict(verdict):
        http = current_request.get()
        seen.append((verdict.turn_id, verdict.request.messages[0]["content"], http.headers["host"], http.state.user))

    served = serve(pair(on_verdict=on_verdict))
    response = served.post(ASKED, stream=stream, user="ann", **GROUNDED)
    turn_id = response.headers["glibguard-turn-id"]
    last = json.loads(response.text.split("data: ")[-2] if stream else response.text)
    assert (last["id"], last["model"]) == (f"chatcmpl-{turn_id}", "large")
    assert [last["glibguard"][name] for name in ("turn_id", "text", "recorded")] == [turn_id, SOUND, False]
    assert seen == [(turn_id, ASKED, served.url.removeprefix("http://"), "ann")]
    served.wait_for(1, "glibguard_fallbacks_total")
    assert f"fell_back turn={turn_id}" in caplog.text
    assert CANARY not in response.text + caplog.text


def test_a_failed_turn_can_be_found_in_the_log(serve, caplog):
    response = serve(pair(large=RuntimeError())).post(ASKED, **GROUNDED)
    assert response.status_code == 502
    assert f"turn={response.headers['glibguard-turn-id']} RuntimeError" in caplog.text


def test_shadow_mode_takes_no_fallback():
    with pytest.raises(InputError, match="Shadow mode"):
        create_app(pair(), shadow=True)


def test_a_rating_labels_only_a_draft_that_was_served_whole(serve, record):
    served = serve(tier("small", in_turn(SOUND, ALSO, WRONG, DRAFT, SOUND)), record=record)
    for ratings in (["down", "up"], ["down"], ["down"], ["up"]):
        turn_id = turn(served)
        assert {rate(served, turn_id, rating) for rating in ratings} == {200}
    turn(served)
    assert labels(record) == [(SOUND, True), (ALSO, False), (None, None), (None, None), (SOUND, None)]
    assert {example.passage_ids for example in read_examples(record)} == {("ferry.md", "fares.md")}
    assert stat.S_IMODE(record.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("guard", "shadow", "label"),
    [
        (tier("small", DRAFT), False, (None, None)),
        (pair(), False, (None, None)),
        (tier("s", WRONG), True, (WRONG, False)),
    ],
)
def test_the_record_holds_only_what_was_served(serve, record, guard, shadow, label):
    served = serve(guard, record=record, shadow=shadow, reveal=True)
    assert rate(served, turn(served), "down") == 200
    assert (labels(record), CANARY in record.read_text()) == ([label], shadow)


def test_ratings_need_a_recorded_turn_and_the_file_is_bounded(serve, record):
    served = serve(tier("small", ALSO), record=record, max_record_bytes=100)
    kept, dropped = turn(served), served.post(ASKED, **GROUNDED).json()["glibguard"]
    assert (dropped["text"], dropped["recorded"], served.metric("glibguard_unrecorded_turns_total")) == (ALSO, False, 1)
    assert [rate(served, *given) for given in ((dropped["turn_id"], "up"), ("", "up"), (kept, "so-so"))] == [
        404,
        404,
        400,
    ]
    assert {rate(served, kept, "up") for _ in range(10)} == {200}
    assert [rate(served, kept, rating) for rating in ["down", "up"] * 3] == [200] * 4 + [409, 200]
    assert len(record.read_text().splitlines()) == 2 + MOST_RATINGS


def test_ratings_need_the_key_and_a_record(serve, record):
    assert rate(serve(pair(), record=record, api_key="sesame"), "any", "up") == 401
    assert rate(serve(pair()), "any", "up") == 404
    with pytest.raises(InputError, match="Another process is writing"):
        create_app(pair(), warm=False, record=record)


def test_a_stored_log_with_a_torn_line_is_read_and_continued(serve, record):
    stored = (Path(__file__).parents[1] / "stored" / "turns-v1.jsonl").read_bytes()
    record.write_bytes(stored + b'{"turn_id": "torn by a ki')
    before = [(SOUND, True), (ALSO, False), (None, None), (None, None), (SOUND, None)]
    assert labels(record) == before
    served = serve(tier("small", ALSO), record=record)
    assert rate(served, list(read_examples(record))[-1].id, "down") == 200
    turn(served)
    assert labels(record) == [*before[:-1], (SOUND, False), (ALSO, None)]


def test_a_full_disk_stops_the_record_and_not_the_server(serve, record, monkeypatch, caplog):
    def full(self, entries):
        raise OSError(28, "No space left on device")

    served = serve(tier("small", ALSO), record=record)
    kept = turn(served)
    monkeypatch.setattr("glibguard.storage.journal.Journal.append", full)
    assert served.post(ASKED, **GROUNDED).json()["glibguard"]["text"] == ALSO
    assert (rate(served, kept, "up"), "No space left" in caplog.text) == (503, True)
