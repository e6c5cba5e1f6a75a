"""Samples that are started beside the draft are the same samples, and start only where they cost little."""

import threading
from contextlib import closing
from dataclasses import replace
from itertools import product

import pytest
import torch
from backends.remote.fake_server import QUESTION, Raw, error
from backends.remote.upstreams import Model

from glibguard import GhostGuard, GuardedGenerator
from glibguard.backends.remote.transport import Transport
from glibguard.judges import LexicalJudge
from glibguard.models.loading import SmallModel
from glibguard.turn.request import Request
from glibguard.turn.sampling import SampleRequest

SAMPLES = ("Paris is the capital. It lies on the Seine.", "It is surely Lyon. Or not.", "Nice.", "Well well well " * 30)
POLICY = GhostGuard.exhaustive(3)


def is_sample(body):
    return body["messages"][-1]["content"] == QUESTION and body["temperature"] == 1


def has_sentence(text):
    return text.endswith(".")


def drawn(backend, wanted, early=None, **options):
    """The samples that follow a draft."""
    request = replace(Request.build(QUESTION, **options), prefetch=lambda starts_thinking: early)
    with closing(backend.sampler(request)) as sampler:
        backend.draft(request, sampler)
        return sampler.sample(wanted)


def test_early_samples_are_those_that_would_have_been_drawn_later(server):
    Model(samples=SAMPLES).serve(server, "vllm")
    backend, early = server.backend(), SampleRequest(0, 4, 256, has_sentence)
    for count, limit, enough in product((2, 5), (3, 5, 32, 64), (None, has_sentence)):
        wanted = SampleRequest(0, count, limit, enough)
        assert drawn(backend, wanted, early) == drawn(backend, wanted), wanted


@pytest.mark.parametrize("whole_draft", [False, True])
def test_the_first_samples_are_written_beside_the_draft_and_not_again(server, whole_draft):
    sampling, model = threading.Event(), Model(samples=SAMPLES[:3]).serve(server, "vllm")

    def answer(body):
        if is_sample(body):
            sampling.set()
        return model(body) if sampling.wait(20) else error(400)

    server.answer = answer
    verdict = server.guard(policy=POLICY).ask(QUESTION, whole_draft=whole_draft)
    assert sum(body.get("n", 1) for body in server.asked if is_sample(body)) == verdict.usage.samples == 3


@pytest.mark.parametrize(
    ("owner", "count", "thought", "starts"),
    [
        ("vllm", 3, 0, True),
        ("sglang", 3, 0, True),
        ("vllm", 40, 0, False),
        ("vllm", 3, 4, False),
        ("llamacpp", 3, 0, False),
        ("openai", 3, 0, False),
    ],
)
def test_samples_start_early_only_where_they_cost_little(server, owner, count, thought, starts):
    Model(thought=thought).serve(server, owner)
    drawn(server.backend(), SampleRequest(0, 3, 32), SampleRequest(0, count, 99))
    limits = {body["max_tokens"] - body.get("thinking_token_budget", 0) for body in server.asked if is_sample(body)}
    assert len(limits) == 1 and (limits == {99}) == starts


def test_early_samples_that_are_not_needed_are_dropped(server):
    sampling, model = threading.Event(), Model(value=-1e-4).serve(server, "vllm")

    def answer(body):
        if is_sample(body):
            sampling.set()
            return Raw(server.drip())
        return model(body) if sampling.wait(20) else error(400)

    server.answer = answer
    assert (
        server.guard(policy=GhostGuard(sample_above=0.9, flag_above=0.9, abstain_above=0.95))
        .ask(QUESTION)
        .usage.samples
        == 0
    )
    assert server.hung_up.wait(20)


def test_early_samples_that_fail_are_drawn_again(server):
    Model().serve(server, "vllm")
    server.refuse = lambda body: is_sample(body) and body["max_tokens"] == 99 and error(500)
    samples = drawn(server.backend(max_retries=0), SampleRequest(0, 2, 32), SampleRequest(0, 2, 99))
    assert [sample.text for sample in samples] == ["Paris."] * 2
    assert {body["max_tokens"] for body in server.asked if is_sample(body)} == {32, 99}


def test_llama_cpp_is_not_asked_for_several_choices_after_a_prompt_that_it_has_not_taken(server):
    Model().serve(server, "llamacpp")
    server.guard(policy=POLICY).check(QUESTION, "Paris.")
    assert [body.get("n", 1) for body in server.asked] == [1, 1, 1]


@pytest.mark.parametrize("local", [True, False])
def test_our_models_take_one_thread_while_a_server_on_this_machine_writes(server, local, monkeypatch):
    threads, seen = torch.get_num_threads(), []
    small = SmallModel("triage", "counting", lambda name: None)

    class Counting:
        def needs_check(self, turn):
            with small.held():
                seen.append(torch.get_num_threads())
            return True

    if not local:
        monkeypatch.setattr(Transport, "is_local", False)
    Model(samples=SAMPLES).serve(server, "vllm")
    GuardedGenerator(server.backend(), judge=LexicalJudge(), triage=Counting()).ask(QUESTION)
    assert (seen, torch.get_num_threads()) == ([1 if local else threads], threads)
