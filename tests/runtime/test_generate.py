"""`guard.generate` in place of `model.generate`."""

import copy
import json
from unittest.mock import patch

import pytest
import torch
from models import assert_matches, forced_logits, tiny
from scripted import FixedTriage
from transformers import DynamicCache

from glibguard import BackendError, GhostGuard, GuardedGenerator, InputError, JudgeError
from glibguard.backends.driver import ProgramRunner
from glibguard.backends.local.generate_call import GenerateCall
from glibguard.judges import LexicalJudge

FLAG = GhostGuard.exhaustive(2, abstain_above=None)
WITHHOLD = GhostGuard(abstain_above=0.0)
QUESTIONS = ["Who wrote Middlemarch?", "What is the capital city of the French Republic?"]

pytestmark = pytest.mark.usefixtures("every_piece_is_a_claim")


def guarded(model, tokenizer, policy=FLAG, **settings):
    return GuardedGenerator(
        model, tokenizer, policy=policy, **{"judge": LexicalJudge(), "triage": FixedTriage(), **settings}
    )


def encode(tokenizer, questions=QUESTIONS):
    chats = [[{"role": "user", "content": question}] for question in questions]
    return tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")


class Collector:
    def __init__(self):
        self.puts, self.ended = [], 0

    def put(self, value):
        self.puts.append(value.flatten().tolist())

    def end(self):
        self.ended += 1


@pytest.fixture
def drawn(monkeypatch):
    """Each row's first round of samples, which are whole replies."""
    seen, on_written = {}, ProgramRunner.__call__

    def keep(self, i, new):
        if isinstance(new, list):
            seen.setdefault(i, new)
        return on_written(self, i, new)

    monkeypatch.setattr(ProgramRunner, "__call__", keep)
    return seen


@pytest.mark.parametrize("family", ["llama", "sliding", "lfm2", "t5"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "num_return_sequences": 2, "repetition_penalty": 1.3},
        {"num_beams": 2},
        {"use_cache": False},
    ],
    ids=["greedy", "sampled", "beams", "no_cache"],
)
def test_served_rows_and_the_random_state_are_the_models_own(family, options, tokenizer, drawn):
    model, inputs, verdicts = tiny(family), encode(tokenizer), []
    torch.manual_seed(3)
    expected, state = model.generate(**inputs, max_new_tokens=4, **options), torch.get_rng_state()
    torch.manual_seed(3)
    result = guarded(model, tokenizer, on_verdict=verdicts.append).generate(**inputs, max_new_tokens=4, **options)
    assert torch.equal(result, expected)
    assert torch.equal(torch.get_rng_state(), state)
    assert len(verdicts) == len(drawn) == len(result)
    for row, verdict in enumerate(verdicts):
        origin = row * 2 // len(verdicts)
        prompt = inputs.input_ids[origin][inputs.attention_mask[origin].bool()].tolist()
        assert_matches(verdict.trace, forced_logits(model, prompt, verdict.trace.token_ids))
        for sample in drawn[row]:
            assert_matches(sample.trace, forced_logits(model, prompt, sample.trace.token_ids), last_spilled=False)


@pytest.mark.parametrize("mode", ["assisted", "static", "embeds", "given_cache"])
def test_other_ways_of_calling(mode, tokenizer, drawn):
    model, inputs = tiny(), encode(tokenizer, QUESTIONS[:1])
    prompt = inputs.input_ids[0].tolist()

    def options():
        if mode == "given_cache":
            cache = DynamicCache(config=model.config)
            model(inputs.input_ids[:, :9], None, None, cache)
            return {**inputs, "past_key_values": cache}
        return {
            "assisted": {**inputs, "prompt_lookup_num_tokens": 2},
            "static": {**inputs, "cache_implementation": "static"},
            "embeds": {"inputs_embeds": model.get_input_embeddings()(inputs.input_ids)},
        }[mode]

    with torch.no_grad():
        output = guarded(model, tokenizer).generate(**options(), max_new_tokens=4, return_dict_in_generate=True)
        assert torch.equal(output.sequences, model.generate(**options(), max_new_tokens=4))
    for written in [output.verdicts[0], *drawn[0]]:
        assert_matches(written.trace, forced_logits(model, prompt, written.trace.token_ids), last_spilled=False)


