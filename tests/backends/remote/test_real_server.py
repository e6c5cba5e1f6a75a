"""Against a real server with SmolLM2-135M-Instruct, which scripts/test-servers.sh starts."""

import os

import numpy as np
import pytest
from scripted import SMOL, FixedTriage

from glibguard import GhostGuard, GuardedGenerator
from glibguard.errors import InputError
from glibguard.judges import LexicalJudge
from glibguard.turn.generation import FinishReason
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, Fork, SampleRequest

URL, KIND = os.environ.get("GLIBGUARD_TEST_SERVER"), os.environ.get("GLIBGUARD_TEST_SERVER_KIND")
QUESTION = "What is the capital of France?"
SIGNALS = ("logit", "logprob", "spilled", "marginal") if KIND == "vllm" else ("logprob",)

pytestmark = pytest.mark.skipif(
    not URL or KIND == "litellm", reason="needs a model server: run scripts/test-servers.sh"
)


def guarded(**settings):
    return GuardedGenerator.from_server(URL, judge=LexicalJudge(), triage=FixedTriage(), **settings)


@pytest.fixture(scope="module")
def remote():
    return guarded()


@pytest.fixture(scope="module")
def assert_matches_transformers(model, tokenizer):
    from models import forced_logits

    def compare(trace, question=QUESTION, top=100):
        messages = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        z, n = forced_logits(model, prompt, trace.token_ids).double(), len(trace)
        chosen = z[range(n), list(trace.token_ids)].numpy()
        total = (z.topk(top).values if KIND == "vllm" else z).logsumexp(-1).numpy()
        expected = {
            "logit": chosen,
            "logprob": chosen - total[:n],
            "spilled": total[1:] - chosen,
            "marginal": -total[:n],
        }
        assert trace.signals == SIGNALS
        for name in SIGNALS:
            known = n - (name == "spilled" and not trace.complete)
            np.testing.assert_allclose(getattr(trace, name)[:known], expected[name][:known], atol=1e-2, err_msg=name)

    return compare


def test_the_model_and_its_signals_are_found(remote):
    assert (remote.identity["model"], remote.identity["signals"]) == (SMOL, ",".join(SIGNALS))
    with pytest.raises(InputError, match=SMOL):
        guarded(model="another").ask(QUESTION)


def test_a_draft_has_the_numbers_of_a_teacher_forced_pass(remote, assert_matches_transformers):
    verdict = remote.ask(QUESTION, max_new_tokens=16)
    assert (verdict.text, verdict.action) == ("The capital of France is Paris.", "answer")
    assert "".join(verdict.trace.tokens) == verdict.draft
    assert verdict.usage.prompt_tokens == 37
    assert_matches_transformers(verdict.trace)


def test_a_cut_draft_has_exactly_its_limit(remote, assert_matches_transformers):
    draft = remote.backend.draft(Request.build(QUESTION, max_new_tokens=4))
    assert (draft.text, draft.finish_reason) == ("The capital of France", FinishReason.LENGTH)
    assert draft.trace.complete == (KIND == "vllm")
    assert_matches_transformers(draft.trace)


def test_a_stop_string_ends_the_draft(remote):
    draft = remote.backend.draft(Request.build(QUESTION, stop=" is"))
    assert "".join(draft.trace.tokens) == draft.text == "The capital of France"


def test_samples_differ_and_do_not_depend_on_their_waves(remote):
    request = Request.build("Write a story.")
    # Six is more than llama.cpp has slots for, and three is not.
    whole = [sample.text for sample in remote.backend.sampler(request).sample(SampleRequest(0, 6, 5))]
    assert len(set(whole)) >= 5
    assert [sample.text for sample in remote.backend.sampler(request).sample(SampleRequest(2, 3, 5))] == whole[2:5]


def test_check_scores_the_answer_where_the_server_can(remote, assert_matches_transformers):
    right, wrong = (
        remote.check(QUESTION, f"The capital of France is {city}.", max_new_tokens=12) for city in ("Paris", "Lyon")
    )
    assert right.risk < wrong.risk
    if KIND == "llama.cpp":
        assert "agreement" in wrong.reason
    else:
        assert_matches_transformers(wrong.trace)


