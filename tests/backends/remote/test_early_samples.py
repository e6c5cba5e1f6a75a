"""Samples that are closed once they have answered, or started beside the draft, are the same samples."""

import threading
from contextlib import closing
from dataclasses import replace
from itertools import product

import pytest
import torch
from backends.remote.fake_server import QUESTION, error
from backends.remote.upstreams import LlamaCpp, Model
from vision_models import asking, picture

from glibguard import GhostGuard, GuardedGenerator
from glibguard.backends.remote.transport import Transport
from glibguard.errors import RequestCancelledError
from glibguard.judges import LexicalJudge
from glibguard.models.loading import SmallModel
from glibguard.turn.request import Request
from glibguard.turn.sampling import SampleRequest

SAMPLES = (
    "Paris is the capital. It lies on the Seine.",
    "It is surely Lyon. Or not.",
    "Nice.",
    "Nice or not",
    "Well well well " * 20,
)
POLICY = GhostGuard(sample_above=0.0)


def refusing_streams(body):
    return body.get("stream") and error(400)


def with_slots(server, model, slots=16):
    model.serve(server, "llamacpp")
    server.routes["/props"] = lambda body: {"total_slots": slots}


def is_sample(body):
    return body["messages"][-1]["content"] == QUESTION and body["temperature"] == 1


def stop_at(word):
    return lambda text: text.endswith(word)


@pytest.mark.parametrize("takes_n", [False, True])
def test_a_sample_is_closed_once_it_has_answered(server, takes_n):
    # Without their ends, these streams go on for ever.
    Model(samples=SAMPLES[:1], pace=lambda body, parts: server.drip(*parts[:-4]) if is_sample(body) else parts).serve(
        server
    )
    server.refuse = lambda body: "n" in body and not takes_n and error(400)
    samples = (
        server.backend(timeout=20).sampler(Request.build(QUESTION)).sample(SampleRequest(0, 3, 32, stop_at("capital")))
    )
    assert [(sample.text, len(sample.trace)) for sample in samples] == [("Paris is the capital", 4)] * 3
    assert len(server.asked) == (1 if takes_n else 3)
    assert server.hung_up.wait(20)


@pytest.mark.parametrize(("kind", "owner", "takes_n"), [(LlamaCpp, "llamacpp", True), (Model, "vllm", False)])
def test_any_wave_gets_the_samples_that_whole_replies_give(server, kind, owner, takes_n):
    with_slots(server, kind(samples=SAMPLES))
    server.models[0]["owned_by"] = owner
    server.refuse = lambda body: "n" in body and not takes_n and error(400)
    streaming, whole = server.backend(), server.backend()
    assert streaming.identity["signals"] == "logprob"
    server.refuse, usual = refusing_streams, server.refuse
    assert whole.identity["signals"] == "logprob"
    server.refuse = usual

    request = Request.build(QUESTION)
    for early, count, budget, enough in product((None, " is"), (3, 5), (2, 4, 32), (None, stop_at("."))):
        wave, foreseen = SampleRequest(0, count, budget, enough), SampleRequest(0, 4, 256, early and stop_at(early))
        foreseeing = replace(request, prefetch=lambda thinking, foreseen=foreseen: foreseen)
        with closing(streaming.sampler(foreseeing)) as sampler:
            streaming.draft(foreseeing, sampler)
            found = sampler.sample(wave), streaming.sampler(request).sample(wave), whole.sampler(request).sample(wave)
        first, second, third = ([replace(sample, prompt_tokens=0) for sample in samples] for samples in found)
        assert first == second == third


@pytest.mark.parametrize("whole_draft", [False, True])
def test_the_first_wave_is_written_beside_the_draft_and_not_again(server, whole_draft):
    sampling = threading.Event()

    def answer(body):
        if is_sample(body):
            sampling.set()
        return model(body) if sampling.wait(20) else error(400)

    model = LlamaCpp(samples=SAMPLES[:3], value=-0.7)
    with_slots(server, model)
    server.answer = answer
    early = server.guard(policy=POLICY).ask(QUESTION, whole_draft=whole_draft)
    drawn = sum(body.get("n", 1) for body in server.asked if is_sample(body))
    assert drawn == early.usage.samples >= POLICY.first_wave

    server.other = lambda body: refusing_streams(body) or model(body)
    plain = server.guard(policy=POLICY).ask(QUESTION, whole_draft=whole_draft)
    assert (early.claims, early.usage.sample_tokens) == (plain.claims, plain.usage.sample_tokens)


