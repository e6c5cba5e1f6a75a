"""The ways of calling a guard."""

import asyncio
import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import tiny
from scripted import FixedTriage, scripted_guard, written
from transformers import AutoTokenizer

from glibguard import BackendError, GhostGuard, GuardedGenerator, InputError, JudgeError, TextEvent, VerdictEvent
from glibguard.judges import LexicalJudge

FRANCE = "What is the capital of France?"


def echo(request):
    """Answers "Question 7" with "It is Number7"."""
    return written(f"It is N{request.turn.question.split()[-1]}.")


def on_tiny(tokenizer, model=None, **settings):
    defaults = {
        "judge": LexicalJudge(),
        "triage": FixedTriage(),
        "policy": GhostGuard.exhaustive(2, abstain_above=None),
    }
    return GuardedGenerator(model or tiny(), tokenizer, **{**defaults, **settings})


@pytest.mark.slow
def test_a_real_model_answers_what_it_knows_and_withholds_what_it_does_not(guard):
    unknown = "Who won the 1931 chess championship of Tasmania? Answer in one short sentence."
    known, guessed, poem = guard.ask_many([FRANCE, unknown, "Write a poem about the sea."], max_new_tokens=32)
    assert (known.action, known.spans[0].text, known.calibrated) == ("answer", "Paris", "none")
    assert known.signals == ("logit", "logprob", "entropy", "spilled", "marginal")
    assert (guessed.action, guessed.text) == ("abstain", guard.policy.abstention_message)
    assert (poem.action, poem.risk, poem.usage.samples) == ("answer", None, 0)


@pytest.mark.slow
def test_a_real_model_may_return_a_greeting(guard):
    greeting = guard.ask("Hello there!", max_new_tokens=32)
    assert (greeting.action, greeting.usage.samples) == ("answer", 0), [claim.text for claim in greeting.claims]


def test_check_tells_a_right_answer_from_a_wrong_one(guard):
    replies = ["The capital of France is Paris.", "Paris", "The capital of France is Lyon.", "Lyon", ""]
    verdicts = list(guard.check_many([(FRANCE, reply) for reply in replies], max_new_tokens=16))
    # A bare "Paris" may be flagged, since this model would have begun with "The".
    assert [verdict.action != "abstain" for verdict in verdicts] == [True, True, False, False, False]
    assert verdicts[0].action == "answer"
    assert guard.check(FRANCE, replies[0], max_new_tokens=16).risk == pytest.approx(verdicts[0].risk, abs=1e-3)


def test_history_and_context_reach_a_real_model(guard):
    history = [
        {"role": "system", "content": "Answer briefly."},
        {"role": "user", "content": "Who founded Zelk?"},
        {"role": "assistant", "content": "Mira Odd founded it."},
        {"role": "user", "content": "And when did she die?"},
    ]
    verdict = guard.ask(history, context="Mira Odd founded Zelk. She died in 1874.", max_new_tokens=16)
    assert (verdict.action, verdict.spans[0].text) == ("answer", "1874")


def test_a_base_model_with_no_pad_token():
    guard = GuardedGenerator.from_pretrained(
        "distilbert/distilgpt2", judge=LexicalJudge(), policy=GhostGuard.exhaustive(2)
    )
    (verdict, _), tokenizer = guard.ask_many([FRANCE, "Why?"], max_new_tokens=6), guard.backend.codec.tokenizer
    inputs = tokenizer(f"Question: {FRANCE}\nAnswer:", return_tensors="pt")
    expected = guard.backend.model.generate(**inputs, max_new_tokens=6)[0, inputs.input_ids.shape[1] :]
    assert list(verdict.trace.token_ids) == expected.tolist()
    assert (tokenizer.pad_token, verdict.usage.samples) == (None, 2)


