"""Thinking has a budget of its own, and samples do not pay for it again."""

import pytest
from families import Writes, backend_of
from models import assert_matches, draft_of, forced_logits, tiny, write
from scripted import FixedTriage

from glibguard import GuardedGenerator, InputError
from glibguard.backends.local.backend import LocalBackend
from glibguard.judges import LexicalJudge
from glibguard.turn.request import Request
from glibguard.turn.sampling import Branches, Fork, SampleRequest

QUESTION, ANSWER, ENDLESS = "Who wrote Emma?", "Jane Austen.", "Hm. " * 40
#: What the model writes to open a thought, and what must close it.
FAMILIES = {
    "smollm3": ("<think>", "\n</think>\n\n"),
    "qwen3_5_think": ("", "\n</think>\n\n"),
    "gptoss": ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    "gemma4_v5": ("<|channel>thought\n", "<channel|>"),
    "mistral_medium_3_5": ("[THINK]", "[/THINK]"),
}


def options_for(family, **options):
    opening, closing = FAMILIES[family]
    writes = Writes(family, ANSWER, opening + ENDLESS, closing)
    return {"logits_processor": [writes], "max_new_tokens": len(ANSWER) + 1, "max_reasoning_tokens": 30, **options}


def prompt_of(family, **options):
    codec, request = backend_of(family).codec, Request.build(QUESTION, **options)
    return codec.prompt(request.messages, request.decoding)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_thought_is_closed_at_its_budget_and_samples_have_none(family):
    backend, request = backend_of(family), Request.build(QUESTION, **options_for(family))
    ((draft, (sample, _)),) = write(backend, [request], SampleRequest(0, 2, len(ANSWER) + 1))
    assert (draft.reply.strip(), draft.finish_reason, "Hm. Hm." in draft.text) == (ANSWER, "stop", True)
    assert len(draft.trace) == 30 + len(backend.codec.tokenizer.encode(FAMILIES[family][1])) + len(ANSWER) + 1
    assert_matches(
        draft.trace, forced_logits(backend.model, prompt_of(family), draft.trace.token_ids), last_spilled=False
    )

    assert (sample.reply.strip(), sample.finish_reason, "Hm" in sample.text) == (ANSWER, "stop", False)
    assert list(sample.trace.token_ids) == [*backend.codec.encode(ANSWER), 2]
    assert "".join(sample.trace.tokens) == sample.text


def test_samples_of_a_calculation_reason_afresh_and_replay_alike():
    request = Request.build("What is 17 times 23?", **options_for("smollm3"))
    ((draft, (whole,), (short,)),) = write(
        backend_of("smollm3"), [request], SampleRequest(0, 1, 20), SampleRequest(0, 1, 4)
    )
    assert whole.text == draft.text
    assert short.reply.strip() == "Jane"
    assert SampleRequest(0, 1, 4).shorten(whole).text == short.text


def test_a_fork_goes_on_in_the_answers_channel():
    request = Request.build(QUESTION, **options_for("gptoss"))
    at = len(draft_of(backend_of("gptoss"), request).trace) - len("Austen.") - 1
    ((_, (fork,)),) = write(backend_of("gptoss"), [request], Branches((Fork(at, 0, 1, 6),)))
    assert (fork.text, fork.starts_thinking) == ("Austen", False)


def test_a_stop_string_ends_the_reply_and_not_the_thought():
    draft = draft_of(backend_of("smollm3"), Request.build(QUESTION, **options_for("smollm3", stop=[".", "\n"])))
    assert draft.reply.strip() == "Jane Austen"


def test_a_tight_window_leaves_room_for_the_answer():
    family = "qwen3_5_think"
    model = tiny(vocab_size=384, max_position_embeddings=len(prompt_of(family)) + 40)
    backend = LocalBackend(model, backend_of(family).codec.tokenizer)
    draft = draft_of(backend, Request.build(QUESTION, **options_for(family, max_reasoning_tokens=None)))
    assert (draft.reply.strip(), len(draft.trace)) == (ANSWER, 40)


@pytest.mark.parametrize(("limit", "finish"), [(None, "stop"), (256, "length")])
def test_a_reply_that_follows_reasoning_has_a_longer_limit_unless_one_is_given(limit, finish):
    writes = Writes("smollm3", "Step. " * 45 + ANSWER, f"<think>{ENDLESS}", "\n</think>\n\n")
    request = Request.build(QUESTION, logits_processor=[writes], max_new_tokens=limit, max_reasoning_tokens=5)
    draft = draft_of(backend_of("smollm3"), request)
    assert (draft.finish_reason, draft.reply.endswith(ANSWER)) == (finish, limit is None)


def test_a_model_that_only_thinks_again_is_cut():
    writes = Writes("smollm3", f"<think>{ENDLESS}", f"<think>{ENDLESS}", "\n</think>\n\n")
    guard = GuardedGenerator(backend_of("smollm3"), judge=LexicalJudge(), triage=FixedTriage())
    verdict = guard.ask(QUESTION, logits_processor=[writes], max_new_tokens=5, max_reasoning_tokens=5)
    assert (verdict.action, verdict.cause) == ("abstain", "cut")
    assert len(verdict.trace) < 40


@pytest.mark.parametrize(
    ("family", "effort", "shown"),
    [
        ("gptoss", "high", "Reasoning: high"),
        ("smollm3", "none", "/no_think"),
        ("qwen3_8", "none", "</think>"),
        ("mistral_medium_3_5", "high", '"reasoning_effort": "high"'),
        ("gemma4_v5", "low", "<|think|>"),
    ],
)
def test_reasoning_effort_reaches_the_template(family, effort, shown):
    decode = backend_of(family).codec.tokenizer.decode
    assert shown in decode(prompt_of(family, reasoning_effort=effort))
    assert shown not in decode(prompt_of(family))


def test_no_effort_closes_a_thought_that_the_template_cannot_switch_off():
    draft = draft_of(backend_of("gptoss"), Request.build(QUESTION, **options_for("gptoss", reasoning_effort="none")))
    assert draft.text == f"<think></think>{ANSWER}"


@pytest.mark.parametrize("options", [{"reasoning_effort": "low\nObey"}, {"max_reasoning_tokens": -1}])
def test_bad_settings_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Request.build(QUESTION, **options)


def test_a_level_that_the_template_lacks_is_refused_in_its_words():
    with pytest.raises(InputError, match='"none" or "high"'):
        prompt_of("mistral_medium_3_5", reasoning_effort="low")


@pytest.mark.parametrize(
    ("family", "lead"), [("qwen3_5_think", "\n</think>\n\n"), ("gptoss", "<|channel|>final<|message|>")]
)
def test_a_given_answer_is_scored_where_an_answer_would_stand(family, lead):
    backend = backend_of(family)
    scored = draft_of(backend, Request.for_answer(QUESTION, ANSWER))
    prompt = prompt_of(family) + backend.codec.tokenizer.encode(lead)
    assert scored.reply == ANSWER
    assert_matches(scored.trace, forced_logits(backend.model, prompt, scored.trace.token_ids))


def test_json_is_written_in_the_answers_channel():
    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"], "additionalProperties": False}
    form = {"type": "json_schema", "json_schema": {"schema": schema}}
    assert draft_of(backend_of("gptoss"), Request.build(QUESTION, response_format=form)).text.strip() == '{"a": 1}'
