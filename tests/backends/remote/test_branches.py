"""Branches from the draft's prefix, and drafts that are checked while a server writes them."""

import pytest
from backends.remote.fake_server import QUESTION, Raw, choice, chunk, completion, entries, error
from backends.remote.upstreams import Model

from glibguard import BackendError, GhostGuard
from glibguard.backends.seeds import fork_seed
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, Fork

TOKENS = ("It", " is", " Paris", ".")
FORKS = Branches((Fork(0, 0, 1, 3), Fork(2, 0, 2, 3)))


def prefix_of(body):
    return body["messages"][-1]["content"] if body["messages"][-1]["role"] == "assistant" else ""


def counting(added_tokens=3, echoes=False, text=" four five"):
    """Replies to the probes, from a server on which the probe's prefix adds this many tokens to the prompt."""

    def reply(body):
        if body.get("stream"):
            return Raw([*chunks("one"), chunk(finish="stop"), b'data: {"usage": {"prompt_tokens": 9}}\n\n'])
        if not (prefix := prefix_of(body)):
            return completion(choice("one"))
        usage = {"prompt_tokens": 9 + added_tokens}
        return completion(choice(prefix * echoes + text, entries(text))) | {"usage": usage}

    return reply


def chunks(text, value=-0.1):
    return [chunk([entry], content=entry["token"]) for entry in entries(text, value)]


def branched(server, tokens=TOKENS, **options):
    return server.backend().sampler(Request.build(QUESTION, **options)).answer(tokens, FORKS)


@pytest.mark.parametrize("echoes", [False, True])
def test_a_server_that_continues_a_message_draws_branches(server, echoes):
    server.other = counting(echoes=echoes)
    server.answer = lambda body: completion(choice(prefix_of(body) * echoes + " Lyon.", entries(" Lyon.")))
    assert [(sample.text, sample.trace.tokens) for sample in branched(server)] == [(" Lyon.", (" Lyon", "."))] * 3
    sent = sorted((prefix_of(body), body.get("continue_final_message"), body["max_tokens"]) for body in server.asked)
    assert sent == [("", None, 3), ("It is", True, 3), ("It is", True, 3)]
    assert len({body["seed"] for body in server.asked}) == 3


@pytest.mark.parametrize("fault", [None, "refuses", "gives fewer"])
def test_a_forks_samples_are_one_request_where_n_works(server, fault):
    def answer(body):
        if "n" in body and fault == "refuses":
            return error(400)
        words = [f" w{body['seed'] + i}" for i in range(1 if fault else body.get("n", 1))]
        return completion(*(choice(prefix_of(body) + word, entries(word)) for word in words))

    continues, model = counting(echoes=True), Model()
    server.other, server.answer = lambda body: continues(body) if prefix_of(body) else model(body), answer
    backend, request = server.backend(), Request.build(QUESTION)
    seeds = (fork_seed(request, 0, 0), fork_seed(request, 2, 0), fork_seed(request, 2, 0) + 1)
    for _ in range(2):
        server.asked.clear()
        assert [sample.text for sample in backend.sampler(request).answer(TOKENS, FORKS)] == [
            f" w{seed}" for seed in seeds
        ]
    assert sorted(body.get("n", 1) for body in server.asked if body["seed"] != seeds[0]) == ([1, 1] if fault else [2])


@pytest.mark.parametrize("other", [counting(added_tokens=8), counting(added_tokens=0), counting(text="one two")])
def test_a_server_that_starts_another_turn_or_drops_the_message_draws_none(server, other):
    server.other = other
    assert (branched(server), server.asked) == ([], [])


def test_a_server_that_refuses_the_message_draws_none(server):
    server.other, server.refuse = counting(), lambda body: prefix_of(body) and error(400)
    assert (branched(server), server.asked) == ([], [])
    server.refuse, server.answer = lambda body: None, error(400)
    assert branched(server) == []


def test_a_grammar_or_reasoning_cannot_be_continued(server):
    server.other = counting()
    assert branched(server, response_format={"type": "json_object"}) == []
    assert branched(server, ("<think>", "Hm</think>", "Paris")) == []
    assert server.asked == []


def test_a_missing_echo_is_an_error_that_quotes_nothing(server):
    server.other, server.answer = counting(echoes=True), completion(choice("Lyon"))
    with pytest.raises(BackendError) as raised:
        branched(server)
    assert "Lyon" not in str(raised.value)


def test_ask_hangs_up_on_a_draft_that_is_lost(server):
    server.other, server.answer = counting(), Raw(server.drip(*chunks("It is Lyon. It lies", -8.0)))
    verdict = server.guard(policy=GhostGuard(max_samples=0)).ask(QUESTION)
    assert (verdict.action, verdict.draft) == ("abstain", "It is Lyon. It")
    assert server.hung_up.wait(10)


def test_a_claim_is_sampled_and_released_while_the_server_writes(server):
    def answer(body):
        if body.get("stream"):
            return Raw(server.drip(*chunks("It is Paris. It lies on the Seine. It")))
        return completion(choice(" Seine." if prefix_of(body) else "It is Paris."))

    server.other, server.answer = counting(), answer
    stream = server.guard(policy=GhostGuard(sample_above=0.0)).stream(QUESTION)
    assert [next(stream).text, next(stream).text] == ["It is Paris.", " It lies on the Seine."]
    stream.close()
    assert "It is Paris. It lies on the" in map(prefix_of, server.asked)


def test_ask_does_not_stream_from_a_server_whose_streams_lack_their_numbers(server):
    whole = counting()
    bare = Raw([chunk(content="one"), chunk(finish="stop"), b'data: {"usage": {"prompt_tokens": 9}}\n\n'])
    server.other = lambda body: bare if body.get("stream") else whole(body)
    assert server.guard().ask(QUESTION).signals == ("logprob",)
    assert not any(body.get("stream") for body in server.asked)