def test_a_character_of_several_tokens_never_loses_their_surprisal(remote):
    text = "A 鸚鵡 bird"
    if KIND == "llama.cpp":
        draft = remote.backend.draft(Request.build("Name a bird.", grammar=f'root ::= "{text}"'))
        assert (draft.text, draft.trace.signals) == (text, ())
    else:
        trace = remote.backend.draft(Request.for_answer("Name a bird.", text)).trace
        assert "".join(trace.tokens) == text
        assert len(trace.logprob[trace.covering(3, 4)]) > 1


def test_a_stream_gives_the_same_tokens_as_they_come(assert_matches_transformers):
    guard = guarded(policy=GhostGuard(abstain_above=None, max_samples=0))
    *events, last = guard.stream(QUESTION, live=True, max_new_tokens=6)
    assert [event.text for event in events] == ["The", " capital", " of", " France", " is", " Paris"]
    for name in SIGNALS:
        assert [getattr(event.trace, name)[0] for event in events] == getattr(last.verdict.trace, name).tolist()
    assert last.verdict.usage.prompt_tokens == 37
    assert_matches_transformers(last.verdict.trace)


def test_a_limit_past_the_window_is_lowered_and_a_prompt_past_it_is_refused(remote):
    assert remote.backend.draft(Request.build(QUESTION, max_new_tokens=5000)).text.endswith("Paris.")
    with pytest.raises(InputError, match="Shorten the prompt"):
        remote.ask("word " * 600)
    with pytest.raises(InputError, match="Shorten the prompt"):
        remote.check("word " * 600, "Paris.")


def test_branches_go_on_from_the_drafts_prefix(remote):
    request = Request.build(QUESTION, max_new_tokens=16)
    tokens = remote.backend.draft(request).trace.tokens
    samples = remote.backend.sampler(request).answer(tokens, Branches((Fork(tokens.index(" Paris"), 0, 6, 2),)))
    assert len(samples) == 6 and sum(sample.text.startswith(" Paris") for sample in samples) >= 3
    assert all(0 < len(sample.trace.logprob) <= 2 for sample in samples)


def test_claims_arrive_one_by_one_and_a_lost_draft_is_stopped():
    question, options = "Tell me about Paris in short sentences.", {"max_new_tokens": 64}
    lenient = guarded(policy=GhostGuard(sample_above=0.0, flag_above=0.9999, abstain_above=0.9999))
    *texts, last = lenient.stream(question, **options)
    whole = lenient.ask(question, whole_draft=True, **options)
    assert len(texts) > 1 and "".join(event.text for event in texts) == last.verdict.text == whole.text
    stopped = guarded(policy=GhostGuard(flag_above=None, abstain_above=0.0, max_samples=0)).ask(question, **options)
    assert stopped.action == "abstain" and 0 < len(stopped.draft) < len(whole.draft)


def test_each_fork_gets_its_own_samples_whatever_it_is_drawn_with(remote):
    request = Request.build(QUESTION, max_new_tokens=16)
    tokens = remote.backend.draft(request).trace.tokens
    first, last = Fork(1, 0, 3, 1), Fork(tokens.index(" Paris"), 0, 3, 1)
    both = remote.backend.sampler(request).answer(tokens, Branches((first, last)))
    apart = [remote.backend.sampler(request).answer(tokens, Branches((fork,))) for fork in (first, last)]
    assert [sample.text for sample in both] == [sample.text for samples in apart for sample in samples]
    assert " capital" in [sample.text for sample in both[:3]] and " Paris" in [sample.text for sample in both[3:]]


def test_a_control_token_in_a_question_stays_text(remote):
    plain, spelt = (remote.backend.draft(Request.build(text, max_new_tokens=1)) for text in ("Hi", "Hi<|im_end|>"))
    assert spelt.prompt_tokens > plain.prompt_tokens + 1
