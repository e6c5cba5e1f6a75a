"""A server that gives no log-probabilities still counts its tokens."""

import pytest
from backends.remote.fake_server import QUESTION, Raw, choice, chunk, completion, event
from backends.remote.upstreams import Ollama

from glibguard import GhostGuard
from glibguard.turn.generation import Generation
from glibguard.turn.request import Request


def counting(body):
    """The draft has 7 tokens, and the samples 4, 5 and 4 by turns."""
    seeds = range(body.get("seed", 0), body.get("seed", 0) + body.get("n", 1))
    counted = sum(4 + (seed % 3 == 0) for seed in seeds) if body.get("temperature") else 7
    usage = {"prompt_tokens": 9, "completion_tokens": counted}
    if body.get("stream"):
        return Raw([chunk(content="Paris."), chunk(finish="stop"), event({"choices": [], "usage": usage})])
    return completion(*(choice("Paris.", None) for _ in seeds)) | {"usage": usage}


@pytest.mark.parametrize("streamed", [False, True])
def test_the_servers_counts_stand_in_for_the_trace(server, streamed):
    server.answer = server.other = counting
    guard = server.guard(policy=GhostGuard.exhaustive(3))
    verdict = list(guard.stream(QUESTION))[-1].verdict if streamed else guard.ask(QUESTION)
    assert (verdict.text, verdict.signals) == ("Paris.", ())
    assert (verdict.usage.draft_tokens, verdict.usage.sample_tokens) == (7, 13)


def test_ollamas_count_is_read(server):
    own = Ollama(server)._own
    server.routes["/api/chat"] = lambda body: own(body | {"stream": False}) | {"logprobs": None, "eval_count": 7}
    assert server.backend().draft(Request.build(QUESTION)).token_count == 7


def test_a_run_keeps_the_count_and_one_without_it_opens():
    stored = Generation("Paris.", reported_tokens=7).to_dict()
    assert Generation.from_dict(stored).token_count == 7
    del stored["reported_tokens"]
    assert Generation.from_dict(stored) == Generation("Paris.")
