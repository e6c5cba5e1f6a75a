"""A client can neither measure a withheld draft nor take a broken stream for a whole one."""

import json
from dataclasses import replace

import openai
import pytest
from scripted import FixedTriage, scripted_guard, written

from glibguard import GhostGuard
from glibguard.turn.generation import FinishReason

DRAFT = "Koulik Zanzibar wrote it."
SAMPLES = ["Ann Lee.", "Jane Austen.", "Mark Twain.", "Leo Tolstoy."]
TOOLS = [{"type": "function", "function": {"name": "look_up"}}]


def cut_as_asked(request):
    text, limit = DRAFT, request.decoding.max_new_tokens
    for stop in request.decoding.stop:
        text = text.partition(stop)[0]
    tokens = written(text).trace.tokens
    cut = written("".join(tokens[:limit]), 8, finish=FinishReason.LENGTH if len(tokens) > limit else FinishReason.STOP)
    # An upstream server gives no count for a draft that the guard stops.
    return replace(cut, prompt_tokens=0) if cut.text == DRAFT else cut


def seen(response):
    """All of a reply or a stream but its id and its time."""
    text = response.text.replace(response.headers["glibguard-turn-id"], "")
    events = [line.removeprefix("data: ") for line in text.splitlines() if "{" in line]
    return json.dumps([json.loads(event) | {"id": None, "created": None} for event in events])


@pytest.mark.parametrize("stream", [False, True])
def test_abstentions_look_the_same_wherever_the_client_cuts_the_draft(serve, stream):
    verdicts = []
    guard = scripted_guard(cut_as_asked, SAMPLES, policy=GhostGuard.exhaustive(4), on_verdict=verdicts.append)
    served, fields = serve(guard, details=True), {"logprobs": True, "stream_options": {"include_usage": True}}
    cuts = [{"stop": stop} for stop in ("K", " Z", " w", "Q")] + [{"max_tokens": 1}, {"max_completion_tokens": 99}]
    assert len({seen(served.post(stream=stream, **fields, **cut)) for cut in cuts}) == 1
    assert {verdict.action for verdict in verdicts} == {"abstain"}
    assert len({verdict.usage.draft_tokens for verdict in verdicts}) == 4
    served.wait_for(sum(verdict.usage.samples for verdict in verdicts), "glibguard_samples_sum")


def test_only_the_operator_can_show_the_counts_of_an_abstention(serve):
    guard = scripted_guard(written(DRAFT, 8), SAMPLES, policy=GhostGuard.exhaustive(4))
    verdict, plain = guard.ask("Who wrote Middlemarch?"), serve(guard).ask()
    assert (plain.usage.completion_tokens, plain.usage.total_tokens, plain.glibguard["posterior"]) == (0, 7, None)
    assert {name: count for name, count in plain.glibguard["usage"].items() if count} == {"prompt_tokens": 7}
    assert (plain.glibguard["risk"], plain.glibguard["cause"]) == (verdict.risk, verdict.cause)
    revealed = serve(guard, reveal=True).ask(stop="Q").glibguard
    assert (revealed["usage"]["draft_tokens"], revealed["usage"]["samples"], revealed["risk"]) == (5, 4, verdict.risk)
    assert serve(guard, shadow=True).ask().usage.completion_tokens == 5


def test_a_stream_that_is_filtered_part_way_ends_in_an_error(serve):
    served = serve(scripted_guard(written("Roses are", finish=FinishReason.CONTENT_FILTER), triage=FixedTriage(False)))
    with pytest.raises(openai.APIError, match="filtered") as raised:
        for chunk in served.ask(stream=True):
            assert chunk.choices[0].finish_reason is None
    assert raised.value.code == "stream_interrupted"
    *_, held = served.ask(stream=True, tools=TOOLS)
    assert held.glibguard["cause"] == served.ask().glibguard["cause"] == "filtered"
