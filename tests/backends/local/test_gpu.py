"""The guard on an accelerator: `make test-gpu`. Models are built from configs, so no network is needed.

GLIBGUARD_TEST_DEVICE=cpu checks these tests themselves.
"""

import asyncio
import copy
import os
import statistics
import time
from itertools import chain

import pytest
import torch
from families import backend_of
from models import assert_matches, forced_logits, tiny, write
from scripted import FixedTriage

from glibguard import GhostGuard, GuardedGenerator
from glibguard.backends.local import tree_decoder
from glibguard.backends.local.backend import LocalBackend
from glibguard.judges import LexicalJudge
from glibguard.turn.request import Request
from glibguard.turn.sampling import SampleRequest

DEVICE = os.environ.get("GLIBGUARD_TEST_DEVICE") or ("cuda" if torch.cuda.is_available() else None)
QUESTIONS = ["Who wrote Emma?", "Which river runs through Vienna, Budapest and Belgrade?", "Why?"]
LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "head_dim": 64}
LLAMA_1B |= {"num_attention_heads": 32, "num_key_value_heads": 8}

pytestmark = pytest.mark.skipif(DEVICE is None, reason="needs a CUDA device")


def on_device(family="llama", dtype=torch.float32, **sizes):
    model = copy.deepcopy(tiny(family, vocab_size=384, **sizes)).to(DEVICE, dtype)
    return LocalBackend(model, backend_of("qwen2_5").codec.tokenizer)


def guarded(backend, samples):
    policy = GhostGuard.exhaustive(samples) if samples else GhostGuard(max_samples=0)
    return GuardedGenerator(backend, policy=policy, judge=LexicalJudge(), triage=FixedTriage())


def prompt_of(backend, request):
    return backend.codec.prompt(request.messages, request.decoding)


@pytest.fixture(params=["rows", "tree"])
def decoder(request, monkeypatch):
    monkeypatch.setattr(tree_decoder, "TREE_DEVICES", (torch.device(DEVICE).type,) * (request.param == "tree"))
    return request.param


@pytest.mark.parametrize(
    ("dtype", "atol"), [(torch.float32, 2e-3), (torch.bfloat16, 0.25)], ids=["float32", "bfloat16"]
)
@pytest.mark.parametrize("family", ["llama", "sliding"])
def test_drafts_samples_and_given_answers_equal_teacher_forced_passes(decoder, family, dtype, atol):
    backend = on_device(family, dtype)
    requests = [Request.build(question, max_new_tokens=8) for question in QUESTIONS]
    requests.append(Request.for_answer(QUESTIONS[0], "Jane Austen did."))
    for request, (draft, *waves) in zip(requests, write(backend, requests, SampleRequest(0, 3, 6)), strict=True):
        logits = forced_logits(backend.model, prompt_of(backend, request), draft.trace.token_ids).float()
        assert_matches(draft.trace, logits, atol=atol)
        # Rounding may swap two tokens that are nearly tied.
        assert request.answer or draft.trace.logit == pytest.approx(logits[:-1].amax(-1).numpy(), abs=atol)
        for sample in chain(*waves):
            logits = forced_logits(backend.model, prompt_of(backend, request), sample.trace.token_ids)
            assert_matches(sample.trace, logits, last_spilled=False, atol=atol)


async def test_ask_concurrent_calls_and_generate_write_what_the_model_does(decoder):
    backend = on_device()
    guard, options = guarded(backend, 2), {"max_new_tokens": 8}
    together = await asyncio.gather(*(guard.aask(question, whole_draft=True, **options) for question in QUESTIONS))
    for question, concurrent in zip(QUESTIONS, together, strict=True):
        ids = torch.tensor([prompt_of(backend, Request.build(question))], device=DEVICE)
        plain = tuple(backend.model.generate(ids, **options)[0, ids.shape[1] :].tolist())
        (wrapped,) = guard.generate(ids, return_dict_in_generate=True, **options).verdicts
        alone = guard.ask(question, whole_draft=True, **options)
        assert [verdict.trace.token_ids for verdict in (alone, concurrent, wrapped)] == [plain] * 3
    assert torch.device(backend.device).type == torch.device(DEVICE).type


def test_time_beside_plain_generate(decoder):
    """Prints the times, and asserts only that each method wrote as much."""
    backend = on_device(dtype=torch.bfloat16, **({} if DEVICE == "cpu" else LLAMA_1B))
    tokens, question = 64, QUESTIONS[1]
    lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
    ids = torch.tensor([prompt_of(backend, Request.build(question))], device=DEVICE)
    one_pass, sampling = guarded(backend, 0), guarded(backend, 3)
    methods = {
        "plain generate": lambda: len(backend.model.generate(ids, **lengths)[0].tolist()) - ids.shape[1],
        "ask, no samples": lambda: len(one_pass.ask(question, whole_draft=True, **lengths).trace),
        "ask, 3 samples": lambda: len(sampling.ask(question, whole_draft=True, **lengths).trace),
    }
    for name, method in methods.items():
        seconds = []
        for _ in range(2 if DEVICE == "cpu" else 6):
            started = time.perf_counter()
            assert method() == tokens
            seconds.append(time.perf_counter() - started)
        print(f"\n{DEVICE}, {decoder}, {name}: {statistics.median(seconds[1:]):.3f} s", end="")
