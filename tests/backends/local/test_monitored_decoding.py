"""A local model under a monitor, and what its samples keep of the draft's options."""

from dataclasses import replace

import pytest
import torch
from models import draft_of, tiny, write
from scripted import FixedTriage, Literal
from transformers import MinPLogitsWarper, TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

from glibguard import GhostGuard, GuardedGenerator, Verifier
from glibguard.backends.driver import Task, draft_only, run
from glibguard.backends.local.backend import LocalBackend
from glibguard.judges import LexicalJudge
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, Fork, SampleRequest

PARTS = {"judge": LexicalJudge(), "triage": FixedTriage()}


@pytest.mark.parametrize(
    "question", ["Tell me about Paris in short sentences.", "What is the capital of Italy? Add three facts."]
)
@pytest.mark.slow
def test_samples_drawn_beside_the_draft_are_those_drawn_after_it(model, tokenizer, question):
    policy = GhostGuard(sample_above=0.0, flag_above=0.9999, abstain_above=0.9999)
    guard, options = GuardedGenerator(model, tokenizer, policy=policy, **PARTS), {"max_new_tokens": 48}
    *texts, last = guard.stream(question, min_new_tokens=48, **options)
    whole = guard.ask(question, whole_draft=True, min_new_tokens=48, **options)
    assert len(texts) > 1 and "".join(event.text for event in texts) == whole.text
    assert last.verdict.usage == whole.usage and whole.usage.samples
    assert [c.risk for c in last.verdict.claims] == pytest.approx([c.risk for c in whole.claims], abs=1e-3)


def test_a_draft_that_is_tried_again_ignores_what_its_monitor_wanted_before(tokenizer):
    class Forking:
        stopped, wanted, drawn = False, None, ()

        def add(self, position, token):
            self.wanted = {0: None, 5: Branches((Fork(5, 0, 1, 3),))}.get(position, self.wanted)

        def give(self, drawn):
            self.wanted, self.drawn = None, drawn

    def fail_once(*_):
        if monitor.wanted and not failures:
            failures.append(torch.OutOfMemoryError("CUDA out of memory"))
            raise failures[0]

    backend, monitor, failures = LocalBackend(tiny(), tokenizer), Forking(), []
    request = Request.build("Hello", max_new_tokens=24, min_new_tokens=24)
    expected = draft_of(backend, request).text
    backend.model.get_input_embeddings().register_forward_hook(fail_once)
    run(backend, [task := Task(replace(request, monitor=monitor), draft_only), Task(request, draft_only)])
    assert (task.outcome.text, len(failures), len(monitor.drawn)) == (expected, 1, 1)


@pytest.mark.parametrize("family", ["llama", "sliding"])
def test_a_lost_draft_stops_and_the_rest_of_its_batch_goes_on(tokenizer, family):
    reply = "Ada Lind commands it. It sails daily. It is red."
    ids = [*tokenizer.encode(reply), tokenizer.eos_token_id]
    opening = tokenizer.encode("<|im_start|>assistant\n")

    def dictate(_, history):
        history = history.tolist()
        start = max(i for i in range(len(history)) if history[i : i + len(opening)] == opening) + len(opening)
        return [ids[len(history) - start]]

    guard = GuardedGenerator(tiny(family), tokenizer, verifier=Verifier(Literal()), **PARTS)
    questions, contexts = ["Who commands the ferry?"] * 2, [["It sails daily."], [reply]]
    lost, served = guard.ask_many(questions, context=contexts, prefix_allowed_tokens_fn=dictate)
    assert (lost.action, lost.draft) == ("abstain", "Ada Lind commands it. It sails")
    assert lost.usage.prompt_tokens > 0 and "".join(lost.trace.tokens) == lost.draft
    assert served.text == reply


def sampled(tokenizer, **options):
    request = Request.build("Hello", max_new_tokens=3, **options)
    ((draft, *waves),) = write(
        LocalBackend(tiny(), tokenizer), [request], SampleRequest(0, 4, 3), Branches((Fork(0, 0, 2, 2),))
    )
    return draft.trace.token_ids, [sample.trace.token_ids for wave in waves for sample in wave]


@pytest.mark.parametrize(
    "options",
    [
        {"sequence_bias": [[[500], 100.0]]},
        {"guidance_scale": 20.0},
        {"repetition_penalty": 0.01},
        {"logits_processor": [TopKLogitsWarper(1), TopPLogitsWarper(0.01), MinPLogitsWarper(0.99)]},
        {"logits_processor": [TemperatureLogitsWarper(1e-5)]},
        {"logits_processor": [lambda ids, scores: scores * 100]},
    ],
)
def test_what_narrows_the_distribution_leaves_the_samples_alone(tokenizer, options):
    samples = sampled(tokenizer, **options)[1]
    assert samples == sampled(tokenizer)[1] and len(set(samples)) == len(samples)


def test_the_draft_is_biased_and_every_sample_is_constrained(tokenizer):
    def low_ids_only(ids, scores):
        return scores.masked_fill(torch.arange(scores.shape[1]) > 600, -1e9)

    banned = [[[token], -torch.inf] for token in range(1, 400)]
    draft, samples = sampled(tokenizer, logits_processor=[low_ids_only], sequence_bias=[*banned, [[500], 100.0]])
    assert draft == (500, 500, 500)
    assert all(400 <= token <= 600 for sample in samples for token in sample) and len(set(samples)) > 4
