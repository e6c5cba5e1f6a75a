"""Prompt lookup saves passes, and changes no token and no energy."""

from dataclasses import replace
from itertools import chain, islice

import pytest
import torch
from models import assert_matches, draft_of, forced_logits, tiny, write

from glibguard.backends.local.backend import LocalBackend
from glibguard.backends.local.kv_cache import KVCache
from glibguard.backends.local.prompt_lookup import PromptLookup, choose_candidates
from glibguard.turn.request import Request
from glibguard.turn.sampling import SampleRequest


def repetitive(family="llama", **changes):
    """A model with four tokens to choose from, so that candidates are often right and often wrong."""
    model, bias = tiny(family, **changes), torch.full((49152,), -60.0)
    bias[1000:1004] = 0
    model.lm_head.register_forward_hook(lambda _, __, logits: logits * 0.3 + bias)
    return model


def watch(model):
    """For each pass, how many tokens it reads and the highest position among them."""
    passes = []

    def note(_, __, inputs):
        passes.append((inputs["input_ids"].numel(), int(inputs["position_ids"].max())))

    model.base_model.register_forward_pre_hook(note, with_kwargs=True)
    return passes


def everything(model, tokenizer, tokens):
    """Two prompts' drafts, a wave that rides with them and outlasts them, and a later wave."""
    backend, first = LocalBackend(model, tokenizer), SampleRequest(0, 3, tokens + 9)
    requests = [Request.build(question, max_new_tokens=tokens) for question in ("Why?", "Who wrote Emma?")]
    early = [replace(request, prefetch=lambda _: first) for request in requests]
    return [
        (backend.codec.prompt(request.messages, request.decoding), written)
        for request, (draft, *waves) in zip(
            requests, write(backend, early, first, SampleRequest(3, 2, tokens)), strict=True
        )
        for written in chain([draft], *waves)
    ]


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_prompt_lookup_changes_no_token_and_no_energy(family, tokenizer, monkeypatch):
    model = repetitive(family)
    looked_up = everything(model, tokenizer, 24)
    for prompt, written in looked_up:
        assert_matches(written.trace, forced_logits(model, prompt, written.trace.token_ids), last_spilled=False)
    monkeypatch.setattr(PromptLookup, "propose", lambda *_: iter(()))
    plain = everything(model, tokenizer, 24)
    assert [written.trace.token_ids for _, written in looked_up] == [written.trace.token_ids for _, written in plain]


def test_wrong_candidates_and_finished_rows_give_their_slots_back(tokenizer, monkeypatch):
    model, slots, claim = repetitive(), [], KVCache.allocate
    passes = watch(model)
    monkeypatch.setattr(
        KVCache, "allocate", lambda block, count: slots.append(block.used + count) or claim(block, count)
    )
    ((_, samples),) = write(
        LocalBackend(model, tokenizer), [Request.build("Why?", max_new_tokens=1)], SampleRequest(0, 2, 150)
    )
    needed = passes[0][0] + sum(len(sample.trace) for sample in samples)
    assert sum(read for read, _ in passes) > 3 * needed
    assert max(slots) < needed + 100


def test_no_candidate_lies_outside_the_context_window(tokenizer):
    model = repetitive(max_position_embeddings=60)
    passes = watch(model)
    draft = draft_of(LocalBackend(model, tokenizer), Request.build("Why?"))
    assert len(passes) < len(draft.trace)
    assert max(position for _, position in passes) == 59


def test_a_reply_that_restates_its_question_takes_fewer_passes_than_tokens(guard):
    backend, passes = guard.backend, []
    request = Request.build("Who wrote the novel The Old Man and the Sea?", max_new_tokens=16)
    prompt = backend.codec.prompt(request.messages, request.decoding)
    with backend.model.lm_head.register_forward_hook(lambda *_: passes.append(1)):
        draft = draft_of(backend, request)
    assert len(passes) < len(draft.trace)
    expected = backend.model.generate(torch.tensor([prompt]), max_new_tokens=16)[0, len(prompt) :]
    assert list(draft.trace.token_ids) == expected.tolist()


def test_the_longest_match_and_the_latest_follower_win():
    lookup = PromptLookup([1, 2, 3, 4, 9, 3, 5, 7])
    assert list(islice(lookup.propose([2, 3]), 2)) == [(0.5, 4), (pytest.approx(0.35), 9)]
    assert next(lookup.propose([3])) == (0.25, 5)
    assert list(lookup.propose([8])) == []
    lookup.learn([8, 6], 1)
    assert next(lookup.propose([8])) == (0.7, 6)


@pytest.mark.parametrize(
    ("leads", "count", "slots", "chosen"),
    [
        ({"a": [(0.7, 1), (0.3, 2)], "b": [(0.5, 3), (0.2, 4)]}, 3, 100, {"a": [1, 2], "b": [3]}),
        ({"a": [(0.7, 1), (0.3, 2)], "b": [(0.5, 3)]}, 9, 12_000, {"a": [1], "b": []}),
        ({"a": [(0.7, 1), (0.5, 2)], "b": [(0.5, 3)]}, 0, 100, {"a": [], "b": []}),
        ({"a": [(0.25, 1), (0.12, 2)]}, 9, 100, {"a": []}),
    ],
    ids=["the likeliest", "a long cache", "a full pass", "one row with a poor candidate"],
)
def test_candidates_go_where_they_pay(leads, count, slots, chosen):
    assert choose_candidates({row: iter(lead) for row, lead in leads.items()}, count, slots) == chosen
