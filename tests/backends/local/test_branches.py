"""Branches equal plain forward passes, on both decoders and in `ask`, `check` and `generate`."""

from dataclasses import replace

import pytest
import torch
from models import assert_matches, forced_logits, tiny, write
from scripted import FixedTriage

from glibguard import GuardedGenerator
from glibguard.backends.local.backend import LocalBackend
from glibguard.backends.local.detokenizer import Detokenizer
from glibguard.backends.local.tokens import Codec
from glibguard.runtime.attempt import Attempt
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, Fork, SampleRequest, replay

QUESTIONS = ["Who wrote Middlemarch, and in which year?", "Why?"]
BRANCHES = Branches((Fork(4, 0, 2, 3), Fork(0, 0, 1, 2), Fork(1, 2, 1, 5), Fork(5, 0, 1, 2)))
FAMILIES = ["llama", "gpt2", "sliding", "lfm2", "qwen3_5_text", "bloom"]


def chat(tokenizer, *turns):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def assert_branched(model, tokenizer, question, draft, samples, branches=BRANCHES):
    forks = [fork for fork in branches.forks for _ in range(fork.count)]
    for fork, sample in zip(forks, samples, strict=True):
        assert len(sample.trace) == fork.max_new_tokens
        logits = forced_logits(
            model, chat(tokenizer, question), draft.trace.token_ids[: fork.at] + sample.trace.token_ids
        )
        assert_matches(sample.trace, logits[fork.at :], last_spilled=False)


@pytest.mark.parametrize("family", [*FAMILIES, "t5"])
def test_after_a_draft_and_after_a_given_answer(family, tokenizer):
    model = tiny(family)
    requests = [
        Request.build(QUESTIONS[0], max_new_tokens=5),
        Request.for_answer(QUESTIONS[1], "It was just as well."),
        replace(Request.build(QUESTIONS[1], max_new_tokens=12), prefetch=lambda _: SampleRequest(0, 2, 3)),
    ]
    results = write(LocalBackend(model, tokenizer), requests, SampleRequest(0, 2, 3), BRANCHES)
    for request, (draft, wave, samples) in zip(requests, results, strict=True):
        question = request.messages[0]["content"]
        assert_branched(model, tokenizer, question, draft, samples)
        assert_branched(model, tokenizer, question, draft, wave, Branches((Fork(0, 0, 2, 3),)))


@pytest.mark.parametrize(
    ("family", "options"),
    [("llama", {}), ("llama", {"num_beams": 2}), ("llama", {"cache_implementation": "static"}), ("lfm2", {})],
)
def test_in_generate(family, options, tokenizer, monkeypatch):
    model, handed, check = tiny(family), {}, Attempt.check

    def branch(attempt, draft):
        handed[attempt.request.turn.question] = draft, (yield BRANCHES)
        return (yield from check(attempt, draft))

    monkeypatch.setattr(Attempt, "check", branch)
    inputs = tokenizer.pad({"input_ids": [chat(tokenizer, question) for question in QUESTIONS]}, return_tensors="pt")
    options = {**inputs, **options, "max_new_tokens": 5}
    GuardedGenerator(model, tokenizer, triage=FixedTriage(checks=False)).generate(**options)
    for question in QUESTIONS:
        draft, samples = handed[question]
        assert_branched(model, tokenizer, question, draft, samples)


def test_a_tree_does_not_compute_the_draft_again_for_a_fork(tokenizer):
    model, read = tiny(), []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    request = Request.for_answer("Why?", "One two three four five six seven eight nine ten")
    write(LocalBackend(model, tokenizer), [request], Branches((Fork(4, 0, 3, 1), Fork(9, 0, 3, 1))))
    _, answer, *forks = read
    assert 0 < sum(forks) < answer / 2


def test_a_draft_keeps_its_slots_while_others_are_freed(tokenizer):
    model, late = tiny(), Branches((Fork(25, 0, 1, 2),))
    requests = [Request.build(question, max_new_tokens=30) for question in QUESTIONS]
    _, (draft, _, samples) = write(LocalBackend(model, tokenizer), requests, {1: SampleRequest(0, 4, 20)}, {1: late})
    assert_branched(model, tokenizer, QUESTIONS[1], draft, samples, late)


@pytest.mark.parametrize("family", ["llama", "sliding"])
def test_a_forks_sample_depends_on_its_place_and_number_alone(family, tokenizer):
    backend, request = LocalBackend(tiny(family), tokenizer), Request.build("Why?", max_new_tokens=4)
    together = Branches((Fork(1, 0, 1, 3), Fork(3, 0, 3, 3)))
    ((_, whole, part),) = write(backend, [request], together, Branches((Fork(3, 1, 2, 3, lambda text: True),)))
    assert [sample.trace.token_ids for sample in part] == [sample.trace.token_ids[:1] for sample in whole[2:]]
    assert len({sample.text for sample in whole}) == 4


def test_a_fork_goes_on_from_where_a_grammar_stood(tokenizer):
    class Spell:
        def __init__(self):
            self.left = [*tokenizer.encode("<think>a</think> one two three"), tokenizer.eos_token_id]

        def __call__(self, _, scores):
            return torch.full_like(scores, -torch.inf).index_fill_(1, torch.tensor(self.left.pop(0)), 0)

    count = len(Spell().left) - 1
    request = Request.build("Count.", logits_processor=[Spell()], max_new_tokens=count)
    branches = Branches((Fork(count - 2, 0, 1, 2), Fork(3, 0, 1, count - 3)))
    ((_, (late, early)),) = write(LocalBackend(tiny(), tokenizer), [request], branches)
    assert (late.text, late.starts_thinking) == (" two three", False)
    assert (early.reply.strip(), early.starts_thinking) == ("one two three", True)


def test_a_fork_inside_a_character_writes_all_of_it(tokenizer):
    ids = tokenizer.encode("An 🦉 flew")
    detokenizer = Detokenizer.after(Codec(tokenizer), ids[:-2])
    for token in ids[-2:]:
        detokenizer.push(token)
    assert detokenizer.text.strip() == "🦉 flew"


def test_what_cannot_be_done_is_an_empty_list(tokenizer):
    room = 40 - len(chat(tokenizer, "Why?"))
    full, nearly = (Branches((Fork(at, 0, 1, 9),)) for at in (room, room - 1))
    backend = LocalBackend(tiny("gpt2", n_positions=40), tokenizer)
    ((_, none, (sample,)),) = write(backend, [Request.build("Why?")], full, nearly)
    assert (none, len(sample.trace)) == ([], 1)

    def program():
        return (yield BRANCHES), (yield SampleRequest(0, 1, 9))

    assert replay(program(), [sample]) == ([], [sample])
