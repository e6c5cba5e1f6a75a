"""The operator's documents, and a visitor's files."""

import errno
import os
from base64 import b64encode

import pytest
from office import handbook, pdf
from scripted import scripted_guard

from glibguard.documents import Documents
from glibguard.server import ServerSettings
from glibguard.server.feedback import Feedback
from glibguard.server.metrics import Metrics
from glibguard.turn.conversation import Passage

ASKED, FACT = "How many chairs does room 250 have?", "Room 250 has 157 chairs."
OWN = Documents(Passage(f"h.pdf, page {n}", text) for n, text in enumerate(handbook(), 1))


def upload(served, name, data):
    return served.http.post("/v1/documents", json={"name": name, "data": b64encode(data).decode()})


def test_a_request_gets_the_operators_documents_unless_it_brings_passages(serve):
    guard = scripted_guard(FACT, triage=None)
    served = serve(guard, documents=OWN)
    checked = served.http.post("/v1/check", json={"question": ASKED, "answer": FACT}).json()["glibguard"]
    for verdict in (served.ask(ASKED).glibguard, checked):
        assert verdict["claims"][0]["evidence"][0]["passage"] == "h.pdf, page 151"

    served.post(ASKED, glibguard={"context": "Own."})
    assert guard.backend.batches[-1][0].turn.context == ("Own.",)
    call = {"id": "1", "function": {"name": "rooms", "arguments": "{}"}}
    results = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "1", "content": FACT}]
    served.ask(messages=[{"role": "user", "content": ASKED}, *results])
    assert guard.backend.batches[-1][0].turn.context == (FACT,)


def test_a_file_that_one_replica_read_is_chosen_from_on_another_beside_the_operators(serve):
    first, second = (serve(scripted_guard(FACT), documents=OWN, max_body_bytes=1000) for _ in range(2))
    read = upload(first, "mine.pdf", pdf(*["Nothing here."] * 40, "Room 250 has a piano.")).json()
    body = {"messages": [{"role": "user", "content": "What does room 250 have?"}], "documents": read["passages"]}
    chosen = second.http.post("/v1/passages", json=body).json()
    assert not chosen["whole"]
    assert {"h.pdf, page 151", "mine.pdf, page 41"} <= {passage["id"] for passage in chosen["passages"]}


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"a" * 3_000_001, "over the limit of 3,000,000 bytes"), (b"a" * 2_000_001, "limit of 2,000,000 characters")],
    ids=["bytes", "characters"],
)
def test_a_file_past_a_limit_is_refused_by_name(serve, data, message):
    refused = upload(serve(scripted_guard(FACT), max_document_bytes=3_000_000), "big.txt", data)
    assert refused.status_code == 400
    assert all(part in refused.json()["error"]["message"] for part in ("big.txt", message))


def test_the_routes_need_the_key_and_base64(serve):
    served = serve(scripted_guard(FACT), documents=OWN, api_key="sesame")
    assert [served.http.post(f"/v1/{route}", json={}).status_code for route in ("documents", "passages")] == [401] * 2
    key = {"Authorization": "Bearer sesame"}
    assert served.http.post("/v1/documents", json={"name": "a", "data": "é"}, headers=key).status_code == 400


def test_shutting_down_on_a_full_disk_is_one_line_in_the_log(tmp_path, monkeypatch, caplog):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    feedback = Feedback(ServerSettings(record=tmp_path / "turns.jsonl"), Metrics())
    monkeypatch.setattr(os, "fsync", full)
    feedback.close()
    assert "No space left" in caplog.text