def test_threads_repeat_the_verdict_for_a_seed_and_leave_the_global_state(tokenizer):
    guard, state = on_tiny(tokenizer), torch.get_rng_state()

    def ask(seed):
        return guard.ask(FRANCE, seed=seed, do_sample=True, max_new_tokens=3)

    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(ask, [1, 2, 1, 2]))
    assert verdicts == [ask(1), ask(2)] * 2
    assert verdicts[0].draft != verdicts[1].draft
    assert ask(None).draft != ask(None).draft
    assert torch.equal(torch.get_rng_state(), state)


def test_the_model_and_tokenizer_are_left_as_found_after_a_failure_too(tokenizer):
    class Broken:
        def locate(self, turn, reply):
            raise RuntimeError

    model, tokenizer = tiny(attention_dropout=0.5).train(), AutoTokenizer.from_pretrained(tokenizer.name_or_path)
    tokenizer.pad_token = None

    def state():
        modules = [(type(m), m.training, len(m._forward_hooks), sorted(vars(m))) for m in model.modules()]
        settings = (tokenizer.padding_side, tokenizer.pad_token, tokenizer.backend_tokenizer.padding)
        return copy.deepcopy((modules, model.config.to_dict(), model.generation_config.to_dict(), settings))

    before = state()
    first, second = (on_tiny(tokenizer, model).ask_many([FRANCE, "Why?"], max_new_tokens=3) for _ in range(2))
    with pytest.raises(JudgeError):
        on_tiny(tokenizer, model, locator=Broken()).ask(FRANCE, max_new_tokens=3)
    assert state() == before
    assert first == second


def test_ask_many_keeps_good_rows_and_reports_each_verdict():
    seen = []

    def draft(request):
        return {"2": written("..."), "3": KeyError("weights")}.get(request.turn.question[-1]) or echo(request)

    guard, prompts = (
        scripted_guard(draft, on_verdict=seen.append),
        ["Question 1", "Question 2", "Question 3", "", "Question 5"],
    )
    one, empty, failed, bad, five = guard.ask_many(prompts, return_errors=True)
    assert (one.text, empty.cause, type(failed), type(bad), five.text) == (
        "It is N1.",
        "empty",
        BackendError,
        InputError,
        "It is N5.",
    )
    assert seen == [one, empty, five]
    with pytest.raises(BackendError):
        guard.ask_many(prompts)


def test_a_batch_is_halved_when_memory_runs_out():
    guard = scripted_guard(
        lambda request: (
            torch.OutOfMemoryError("CUDA out of memory") if len(guard.backend.batches[-1]) > limit else echo(request)
        )
    )
    limit = 2
    assert [verdict.text for verdict in guard.ask_many(f"Question {n}" for n in range(8))] == [
        f"It is N{n}." for n in range(8)
    ]
    assert [len(batch) for batch in guard.backend.batches] == [8, 4, 2, 2, 4, 2, 2]
    limit = 0
    with pytest.raises(BackendError, match="Memory ran out"):
        guard.ask("Question 1")


def test_check_many_reads_its_rows_lazily():
    def rows():
        yield from [{"question": "Who?", "answer": "Ann."}] * 15
        yield ("Who?",)
        pytest.fail("read past the first batch")

    outcomes = scripted_guard(lambda request: written(request.answer)).check_many(rows(), return_errors=True)
    assert [type(next(outcomes)).__name__ for _ in range(16)] == ["Verdict"] * 15 + ["InputError"]


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("  ", {}, "empty"),
        ([], {}, "empty"),
        (None, {}, "cannot be NoneType"),
        (["Why?"], {}, "Message 1 needs a 'role'"),
        ([{"role": "user"}], {}, "Message 1 needs text"),
        ([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hi"}], {}, "assistant's"),
        ("\ud800", {}, "surrogate"),
        ("x" * 2_000_001, {}, "limit"),
        ("word " * 9000, {}, "context window"),
        ("Why?", {"max_new_tokens": 0}, "max_new_tokens"),
        ("Why?", {"temperature": -1}, "temperature"),
        ("Why?", {"choices": "yes"}, "choices"),
        ("Why?", {"context": [1]}, "context"),
        ("Why?", {"enable_thinking": False}, "chat_template_kwargs"),
        ("Why?", {"num_beams": 2}, "generate"),
    ],
    ids=lambda value: value[:20].encode(errors="replace").decode() if isinstance(value, str) else None,
)
def test_bad_input_gets_our_error(prompt, options, message, guard):
    with pytest.raises(InputError, match=message):
        guard.ask(prompt, **options)


