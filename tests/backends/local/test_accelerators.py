"""The paths that an accelerator or a patched model takes, as far as a CPU can run them."""

import asyncio
import copy
import threading
from dataclasses import replace
from functools import wraps

import pytest
import torch
from families import backend_of
from models import assert_matches, draft_of, forced_logits, tiny, write
from scripted import FixedTriage

from glibguard import GhostGuard, GuardedGenerator, JudgeError
from glibguard.backends.local import session, tree_decoder
from glibguard.backends.local.backend import LocalBackend
from glibguard.backends.local.batch import batch_model
from glibguard.judges import LexicalJudge
from glibguard.models.hardware import without_cudnn_attention
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, Fork

QUESTIONS = ["Who wrote Emma?", "Who wrote Ulysses?", "Where is Lima?"]


def fresh():
    return LocalBackend(copy.deepcopy(tiny(vocab_size=384)), backend_of("qwen2_5").codec.tokenizer)


@pytest.fixture(params=["rows", "tree"])
def with_worker(request, monkeypatch):
    monkeypatch.setattr(session, "INLINE_DEVICES", ())
    monkeypatch.setattr(tree_decoder, "TREE_DEVICES", ("cpu",) * (request.param == "tree"))
    return fresh()


def test_off_the_cpu_a_plain_model_runs_as_it_is():
    backend = fresh()
    assert (backend.device, tree_decoder.suits_tree(backend.model), batch_model(backend.model) is backend.model) == (
        "cpu",
        True,
        False,
    )
    model = backend.model.to("meta")
    assert (backend.device, tree_decoder.suits_tree(model), batch_model(model) is model) == ("meta", False, True)
    assert not batch_model(model.train()).training and model.training


@pytest.mark.parametrize("part", ["self_attn", "mlp"])
def test_a_patched_model_takes_the_plain_path(part):
    backend, request = fresh(), Request.build(QUESTIONS[0], max_new_tokens=4)
    module = getattr(backend.model.model.layers[0], part)
    original = module.forward
    module.forward = wraps(original)(lambda *args, **kwargs: original(*args, **kwargs))
    assert not tree_decoder.suits_tree(backend.model)
    trace, prompt = draft_of(backend, request).trace, backend.codec.prompt(request.messages, request.decoding)
    assert_matches(trace, forced_logits(backend.model, prompt, trace.token_ids))


def test_cudnn_attention_comes_back_only_after_the_last_pass():
    enabled, first, second = torch.backends.cuda.cudnn_sdp_enabled, *(without_cudnn_attention("cuda") for _ in "12")
    states = [enabled()]
    for step in (first.__enter__, second.__enter__, lambda: first.__exit__(None, None, None)):
        step()
        states.append(enabled())
    second.__exit__(None, None, None)
    assert [*states, enabled()] == [True, False, False, False, True]


def test_one_requests_check_does_not_hold_up_anothers_tokens(with_worker):
    written, waited = threading.Event(), {}
    long = Request.build(QUESTIONS[1], max_new_tokens=12, min_new_tokens=12)
    long = replace(long, on_token=lambda position, _: position == 11 and written.set())

    def on_written(i, draft):
        waited[i] = written.wait(20)

    with_worker.open([Request.build(QUESTIONS[0], max_new_tokens=1), long]).run(on_written, list)
    assert waited == {0: True, 1: True}


def test_a_slow_monitor_holds_up_no_token_and_is_answered_once(monkeypatch):
    monkeypatch.setattr(session, "INLINE_DEVICES", ())
    backend, going, answered = fresh(), threading.Event(), threading.Event()
    branches = Branches((Fork(1, 0, 2, 3),))

    class Monitor:
        stopped, wanted, given = False, None, ()

        def add(self, position, token):
            if position == 1:
                self.wanted = going.wait(20) and branches

        def give(self, drawn):
            self.given, self.wanted, self.stopped = (*self.given, drawn), None, True
            answered.set()

    def on_token(position, _):
        if position == 5:
            going.set()
        if position > 5:
            answered.wait(0.05)

    monitor, drafts = Monitor(), []
    request = Request.build(QUESTIONS[0], max_new_tokens=200, min_new_tokens=200)
    backend.open([replace(request, monitor=monitor, on_token=on_token)]).run(lambda _, one: drafts.append(one), list)
    (drawn,), (_, expected) = monitor.given, write(backend, [request], branches)[0]
    assert [sample.trace.token_ids for sample in drawn] == [sample.trace.token_ids for sample in expected]
    assert 5 < len(drafts[0].trace) < 200


async def test_the_worker_gives_the_same_verdicts_and_keeps_a_failure_to_its_request(with_worker):
    class Judge(LexicalJudge):
        def support(self, question, pairs):
            return 1 / 0 if "Lima" in question else super().support(question, pairs)

    guard = GuardedGenerator(with_worker, policy=GhostGuard.paper(), judge=Judge(), triage=FixedTriage())
    asked = (guard.aask(question, max_new_tokens=8) for question in QUESTIONS)
    *verdicts, failure = await asyncio.gather(*asked, return_exceptions=True)
    assert isinstance(failure, JudgeError)
    for verdict, alone in zip(verdicts, guard.ask_many(QUESTIONS[:2], max_new_tokens=8), strict=True):
        assert (verdict.draft, verdict.usage.samples) == (alone.draft, alone.usage.samples)
        assert verdict.risk == pytest.approx(alone.risk, abs=1e-3)
