"""Requests join a local session while it runs, attend over their own caches, and leave nothing behind."""

import queue
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, count, pairwise

import pytest
import torch
from models import assert_matches, draft_of, forced_logits, tiny, write

from glibguard.backends.driver import Task, draft_only, run
from glibguard.backends.local import attention, session
from glibguard.backends.local.backend import LocalBackend
from glibguard.backends.local.kv_cache import KVCache
from glibguard.errors import RequestCancelledError
from glibguard.runtime.batcher import Batcher
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, Fork, SampleRequest


def asking(words, tokens, opening="Why", **options):
    return Request.build(opening + " so" * words, max_new_tokens=tokens, min_new_tokens=tokens, **options)


def prompt_of(backend, request):
    return backend.codec.prompt(request.messages, request.decoding)


def sampling(*wanted):
    """A program whose result is the draft and all that was drawn."""

    def program(draft):
        drawn = [draft]
        for each in wanted:
            drawn += yield each
        return drawn

    return program


def watch(model):
    """How many tokens each pass reads."""
    passes = []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: passes.append(ids[0].numel()))
    return passes


def serve(backend, first, later):
    """`later` maps a turn of the session to the task that arrives after it."""
    turns = count(1)
    run(backend, [first], lambda _: [task] if (task := later.get(next(turns))) else [])


@pytest.fixture
def caches(monkeypatch):
    """The caches that hold tokens and are still alive, and the most slots that they have held at once."""
    alive, claim = weakref.WeakSet(), KVCache.allocate
    alive.most = 0

    def counted(cache, number):
        alive.add(cache)
        alive.most = max(alive.most, number + sum(each.used for each in alive))
        return claim(cache, number)

    monkeypatch.setattr(KVCache, "allocate", counted)
    return alive


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *((family, {}) for family in ("llama", "sliding", "t5")),
        ("llama", {"attn_implementation": "eager", "num_key_value_heads": 4}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}),
    ],
)
def test_requests_that_join_equal_separate_passes(family, changes, tokenizer):
    model = tiny(family, **changes)
    backend, fork = LocalBackend(model, tokenizer), Fork(2, 0, 1, 2)
    requests = [
        asking(3, 14, temperature=1.0, seed=1),
        asking(400, 3),
        Request.for_answer("Who wrote Emma?" + " Say." * 30, "Jane Austen did."),
        asking(0, 3, "Who", temperature=1.0, seed=2),
    ]
    wanted = SampleRequest(0, 2, 3), Branches((fork,))
    tasks = [Task(request, sampling(*wanted)) for request in requests]
    serve(backend, tasks[0], dict(zip((1, 2, 5), tasks[1:], strict=True)))
    for request, task in zip(requests, tasks, strict=True):
        prompt, (draft, *samples, branch) = prompt_of(backend, request), task.outcome
        assert_matches(draft.trace, forced_logits(model, prompt, draft.trace.token_ids))
        for sample in samples:
            assert_matches(sample.trace, forced_logits(model, prompt, sample.trace.token_ids), last_spilled=False)
        logits = forced_logits(model, prompt, draft.trace.token_ids[: fork.at] + branch.trace.token_ids)
        assert_matches(branch.trace, logits[fork.at :], last_spilled=False)
    ((draft, *waves),) = write(backend, requests[-1:], *wanted)
    assert [each.text for each in tasks[-1].outcome] == [each.text for each in chain([draft], *waves)]


@pytest.mark.parametrize("family", ["llama", "sliding"])
@pytest.mark.parametrize(("words", "tokens"), [(0, 40), (1900, 40)], ids=["reply", "prompt"])
def test_a_short_request_takes_at_most_twice_its_passes_during_a_long_one(family, words, tokens, tokenizer):
    backend, ended = LocalBackend(tiny(family), tokenizer), []
    passes = watch(backend.model)
    short = Task(asking(0, 4, "Who"), sampling(SampleRequest(0, 2, 3)), lambda _: ended.append(len(passes)))
    run(backend, [replace(short)])
    passes.clear()
    serve(backend, long := Task(asking(words, tokens), draft_only), {1: short})
    alone, beside = ended
    # The long request had its first turn before the short one came.
    assert beside - 2 <= (alone if family == "llama" else 2 * alone)
    assert len(long.outcome.trace) == tokens
    assert family != "llama" or max(passes) <= 256


def test_a_reply_and_two_long_prompts_all_keep_moving(tokenizer):
    backend, order = LocalBackend(tiny(), tokenizer), []
    passes = watch(backend.model)
    reply, longer, long = (
        Task(request, draft_only, lambda _, name=name: order.append(name))
        for name, request in {"reply": asking(0, 90), "longer": asking(900, 1), "long": asking(300, 1, "Who")}.items()
    )
    serve(backend, reply, {1: longer, 2: long})
    chunks = [at for at, tokens in enumerate(passes) if tokens == 256]
    assert order == ["long", "longer", "reply"]
    assert min(after - before for before, after in pairwise(chunks)) > 4


