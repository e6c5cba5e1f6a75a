"""Sending a withheld or a flagged turn to a second guard."""

import json
import pickle
import threading

import pytest
from ferry import ALSO, ASKED, CANARY, DRAFT, SOUND, TRIMMED, WRONG
from scripted import FixedTriage, written
from tiers import GROUNDED, in_turn, pair, tier

from glibguard import BackendError, GhostGuard, InputError
from glibguard.turn.generation import FinishReason

WAYS = ["ask", "aask", "ask_many", "stream", "astream"]


async def call(guard, way):
    if way in ("stream", "astream"):
        events = getattr(guard, way)(ASKED, **GROUNDED)
        *texts, last = list(events) if way == "stream" else [event async for event in events]
        assert "".join(event.text for event in texts) == last.verdict.text
        return last.verdict
    if way == "aask":
        return await guard.aask(ASKED, **GROUNDED)
    return guard.ask(ASKED, **GROUNDED) if way == "ask" else guard.ask_many([ASKED], **GROUNDED)[0]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("small", "large", "on", "served"),
    [
        (ALSO, SOUND, "abstain", ("small", ALSO)),
        (SOUND, ALSO, "flag", ("small", SOUND)),
        (WRONG, SOUND, "abstain", ("large", SOUND)),
        (WRONG, DRAFT, "abstain", ("large", TRIMMED)),
        (WRONG, WRONG, "abstain", ("large", GhostGuard().abstention_message)),
        (DRAFT, ALSO, "abstain", ("small", TRIMMED)),
        (DRAFT, ALSO, "flag", ("large", ALSO)),
    ],
)
async def test_which_turns_go_on(way, small, large, on, served):
    seen = []
    guard = tier(
        "small", small, fallback=tier("large", large, on_verdict=seen.append), fallback_on=on, on_verdict=seen.append
    )
    verdict = await call(guard, way)
    assert (verdict.model, verdict.text) == served
    assert len(guard.fallback.backend.batches) == (verdict.earlier is not None) == (served[0] == "large")
    assert [each.turn_id for each in seen] == [verdict.turn_id]
    assert CANARY not in json.dumps(verdict.to_dict()) + repr(verdict) + repr(verdict.earlier) + verdict._repr_html_()


def test_usage_counts_both_but_an_end_user_cannot_measure_the_first_draft():
    verdict = pair().ask(ASKED, **GROUNDED)
    first, second = (len(written(text).trace) for text in (WRONG, SOUND))
    assert (verdict.usage.prompt_tokens, verdict.usage.draft_tokens) == (14, first + second)
    assert (verdict.earlier.model, verdict.earlier.action) == ("small", "abstain")
    longer = pair(f"The bold {WRONG}").ask(ASKED, turn_id=verdict.turn_id, **GROUNDED)
    assert longer.to_dict() == verdict.to_dict()
    assert verdict.to_dict()["usage"]["draft_tokens"] == second


def test_the_rows_that_go_on_are_one_batch_and_keep_their_places():
    guard = pair(in_turn(WRONG, ALSO, WRONG, ALSO, WRONG))
    first, *rest = guard.ask_many(["", *[ASKED] * 5], return_errors=True, **GROUNDED)
    assert isinstance(first, InputError)
    assert [verdict.text for verdict in rest] == [SOUND, ALSO, SOUND, ALSO, SOUND]
    assert list(map(len, guard.fallback.backend.batches)) == [3]
    assert len({verdict.turn_id for verdict in rest}) == 5


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("small", "on"), [(WRONG, "abstain"), (DRAFT, "flag")])
async def test_a_failure_of_the_fallback_is_an_error(way, small, on):
    seen = []
    with pytest.raises(BackendError) as raised:
        await call(pair(small, RuntimeError("down"), fallback_on=on, on_verdict=seen.append), way)
    assert (seen, CANARY in str(raised.value)) == ([], False)


def test_the_fallback_checks_what_the_first_guard_checked():
    guard = tier("small", WRONG, fallback=tier("large", WRONG, triage=FixedTriage(False)))
    assert guard.ask(ASKED, **GROUNDED).action == "abstain"


def test_a_chain_ends_in_the_first_guards_abstention_message():
    guard = tier("tiny", WRONG, fallback=pair(large=WRONG), policy=GhostGuard(abstention_message="Ask the purser."))
    verdict = guard.ask(ASKED, **GROUNDED)
    assert (verdict.model, verdict.text, verdict.usage.prompt_tokens) == ("large", "Ask the purser.", 21)


def test_a_given_answer_and_a_filtered_reply_stay_with_the_first_guard():
    assert pair().check(ASKED, WRONG, **GROUNDED).model == "small"
    assert pair(written("No", finish=FinishReason.CONTENT_FILTER)).ask(ASKED, **GROUNDED).model == "small"


def test_released_text_is_never_replaced():
    # A token is released, and the finished draft then turns out to be empty.
    def drafts(request):
        request.report(0, written("Roses"))
        return written("")

    guard = pair(drafts, triage=FixedTriage(False))
    events = guard.stream(ASKED)
    assert next(events).text == "Roses"
    with pytest.raises(BackendError, match="broke off"):
        next(events)
    assert guard.fallback.backend.batches == []
    with pytest.raises(InputError, match="no fallback"):
        pair(policy=GhostGuard(abstain_above=None)).stream(ASKED, live=True)


def test_the_fallback_streams_its_claims_and_stops_when_the_stream_is_closed():
    noticed = threading.Event()

    def slow(request):
        for at, token in enumerate(written(f"{SOUND} {ALSO}").trace.tokens):
            request.report(at, written(token))
        if request.cancelled.wait(20):
            noticed.set()
        return written(SOUND)

    events = pair(large=slow).stream(ASKED, **GROUNDED)
    assert next(events).text.strip() == SOUND
    events.close()
    assert noticed.wait(20)


@pytest.mark.parametrize("settings", [{"fallback": "a-model"}, {"fallback_on": "answer"}])
def test_bad_settings_are_refused(settings):
    with pytest.raises(InputError, match="fallback"):
        tier("small", SOUND, **settings)


def test_a_verdict_has_its_request_and_an_id_that_equality_ignores():
    guard = tier("small", SOUND)
    first, second = guard.ask(ASKED, **GROUNDED), guard.ask(ASKED, turn_id="order-7", **GROUNDED)
    assert (first == second, second.turn_id, len(first.turn_id)) == (True, "order-7", 32)
    assert first.request.messages == ({"role": "user", "content": ASKED},)
    assert [passage.id for passage in first.request.context] == ["ferry.md", "fares.md"]
    assert pickle.loads(pickle.dumps(first)).request == first.request
    for refused in (lambda: guard.ask(ASKED, turn_id="a\nb"), lambda: guard.ask_many([ASKED], turn_id="a")):
        with pytest.raises(InputError, match="turn_id"):
            refused()
