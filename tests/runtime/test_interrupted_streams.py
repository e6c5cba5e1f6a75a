"""Streams that are retried, filtered or withheld after their first tokens."""

import pytest
from backends.remote.fake_server import QUESTION, FakeServer, Raw, chunk, entries
from models import tiny
from readers import scripted_verifier
from scripted import FixedTriage, scripted_guard, written

from glibguard import BackendError, GhostGuard, GuardedGenerator, TextEvent
from glibguard.backends.driver import Task, draft_only, run
from glibguard.judges import LexicalJudge
from glibguard.runtime.streaming import Gate
from glibguard.turn.generation import FinishReason
from glibguard.turn.request import Request

FLAGGING = GhostGuard(abstain_above=None)


def test_a_retried_batch_writes_the_same_sampled_drafts(tokenizer):
    model, passes, seen = tiny(), [], ([], [])

    def fail_once(*_):
        passes.append(None)
        if len(passes) == 4:
            raise MemoryError

    model.lm_head.register_forward_pre_hook(fail_once)
    backend = GuardedGenerator(model, tokenizer, judge=LexicalJudge(), triage=FixedTriage()).backend
    request, tasks = Request.build("Hello", temperature=1, max_new_tokens=8), []
    for tokens in seen:
        told = lambda position, token, tokens=tokens: tokens.append((position, token.text))  # noqa: E731
        tasks.append(Task(Request(request.messages, request.turn, request.decoding, on_token=told), draft_only))
    run(backend, tasks)
    for task, tokens in zip(tasks, seen, strict=True):
        assert len(tokens) > len(task.outcome.trace)
        assert set(tokens) == set(enumerate(task.outcome.trace.tokens))
    assert tasks[0].outcome.text != tasks[1].outcome.text


@pytest.mark.parametrize(
    ("first", "second", "shown", "completes"),
    [
        ("Roses are", "Roses are red.", "Roses are red.", True),
        ("Roses are", "Tulips are red.", "Roses are", False),
        ("Roses are", "Roses", "Roses are", False),
        ("**", "Tulips are red.", "Tulips are red.", True),
    ],
)
def test_a_stream_is_never_spliced_from_two_drafts(first, second, shown, completes):
    events = []
    gate = Gate(lambda: False, events.append, live=False)
    for attempt in (first, second):
        for position, token in enumerate(written(attempt).trace.tokens):
            gate.token(position, written(token))
    gate.end(scripted_guard(second, triage=FixedTriage(False)).ask("A poem."))
    *texts, last = events
    assert "".join(event.text for event in texts) == shown
    assert isinstance(last, BackendError) is not completes


@pytest.fixture
def upstream():
    server = FakeServer()
    yield server
    server.close()


# The abstention message also begins with "I".
@pytest.mark.parametrize("start", ["Paris", "I"])
def test_a_stream_that_is_filtered_after_its_first_tokens_raises(upstream, start):
    last = chunk(entries(" secret"), "content_filter", content=" secret")
    upstream.answer, shown = Raw([chunk(entries(start), content=start), last]), []
    with pytest.raises(BackendError, match="filtered"):
        for event in upstream.guard(policy=FLAGGING).stream(QUESTION, live=True):
            shown.append(event.text)
    assert shown == [start]


def test_a_stream_that_is_refused_from_the_start_abstains(upstream):
    upstream.answer = Raw([chunk(refusal="I cannot"), chunk(refusal=" help."), chunk(finish="stop")])
    text, last = upstream.guard(policy=FLAGGING).stream(QUESTION, live=True)
    assert (text.text, last.verdict.cause) == (FLAGGING.abstention_message, "filtered")


def test_a_live_refusal_that_was_shown_whole_has_its_verdict():
    guard = scripted_guard("I don't know.\n", policy=FLAGGING, verifier=scripted_verifier())
    *texts, last = guard.stream("Who?", live=True)
    assert ("".join(event.text for event in texts), last.verdict.cause) == ("I don't know.\n", "does_not_know")


async def test_an_async_stream_raises_too():
    guard = scripted_guard(written("Roses are", finish=FinishReason.CONTENT_FILTER), triage=FixedTriage(False))
    with pytest.raises(BackendError, match="filtered"):
        async for event in guard.astream("A poem."):
            assert isinstance(event, TextEvent)