def test_an_unknown_model(tmp_path):
    with pytest.raises(InputError, match="Cannot load the model"):
        GuardedGenerator.from_pretrained(str(tmp_path))
    with pytest.raises(InputError, match="from_pretrained"):
        GuardedGenerator("a-name")


async def test_concurrent_calls_share_a_batch():
    busy = threading.Event()
    guard = scripted_guard(lambda request: busy.wait(10) and echo(request))
    calls = [asyncio.create_task(guard.aask(f"Question {n}")) for n in range(6)]
    await asyncio.sleep(0)
    busy.set()
    assert [verdict.text for verdict in await asyncio.gather(*calls)] == [f"It is N{n}." for n in range(6)]
    assert len(guard.backend.batches) <= 2


@pytest.mark.parametrize(
    ("draft", "settings", "live", "texts"),
    [
        ("Jane Austen.", {}, False, ["Jane Austen."]),
        (written("Jane Austen.", 6.0), {}, False, [GhostGuard().abstention_message]),
        ("Hi there!", {"triage": FixedTriage(False)}, False, ["Hi", " there", "!"]),
        ("...", {"triage": FixedTriage(False)}, False, [GhostGuard().abstention_message]),
        ("<think>Hi there", {"triage": FixedTriage(False)}, False, [GhostGuard().abstention_message]),
        (written("Jane Austen.", 6.0), {"policy": GhostGuard(abstain_above=None)}, True, ["Jane", " Austen", "."]),
    ],
    ids=["answered", "withheld", "nothing to check", "punctuation", "unfinished reasoning", "live"],
)
async def test_streams_release_only_what_is_safe(draft, settings, live, texts):
    guard = scripted_guard(draft, **settings)
    for *events, last in (
        list(guard.stream("Who?", live=live)),
        [event async for event in guard.astream("Who?", live=live)],
    ):
        assert [event.text for event in events] == texts
        assert isinstance(last, VerdictEvent)
        assert last.verdict.text == "".join(texts)


def test_live_streaming_needs_a_policy_that_cannot_withhold():
    with pytest.raises(InputError, match="abstain_above=None"):
        scripted_guard("Jane.").stream("Who?", live=True)


def test_live_tokens_carry_their_energies_and_closing_stops_the_model(tokenizer):
    model, steps, closed = tiny(), [], threading.Event()
    model.get_input_embeddings().register_forward_hook(lambda *_: steps.append(len(steps) < 4 or closed.wait(10)))
    guard = on_tiny(tokenizer, model)
    stream = guard.stream(FRANCE, live=True, max_new_tokens=500)
    first = next(stream)
    stream.close()
    closed.set()
    *_, last = guard.stream(FRANCE, max_new_tokens=2)
    assert isinstance(first, TextEvent)
    assert first.trace == last.verdict.trace.head(1)
    assert len(steps) < 15


async def test_cancelling_aask_stops_the_model(tokenizer):
    model, steps, started, cancelled = tiny(), [], threading.Event(), threading.Event()
    model.get_input_embeddings().register_forward_hook(lambda *_: steps.append(started.set() or cancelled.wait(10)))
    guard = on_tiny(tokenizer, model)
    call = asyncio.create_task(guard.aask(FRANCE, max_new_tokens=500))
    await asyncio.to_thread(started.wait, 10)
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    cancelled.set()
    assert (await guard.aask(FRANCE, max_new_tokens=2)).usage.draft_tokens == 2
    assert len(steps) < 10
