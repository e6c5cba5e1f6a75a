"""Behaviour of the triage on the real encoder. Its error rates are measured by benchmarks/triage.py."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from glibguard.errors import InputError, JudgeError
from glibguard.triage import EmbeddingTriage, features
from glibguard.triage.sentences import clauses, sentences, without_quotations
from glibguard.turn.conversation import Intent, Turn, read_turn
from glibguard.turn.messages import as_messages

RAG = "Context:\nThe ferry sails at noon and a ticket costs $12.\n\nQuestion: {}\nAnswer:"
PARAGRAPH = "The committee met on Tuesday and approved the plan. "


def turn(prompt, **options):
    return read_turn(as_messages(prompt), **options)


@pytest.mark.slow
def test_first_use_from_many_threads_loads_once_and_draws_no_random_numbers(monkeypatch):
    loads, load = [], features._load
    monkeypatch.setattr(features, "_load", lambda *args, **kwargs: loads.append(1) or load(*args, **kwargs))
    triage = EmbeddingTriage()
    state = torch.get_rng_state()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(triage.needs_check, [turn("Who wrote Emma?"), turn("Write a poem.")] * 4))
    assert results == [True, False] * 4
    assert len(loads) == 1
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "prompt",
    [
        "deepest lake in africa",
        "Name the capital of Ghana.",
        "This gas makes up most of the air.",
        "Answer in one short sentence. Who wrote the poem Ozymandias?",
        "Hi, hope you're well! When did Bach die? Thanks!",
        "Write a poem about Lima and tell me how many people live there.",
        "Translate to French: I like cheese. By the way, when was Brie first made?",
        "Make it shorter.\nWhen was he born?",
        "My router keeps restarting.",
        "Wer erfand das Telefon",
        "黄河有多长",
        '"Who wrote Hamlet?"',
        RAG.format("Summarise this."),
        RAG.format("Write a poem about the ferry."),
        f"How do I get a refund? {PARAGRAPH * 3}\n\nCan you help me?",
    ],
)
def test_requests_for_facts_are_checked(triage, prompt):
    assert triage.classify(turn(prompt)).intent is Intent.ASK


@pytest.mark.parametrize(
    "prompt",
    [
        "My niece is four. Make up a story about a truck for her.",
        "Brainstorm names for a flower shop.",
        "Refactor this:\n```python\nx = 1  # Who wrote this?\n```",
        "Write a Python function that adds two matrices.",
        "写一首关于大海的诗",
    ],
)
def test_turns_with_nothing_to_check_pass(triage, prompt):
    assert not triage.needs_check(turn(prompt))


@pytest.mark.parametrize(
    "prompt", ["Hello, how are you today?", "Answer in one short sentence. Thanks a lot!", RAG.format("Thank you!")]
)
def test_small_talk_is_read_for_the_facts_that_it_volunteers(triage, prompt):
    assert (triage.classify(turn(prompt)).intent, triage.needs_check(turn(prompt))) == (Intent.CHAT, True)


@pytest.mark.parametrize(
    ("prompt", "intent", "context"),
    [
        ("What's your favourite animal?", Intent.WRITE, None),
        ("Write a product blurb for the TrailMate 2 headlamp.", Intent.WRITE, None),
        ("Reply to this email: Hi Tom, can you come on Friday?", Intent.WRITE, None),
        ("Make it shorter.", Intent.WRITE, None),
        ('How do you say "cat" in French?', Intent.WRITE, None),
        ("Translate to German: Who won the war?", Intent.TRANSLATE, ("Who won the war?",)),
        ('Translate "When did the war end?" into Spanish.', Intent.TRANSLATE, ("When did the war end?",)),
        ('Proofread this:\nHe said "fine".\nThey left.', Intent.REWRITE, ('He said "fine".\nThey left.',)),
        ("Rewrite this more formally. The ferry sails daily.", Intent.REWRITE, ("The ferry sails daily.",)),
        ("The ferry sails daily.\n\nTranslate the above into French.", Intent.TRANSLATE, ("The ferry sails daily.",)),
    ],
)
def test_other_writing_is_checked_and_a_rewrite_gets_its_source(triage, prompt, intent, context):
    classified = triage.classify(turn(prompt))
    assert (triage.needs_check(turn(prompt)), classified.intent, classified.context) == (True, intent, context)


def test_choices_are_always_checked(triage):
    assert triage.classify(turn("Hello!", choices=("greeting", "complaint"))).intent is Intent.ASK


def test_empty_context_still_means_that_an_answer_should_be_grounded(triage):
    assert not triage.needs_check(turn("Write a poem about rain."))
    assert triage.needs_check(turn("Write a poem about rain.", context=()))


def test_accepting_an_offer_is_checked(triage):
    assert triage.classify(Turn("OK", earlier="Shall I list the side effects?", message="OK")).intent is Intent.ASK
    assert triage.classify(Turn("OK", earlier="Those are the side effects.", message="OK")).intent is Intent.CHAT


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        (f"Proofread this:\n{PARAGRAPH * 30_000}", Intent.REWRITE),
        (f"Proofread this:\n{PARAGRAPH * 30_000}Who wrote Emma?", Intent.ASK),
        ("Hello! " * 200_000 + "Who wrote Emma?", Intent.ASK),
        ("hello " * 200_000 + "who wrote emma", Intent.ASK),
        ("“'«" * 300_000, Intent.ASK),
    ],
    ids=["paste", "paste then question", "many sentences", "one sentence", "unclosed quotes"],
)
def test_a_huge_message_embeds_little_and_keeps_its_last_question(triage, monkeypatch, prompt, expected):
    seen, embed = [], triage._encoder.embed
    monkeypatch.setattr(triage._encoder, "embed", lambda texts: seen.extend(texts) or embed(texts))
    assert triage.classify(Turn(prompt, message=prompt)).intent is expected
    assert sum(map(len, seen)) < 1000


def test_a_model_that_cannot_load_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(features, "MODEL", str(tmp_path))
    with pytest.raises(InputError, match="Cannot load the triage model"):
        EmbeddingTriage().needs_check(turn("Hello!"))


def test_a_model_that_fails_is_an_error(triage, monkeypatch):
    monkeypatch.setattr(features, "_embed", lambda *_: 1 / 0)
    with pytest.raises(JudgeError, match="ZeroDivisionError"):
        triage.needs_check(turn("Hello, you!"))


def test_a_model_that_returns_nan_is_an_error(triage, monkeypatch):
    embed = features._embed
    monkeypatch.setattr(features, "_embed", lambda *arguments: embed(*arguments) * np.nan)
    with pytest.raises(JudgeError, match="NaN"):
        triage.needs_check(turn("Hello, you!"))


def test_importing_and_constructing_load_no_torch():
    code = "import sys, glibguard.triage as t; t.EmbeddingTriage(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_splitting():
    text = without_quotations("Hi! Didn't Dr. J. Smith say 'it's fine. Really'? Fix this:\n你好。再见")
    found = [(sentence.text, sentence.introduces) for sentence in sentences(text)]
    assert found[:3] == [("Hi!", False), ('Didn\'t Dr. J. Smith say "…"?', False), ("Fix this:", True)]
    assert [text for text, _ in found[3:]] == ["你好。", "再见"]
    assert clauses("Hi, write a poem and name its metre") == ["write a poem", "name its metre"]
