"""A trimmed reply is served as its text, and nothing else of its draft can be read or measured."""

import logging

import pytest
from ferry import ASKED, CANARY, DRAFT, PASSAGES, SOUND, TRIMMED, cited, trimming
from scripted import written

GROUNDED = {"glibguard": {"context": PASSAGES}}


def texts(stream):
    return [chunk.choices[0].delta.content for chunk in stream if chunk.choices[0].delta.content]


def test_a_trimmed_claim_is_in_no_response_log_or_metric(serve, caplog):
    caplog.set_level(logging.DEBUG, "glibguard")
    served, fields = serve(trimming(), details=True), {"logprobs": True, "stream_options": {"include_usage": True}}
    whole, streamed = (served.post(ASKED, stream=stream, **fields, **GROUNDED) for stream in (False, True))
    checked = served.http.post("/v1/check", json={"question": ASKED, "answer": DRAFT, "context": PASSAGES})
    reply = whole.json()
    (choice,) = reply["choices"]
    assert (choice["message"]["content"], choice["logprobs"], choice["finish_reason"]) == (TRIMMED, None, "stop")
    assert (reply["usage"]["completion_tokens"], sum(reply["glibguard"]["usage"].values())) == (0, 7)
    assert '"completion_tokens": 0' in streamed.text
    assert '"token"' not in streamed.text
    for verdict in (reply["glibguard"], checked.json()["glibguard"]):
        assert (verdict["action"], verdict["cause"], verdict["text"]) == ("flag", "trimmed", TRIMMED)
        assert cited(verdict) == [["ferry.md"], [], ["fares.md"]]
    served.wait_for(3, "glibguard_verdicts_total", cause="trimmed")
    seen = [f"{each.headers}{each.text}" for each in (whole, streamed, checked, served.http.get("/metrics"))]
    assert CANARY not in f"{seen}{caplog.text}"


def test_a_failure_after_trimming_quotes_nothing(serve, caplog):
    served = serve(trimming(on_verdict=lambda verdict: {}[verdict.draft]))
    for stream in (False, True):
        text = served.post(ASKED, stream=stream, **GROUNDED).text
        assert "check_failed" in text
        assert CANARY not in text + caplog.text


@pytest.mark.parametrize("cut", [{"stop": "Q"}, {"max_tokens": 99}])
def test_with_a_clients_cut_no_number_depends_on_the_gap(serve, cut):
    drafts = [written(DRAFT), written(DRAFT.replace(CANARY, "Ann Lee of Hull"), 1.5)]
    replies = [serve(trimming(draft)).post(ASKED, **cut, **GROUNDED).json() for draft in drafts]
    first, second = ({**reply, "id": None, "created": None} for reply in replies)
    assert first["glibguard"].pop("turn_id") != second["glibguard"].pop("turn_id")
    assert first == second
    assert (first["glibguard"]["risk"], {claim["risk"] for claim in first["glibguard"]["claims"]}) == (1, {None})
    assert cited(first["glibguard"]) == [["ferry.md"], [], ["fares.md"]]
    assert serve(trimming()).post(ASKED, **GROUNDED).json()["glibguard"]["claims"][0]["risk"] is not None


def test_claims_are_passed_on_as_they_are_released(serve):
    pieces = texts(serve(trimming()).ask(ASKED, stream=True, extra_body=GROUNDED))
    assert (pieces[0].strip(), "".join(pieces)) == (SOUND, TRIMMED)


def test_shadow_mode_serves_the_whole_draft(serve):
    served = serve(trimming(), shadow=True)
    reply = served.ask(ASKED, extra_body=GROUNDED)
    assert (reply.choices[0].message.content, reply.glibguard["cause"]) == (DRAFT, "trimmed")
    assert "".join(texts(served.ask(ASKED, stream=True, extra_body=GROUNDED))) == DRAFT
    served.wait_for(2, "glibguard_shadow_withheld_total")
