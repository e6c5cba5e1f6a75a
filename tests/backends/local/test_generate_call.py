"""`guard.generate` records the logits of its own call, and needs nothing that is private to transformers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models import assert_matches, forced_logits, tiny
from transformers import CompileConfig, EosTokenCriteria, GenerationConfig

from glibguard import BackendError, EnergyLogitsProcessor
from glibguard.backends.local import generate_loop
from glibguard.backends.local.generate_call import GenerateCall

PROMPTS = [[5, 6, 7, 8, 9], [17, 130]]
BATCH = {
    "input_ids": torch.tensor([PROMPTS[0], [2, 2, 2, *PROMPTS[1]]]),
    "attention_mask": torch.tensor([[1] * 5, [0, 0, 0, 1, 1]]),
    "max_new_tokens": 5,
}


def recorded(model, **options):
    """The sequences and their traces, which are first compared with teacher-forced passes."""
    call = GenerateCall(model, {**BATCH, **options}, len(PROMPTS), may_sample=True)
    sequences = call.run()
    traces = call.log.traces(sequences, after_eos=True)
    for prompt, trace in zip(PROMPTS, traces, strict=True):
        assert_matches(trace, forced_logits(model, prompt, trace.token_ids))
    return sequences, traces


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 1.7},
        {"guidance_scale": 2.0},
        {"guidance_scale": 2.0, "use_cache": False},
        {"prefill_chunk_size": 2},
        {"generation_config": GenerationConfig(num_beams=2)},
    ],
    ids=["penalty", "guidance", "guidance_without_cache", "chunks", "beams"],
)
def test_the_logits_are_those_of_the_calls_own_passes(options):
    model = tiny(vocab_size=300)
    assert torch.equal(recorded(model, **options)[0], model.generate(**BATCH, **options))


def test_each_trace_ends_where_its_row_did(tokenizer):
    model, calls = tiny(), []
    written = model.generate(**BATCH)[:, 5:].tolist()

    def second_row_at_three(ids, _):
        calls.append(ids.shape[1])
        return torch.tensor([False, ids.shape[1] == 8])

    for options, lengths in [
        ({"eos_token_id": [2, written[0][0]]}, [1, 5]),
        ({"stopping_criteria": [EosTokenCriteria(written[1][1])]}, [5, 2]),
        ({"stop_strings": tokenizer.decode(written[0][2:4]), "tokenizer": tokenizer}, [4, 5]),
        ({"stopping_criteria": [second_row_at_three]}, [5, 3]),
    ]:
        _, traces = recorded(model, **options)
        assert [list(trace.token_ids) for trace in traces] == [ids[:n] for ids, n in zip(written, lengths, strict=True)]
    assert calls == [6, 7, 8, 9, 10]


def test_threads_that_share_a_model_each_get_their_own_logits():
    model, together = tiny(vocab_size=300), threading.Barrier(2, timeout=60)

    def in_step(_, scores):
        together.wait()
        return scores

    def call(banned):
        return recorded(model, logits_processor=[in_step], suppress_tokens=banned, use_cache=False)[0]

    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(call, [list(range(150)), [2, *range(150, 300)]])
    assert first[:, 5:].min() >= 150 > second[:, 5:].max()


@pytest.mark.slow
def test_a_compiled_model_is_recorded_and_is_not_compiled_again_for_each_call():
    model, graphs = tiny(vocab_size=300, num_hidden_layers=1), []
    config = CompileConfig(backend=lambda graph, _: graphs.append(graph) or graph, mode=None)
    config._compile_all_devices = True
    options = {"cache_implementation": "static", "compile_config": config}
    expected = model.generate(**BATCH, **options)
    assert torch.equal(recorded(model, **options)[0], expected)
    compiled = len(graphs)
    recorded(model, **options)
    assert len(graphs) == compiled > 0


def test_an_assistants_passes_are_not_taken_for_the_models():
    model, assistant = tiny(vocab_size=300), tiny("qwen2", vocab_size=300)
    options = {"inputs": torch.tensor(PROMPTS[:1]), "assistant_model": assistant, "max_new_tokens": 5}
    call = GenerateCall(model, options, 1, may_sample=True)
    sequences = call.run()
    (trace,) = call.log.traces(sequences, after_eos=True)
    assert len(trace) == 5
    assert_matches(trace, forced_logits(model, PROMPTS[0], trace.token_ids))


def test_with_an_adapter():
    from peft import LoraConfig, get_peft_model

    model = get_peft_model(tiny(vocab_size=300), LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)).eval()
    assert torch.equal(recorded(model)[0], model.generate(**BATCH))


def test_a_processor_whose_loop_has_changed_falls_back_or_says_so(monkeypatch):
    model = tiny(vocab_size=300)
    monkeypatch.setattr(generate_loop, "_STEP_VARIABLES", {"renamed"})
    with pytest.raises(BackendError, match="cannot read the decoding loop"):
        EnergyLogitsProcessor()
    processor = EnergyLogitsProcessor(model)
    traces = processor.traces(model.generate(**BATCH, logits_processor=[processor]))
    for prompt, trace in zip(PROMPTS, traces, strict=True):
        assert_matches(trace, forced_logits(model, prompt, trace.token_ids))

    monkeypatch.setattr(generate_loop, "_LOOP", "_renamed")
    with pytest.raises(BackendError, match="cannot read the decoding loop"):
        EnergyLogitsProcessor(model)


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_a_call_whose_loop_cannot_be_found_is_scored_by_a_second_pass(family, monkeypatch):
    monkeypatch.setattr(generate_loop, "_LOOP_VARIABLES", {"renamed"})
    model = tiny(family, vocab_size=300)
    assert torch.equal(recorded(model)[0], model.generate(**BATCH))
