import numpy as np
import pytest
import torch
from models import assert_matches, forced_logits, tiny

from glibguard import BackendError, EnergyLogitsProcessor, InputError

PROMPTS = [[5, 6, 7, 8, 9], [7, 3], [9, 4, 4]]
BATCH = {
    "input_ids": torch.tensor([[2] * (5 - len(p)) + p for p in PROMPTS]),
    "attention_mask": torch.tensor([[0] * (5 - len(p)) + [1] * len(p) for p in PROMPTS]),
}
ONE = {"input_ids": torch.tensor(PROMPTS[:1])}
MODES = {
    "greedy": {},
    "sampled": {"do_sample": True, "temperature": 0.7, "top_k": 8},
    "several": {"do_sample": True, "num_return_sequences": 3},
    "penalised": {"repetition_penalty": 1.7, "min_new_tokens": 4, "no_repeat_ngram_size": 2},
    "two_eos": {"do_sample": True, "eos_token_id": [2, 3, 4], "temperature": 3.0},
    "no_cache": {"use_cache": False},
    "static_cache": {"cache_implementation": "static"},
    "beams": {"num_beams": 3, "num_return_sequences": 2},
}


def generate(model, processor, inputs=BATCH, **options):
    torch.manual_seed(1)
    return model.generate(**inputs, max_new_tokens=8, logits_processor=[processor] if processor else None, **options)


@pytest.mark.parametrize("family", ["llama", "sliding", "t5"])
@pytest.mark.parametrize("mode", MODES)
def test_energies_equal_a_teacher_forced_pass(family, mode):
    model, options = tiny(family, vocab_size=12), MODES[mode]
    processor = EnergyLogitsProcessor(model)
    sequences = generate(model, processor, **options)
    assert torch.equal(sequences, generate(model, None, **options))
    traces = processor.traces(sequences)
    assert len(traces) == len(sequences)
    for row, trace in enumerate(traces):
        tokens = sequences[row, 1 if family == "t5" else 5 :].tolist()
        ends = [i + 1 for i, token in enumerate(tokens) if token in options.get("eos_token_id", [2])]
        assert list(trace.token_ids) == tokens[: min(ends, default=None)]
        assert_matches(trace, forced_logits(model, PROMPTS[row * 3 // len(traces)], trace.token_ids))
    if mode == "two_eos":
        assert len({len(trace) for trace in traces}) > 1


@pytest.mark.parametrize("assisted", [{"prompt_lookup_num_tokens": 3}, {"assistant_model": tiny("qwen2", 12)}])
def test_assisted_decoding_gets_a_second_pass(assisted):
    model = tiny(vocab_size=12)
    processor = EnergyLogitsProcessor(model)
    (trace,) = processor.traces(generate(model, processor, ONE, min_new_tokens=8, **assisted))
    assert len(trace) == 8
    assert_matches(trace, forced_logits(model, PROMPTS[0], trace.token_ids))


def test_bare_processor_sees_raw_logits_and_admits_the_missing_step():
    model, processor = tiny(vocab_size=12), EnergyLogitsProcessor()
    model.generation_config.update(repetition_penalty=2.0, min_new_tokens=8)
    sequences = generate(model, processor, ONE)
    with pytest.warns(UserWarning, match=r"EnergyLogitsProcessor\(model\)"):
        (trace,) = processor.traces(sequences)
    assert_matches(trace, forced_logits(model, PROMPTS[0], trace.token_ids), last_spilled=False)
    assert np.isnan(trace.spilled[-1])
    with pytest.raises(InputError, match="No step followed"):
        trace.pool("spilled", "max")


@pytest.mark.parametrize("options", [{"num_beams": 2}, {"prompt_lookup_num_tokens": 2}])
def test_bare_processor_refuses_what_it_cannot_see(options):
    processor = EnergyLogitsProcessor()
    sequences = generate(tiny(vocab_size=12), processor, ONE, **options)
    with pytest.raises(InputError, match="second pass"):
        processor.traces(sequences)


def test_half_precision_is_reduced_in_float32():
    model = tiny(vocab_size=300).to(torch.bfloat16)
    processor = EnergyLogitsProcessor(model)
    output = generate(model, processor, ONE, min_new_tokens=8, return_dict_in_generate=True, output_logits=True)
    cached = output.cache.get_seq_length() if hasattr(output, "cache") else output.past_key_values.get_seq_length()
    (trace,) = processor.traces(output)
    assert_matches(trace, torch.cat(output.logits), last_spilled=False)
    assert trace.complete
    assert cached == 12 == next(value for value in output.values() if hasattr(value, "layers")).get_seq_length()


def test_a_processor_can_be_used_again_and_knows_its_own_sequences():
    model = tiny(vocab_size=12)
    processor = EnergyLogitsProcessor(model)
    with pytest.raises(InputError, match="no generate call"):
        processor.traces(BATCH["input_ids"])
    first = generate(model, processor, min_new_tokens=8)
    second = generate(model, processor, min_new_tokens=8, do_sample=True, temperature=5.0)
    with pytest.raises(InputError, match="not the sequences"):
        processor.traces(first)
    trace = processor.traces(second)[1]
    assert_matches(trace, forced_logits(model, PROMPTS[1], trace.token_ids))


def test_it_keeps_one_step_of_logits_and_never_reads_from_the_device(monkeypatch):
    class Watched(EnergyLogitsProcessor):
        def __call__(self, input_ids, scores):
            with monkeypatch.context() as patch:
                for name in ("item", "tolist", "cpu", "numpy", "__bool__", "__float__", "__int__"):
                    patch.setattr(torch.Tensor, name, lambda *_: pytest.fail("a device sync"))
                return super().__call__(input_ids, scores)

    processor = Watched()
    generate(tiny(vocab_size=5000), processor, min_new_tokens=8)
    log = processor._log
    kept = [*log.steps, *log._chosen, log._pending]
    assert sum(t.untyped_storage().nbytes() for t in kept) < 4 * 3 * (5000 + 8 * 5)
    assert not log._model_kwargs


def test_nan_logits_are_an_error():
    model = tiny(vocab_size=12)
    model.lm_head.weight.data[5] = torch.nan
    processor = EnergyLogitsProcessor(model)
    with pytest.raises(BackendError, match="NaN"):
        processor.traces(generate(model, processor))


def test_on_a_real_model_with_a_stop_string(model, tokenizer):
    inputs = tokenizer(["Count: one, two,", "The capital of France is"], return_tensors="pt", padding=True)
    processor = EnergyLogitsProcessor(model)
    traces = processor.traces(generate(model, processor, inputs, stop_strings=["Paris"], tokenizer=tokenizer))
    assert tokenizer.decode(traces[1].token_ids) == " Paris"
    for trace, ids, mask in zip(traces, inputs.input_ids, inputs.attention_mask, strict=True):
        assert_matches(trace, forced_logits(model, ids[mask.bool()].tolist(), trace.token_ids))