@pytest.mark.parametrize("family", ["llama", "sliding"])
def test_samples_do_not_read_the_prompt_again(family, tokenizer):
    model, inputs, read = tiny(family), encode(tokenizer, QUESTIONS[:1]), []
    model.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    guarded(model, tokenizer).generate(inputs.input_ids, max_new_tokens=3, return_dict_in_generate=True)
    assert inputs.input_ids.shape[1] == read[0] > sum(read[1:])


@pytest.mark.parametrize("family", ["llama", "sliding"])
@torch.no_grad()
def test_samples_see_the_part_of_a_prompt_that_only_a_given_cache_holds(family, tokenizer, drawn):
    model, inputs = tiny(family), encode(tokenizer, QUESTIONS[:1])
    cache, ids = DynamicCache(config=model.config), inputs.input_ids
    model(ids[:, :-2], None, None, cache)
    guarded(model, tokenizer).generate(
        ids[:, -2:], attention_mask=inputs.attention_mask, past_key_values=cache, max_new_tokens=3
    )
    assert len(drawn[0]) == 2
    for sample in drawn[0]:
        assert_matches(sample.trace, forced_logits(model, ids[0].tolist(), sample.trace.token_ids), last_spilled=False)


def test_constraints_apply_to_samples_row_by_row(tokenizer, drawn):
    allowed = [[1296, 827], [1876, 2531]]
    guard = guarded(tiny(), tokenizer)
    guard.generate(**encode(tokenizer), max_new_tokens=3, prefix_allowed_tokens_fn=lambda row, _: allowed[row])
    assert [
        {token for sample in drawn[row] for token in sample.trace.token_ids} <= set(allowed[row]) for row in (0, 1)
    ] == [True] * 2


def test_an_abstained_row_holds_the_message_and_nothing_of_its_draft(tokenizer):
    class SecondOnly:
        def needs_check(self, turn):
            return turn.question == QUESTIONS[1]

    model, inputs = tiny(), encode(tokenizer)
    asked = {"max_new_tokens": 3, "return_dict_in_generate": True, "output_scores": True, "output_logits": True}
    plain = model.generate(**inputs, **asked)
    output = guarded(model, tokenizer, WITHHOLD, triage=SecondOnly()).generate(
        **inputs, **asked, output_hidden_states=True
    )
    width = inputs.input_ids.shape[1]

    assert type(output) is type(plain)
    assert [verdict.action for verdict in output.verdicts] == ["answer", "abstain"]
    assert torch.equal(output.sequences[0, : width + 3], plain.sequences[0])
    assert set(output.sequences[0, width + 3 :].tolist()) == {tokenizer.pad_token_id}
    assert tokenizer.decode(output.sequences[1, width:]) == WITHHOLD.abstention_message + "<|im_end|>"
    assert set(output) == {"sequences", "scores", "logits"}
    for steps, original in ((output.scores, plain.scores), (output.logits, plain.logits)):
        torch.testing.assert_close(torch.stack(steps)[:3, 0], torch.stack(original)[:, 0], atol=1e-4, rtol=0)
        assert torch.stack(steps)[:, 1].isfinite().nonzero()[:, 1].tolist() == output.sequences[1, width:].tolist()
    assert output.verdicts[1].draft not in repr(output) + json.dumps(output.verdicts[1].to_dict())


def test_a_given_cache_forgets_a_withheld_draft(tokenizer):
    model = tiny()
    cache = DynamicCache(config=model.config)
    guarded(model, tokenizer, WITHHOLD).generate(**encode(tokenizer), max_new_tokens=3, past_key_values=cache)
    assert cache.get_seq_length() == 0


@pytest.mark.parametrize(("policy", "checks"), [(FLAG, True), (WITHHOLD, True), (WITHHOLD, False)])
def test_a_streamer_gets_what_is_returned_and_no_sooner_than_is_safe(policy, checks, tokenizer):
    streamer, at_verdict = Collector(), []
    guard = guarded(
        tiny(),
        tokenizer,
        policy,
        triage=FixedTriage(checks),
        on_verdict=lambda _: at_verdict.append(len(streamer.puts)),
    )
    result = guard.generate(**encode(tokenizer, QUESTIONS[:1]), max_new_tokens=4, streamer=streamer)
    assert [token for put in streamer.puts for token in put] == result[0].tolist()
    assert at_verdict == [1 if checks else 5]
    assert streamer.ended == 1