def test_a_row_attends_over_its_own_request_alone(tokenizer, monkeypatch):
    seen, attend = [], attention.scaled_dot_product_attention

    def noted(query, key, *args, **options):
        seen.append(key.shape[2])
        return attend(query, key, *args, **options)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", noted)
    backend, requests = LocalBackend(tiny(), tokenizer), [asking(9, 3, str(n)) for n in range(8)]
    passes, drafts = watch(backend.model), [draft for (draft,) in write(backend, requests)]
    assert max(seen) < drafts[0].prompt_tokens + 16
    # What the prompts begin with is read once, and each step serves every request.
    assert len(passes) < len(requests)
    assert sum(passes) < 0.75 * sum(draft.prompt_tokens for draft in drafts)
    for request, draft in zip(requests, drafts, strict=True):
        assert_matches(draft.trace, forced_logits(backend.model, prompt_of(backend, request), draft.trace.token_ids))


def test_long_prompts_wait_for_room_in_order_and_short_ones_pass_them(tokenizer, monkeypatch, caches):
    monkeypatch.setattr(session, "_CPU", replace(session._CPU, held=1000))
    order, sizes = [], [600, 600, 300, 0]
    tasks = [Task(asking(n, 2, str(i)), draft_only, lambda _, i=i: order.append(i)) for i, n in enumerate(sizes)]
    run(LocalBackend(tiny(), tokenizer), tasks, lambda _: [])
    assert order == [3, 0, 2, 1]
    assert caches.most < 1100


def test_endless_traffic_holds_a_bounded_number_of_requests_and_starves_no_wave(tokenizer, caches):
    backend, alive, most = LocalBackend(tiny(num_hidden_layers=1), tokenizer), weakref.WeakSet(), []
    backend.batch_size = 3
    big = Task(asking(0, 1), sampling(*[SampleRequest(0, 80, 1)] * 6, SampleRequest(0, 1, 20)))

    def more(room):
        assert len(most) < 60, "The wave never started."
        most.append(max(len(caches), len(alive)))
        tasks = [Task(asking(0, 2 + n), draft_only) for n in range(room) if big.outcome is None]
        alive.update(task.request.cancelled for task in tasks)
        return tasks

    run(backend, [big], more)
    assert len(most) > 15
    assert max(most) <= 3
    assert not caches


def test_a_cancelled_prompt_is_read_no_further_and_frees_its_cache(tokenizer, caches):
    backend, task = LocalBackend(tiny(), tokenizer), Task(asking(900, 1), draft_only)
    passes = watch(backend.model)
    run(backend, [task], lambda _: task.request.cancelled.set() or [])
    assert isinstance(task.outcome, RequestCancelledError)
    assert passes == [256]
    assert not caches


def test_a_failure_retries_only_what_is_unfinished(tokenizer):
    backend, started = LocalBackend(tiny(), tokenizer), []
    expected = draft_of(backend, asking(0, 12)).text

    def fail(_, ids, __):
        if ids[0].numel() > 100:
            raise torch.OutOfMemoryError("CUDA out of memory")

    backend.model.get_input_embeddings().register_forward_hook(fail)
    long, done, large = (
        Task(replace(request, on_token=lambda at, _, n=n: at or started.append(n)), draft_only)
        for n, request in enumerate([asking(0, 12), asking(0, 1, "Who"), asking(150, 1)])
    )
    serve(backend, long, {1: done, 6: large})
    assert started == [0, 1, 0]
    assert (long.outcome.text, len(done.outcome.trace)) == (expected, 1)
    assert "Memory ran out" in str(large.outcome)


def test_the_batcher_joins_requests_while_another_thread_asks_directly(tokenizer):
    backend, outcomes = LocalBackend(tiny(), tokenizer), queue.SimpleQueue()
    batcher, short, worker, calls = Batcher(backend), asking(0, 2, "Who"), [], []
    expected = {request.turn_id: draft_of(backend, request).text for request in (short, asking(0, 30, turn_id="long"))}

    def submit(request):
        batcher.submit(Task(request, draft_only, lambda draft: outcomes.put((request.turn_id, draft.text))))

    def in_the_middle_of_a_pass(*_):
        worker[:] = worker or [threading.get_ident()]
        if threading.get_ident() == worker[0]:
            calls.append(batcher._workers._work_queue.qsize())
            if len(calls) in (2, 4, 6):
                submit(short)
                with ThreadPoolExecutor() as other:
                    outcomes.put((short.turn_id, other.submit(draft_of, backend, short).result().text))

    backend.model.model.layers[1].register_forward_pre_hook(in_the_middle_of_a_pass)
    submit(asking(0, 30, turn_id="long"))
    ids = [short.turn_id] * 6 + ["long"]
    assert [outcomes.get(timeout=60) for _ in ids] == [(each, expected[each]) for each in ids]
    assert max(calls) == 1