@pytest.mark.parametrize(
    ("owner", "slots", "starts"),
    [("llamacpp", 4, True), ("llamacpp", 3, False), ("vllm", 0, True), ("openai", 9, False)],
)
def test_samples_start_early_only_in_slots_to_spare(server, owner, slots, starts):
    # The draft never ends, so it holds its slot.
    model = LlamaCpp(pace=lambda body, parts: server.drip(*parts[:2]) if body["max_tokens"] == 256 else parts)
    with_slots(server, model, slots)
    server.models[0]["owned_by"] = owner
    backend, request = server.backend(), Request.build(QUESTION)
    request = replace(
        request, prefetch=lambda thinking: SampleRequest(0, 3, 99), on_token=lambda *_: request.cancelled.set()
    )
    with closing(backend.sampler(request)) as sampler:
        with pytest.raises(RequestCancelledError):
            backend.draft(request, sampler)
        request.cancelled.clear()
        sampler.sample(SampleRequest(0, 3, 32))
    asked = [(body["max_tokens"], body.get("n", 1)) for body in server.asked if is_sample(body)]
    # Several choices after a prompt that is too long would bring llama.cpp down.
    early = [(99, 1)] * 3 if owner == "llamacpp" else [(99, 3)]
    assert asked == (early if starts else [(32, 3)])


@pytest.mark.parametrize("prompt", [QUESTION * 20, asking(picture(), "How many?")], ids=["text", "picture"])
def test_llama_cpp_is_not_made_to_read_a_long_prompt_for_each_early_sample(server, prompt):
    with_slots(server, LlamaCpp())
    foreseen = {}
    server.other = lambda body, model=server.other: foreseen.setdefault(body["max_tokens"], body) and model(body)
    backend = server.backend()
    request = replace(Request.build(prompt), prefetch=lambda thinking: SampleRequest(0, 3, 99))
    with closing(backend.sampler(request)) as sampler:
        backend.draft(request, sampler)
        sampler.sample(SampleRequest(0, 3, 32))
    assert 99 not in foreseen and foreseen[32]["n"] == 3


def test_an_end_token_that_was_not_the_likeliest_needs_no_second_draw(server):
    with_slots(server, LlamaCpp(samples=("Nice!",)))
    (sample,) = server.backend().sampler(Request.build(QUESTION)).sample(SampleRequest(0, 1, 32, lambda text: False))
    assert sample.trace.logprob.tolist() == [-0.1, -0.1, -1.5]
    assert sum(map(is_sample, server.asked)) == 1


def test_early_samples_that_are_not_needed_are_dropped(server):
    sampling = threading.Event()

    def pace(body, parts):
        if is_sample(body):
            sampling.set()
            return server.drip()
        return parts if body["messages"][0]["content"] != QUESTION or sampling.wait(20) else []

    with_slots(server, LlamaCpp(value=-1e-4, pace=pace))
    assert server.guard(policy=GhostGuard(sample_above=0.3)).ask(QUESTION).usage.samples == 0
    assert server.hung_up.wait(20)


def test_an_early_wave_that_fails_is_drawn_again(server):
    with_slots(server, LlamaCpp(value=-0.7))
    server.refuse = lambda body: is_sample(body) and body["max_tokens"] == 256 and error(500)
    verdict = server.guard(server.backend(max_retries=0), policy=POLICY).ask(QUESTION)
    assert verdict.usage.samples >= POLICY.first_wave
    assert {body["max_tokens"] for body in server.asked if is_sample(body)} == {32, 256}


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
    with_slots(server, LlamaCpp(samples=SAMPLES))
    GuardedGenerator(server.backend(), policy=POLICY, judge=LexicalJudge(), triage=Counting()).ask(QUESTION)
    assert (seen, torch.get_num_threads()) == ([1 if local else threads], threads)