def test_a_failed_check_raises_ends_the_stream_and_shows_nothing(tokenizer):
    class Broken:
        def locate(self, turn, reply):
            raise KeyError(reply)

    streamer = Collector()
    with pytest.raises(JudgeError, match="locator failed with KeyError,"):
        guarded(tiny(), tokenizer, locator=Broken()).generate(**encode(tokenizer), max_new_tokens=3, streamer=streamer)
    assert (len(streamer.puts), streamer.ended) == (1, 1)


@pytest.mark.parametrize("sampled", [False, True])
def test_nan_logits_are_our_error(sampled, tokenizer):
    model = tiny()
    model.lm_head.weight.data[7] = torch.nan
    with pytest.raises(BackendError, match="NaN"):
        guarded(model, tokenizer).generate(**encode(tokenizer), max_new_tokens=2, do_sample=sampled)


def test_bad_prompts_are_refused(tokenizer):
    guard = guarded(tiny(max_position_embeddings=8), tokenizer)
    with pytest.raises(InputError, match="empty"):
        guard.generate(torch.empty(1, 0, dtype=torch.long))
    with pytest.raises(InputError, match="context window"):
        guard.generate(**encode(tokenizer))


@pytest.mark.slow
def test_generate_and_ask_agree_on_a_real_model(model, tokenizer):
    guard = GuardedGenerator(model, tokenizer, policy=GhostGuard.exhaustive(2))
    question = "What is the capital of France?"
    output = guard.generate(**encode(tokenizer, [question]), max_new_tokens=12, return_dict_in_generate=True)
    asked, (generated,) = guard.ask(question, max_new_tokens=12), output.verdicts
    assert (generated.draft, generated.action, generated.spans[0].text) == (asked.draft, asked.action, "Paris")
    assert generated.risk == pytest.approx(asked.risk, abs=1e-3)


@pytest.mark.parametrize("policy", [FLAG, WITHHOLD], ids=["served", "withheld"])
@pytest.mark.parametrize("options", [{"max_new_tokens": 9}, {"max_length": 60, "do_sample": False, "pad_token_id": 1}])
@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("opening", ["", "<think>"])
def test_a_plain_call_gives_what_any_other_does(policy, options, ends, opening, tokenizer):
    model, verdicts = tiny("llama"), []
    prompt = tokenizer.decode(encode(tokenizer, QUESTIONS[:1]).input_ids[0]) + opening
    inputs = tokenizer(prompt, return_tensors="pt")
    if ends:
        options = {**options, "eos_token_id": int(model.generate(**inputs, max_new_tokens=3)[0, -1])}
    guard, state = guarded(model, tokenizer, policy, on_verdict=verdicts.append), torch.get_rng_state()
    with patch.object(GenerateCall, "run", side_effect=AssertionError):
        plain = guard.generate(**inputs, **options, seed=1)
    other = guard.generate(**inputs, **options, seed=1, return_dict_in_generate=True)
    assert torch.equal(plain, other.sequences)
    assert torch.equal(plain, model.generate(**inputs, **options)) == (verdicts[0].action != "abstain")
    assert torch.equal(torch.get_rng_state(), state)
    assert len({(verdict.draft, verdict.cause, verdict.usage.samples) for verdict in verdicts}) == 1
    assert verdicts[0].risk == pytest.approx(verdicts[1].risk, abs=1e-3)


@pytest.mark.parametrize("setting", [{"repetition_penalty": 3.0}, {"do_sample": True}, {"num_beams": 2}])
def test_a_models_own_settings_hold_in_a_bare_call(setting, tokenizer):
    model, inputs = copy.deepcopy(tiny("llama")), encode(tokenizer, QUESTIONS[:1])
    model.generation_config.update(**setting)
    outputs = []
    for writer in (model, guarded(model, tokenizer)):
        torch.manual_seed(3)
        outputs.append(writer.generate(**inputs, max_new_tokens=8))
    assert torch.equal(*outputs)
