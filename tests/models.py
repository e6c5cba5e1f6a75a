"""Tiny random models of real families, and an independent teacher-forced pass to compare traces with."""

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
}
FAMILIES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3},
    "gemma": {**SIZES, "head_dim": 8},
    "mistral": {**SIZES, "sliding_window": None},
    "sliding": {**SIZES, "model_type": "mistral", "sliding_window": 4},
    "lfm2": {**SIZES, "layer_types": ["conv", "full_attention"]},
    "qwen3": {**SIZES, "head_dim": 8},
    "qwen3_5_text": {
        **SIZES,
        "head_dim": 16,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
    },
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3},
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 2},
}


def tiny(family="llama", vocab_size=49152, **changes):
    """The default vocabulary is SmolLM2's, whose tokenizer then fits."""
    settings = {
        "model_type": family,
        **FAMILIES.get(family, SIZES),
        "bos_token_id": 1,
        "eos_token_id": 2,
        "pad_token_id": 2,
    }
    config = AutoConfig.for_model(**{**settings, "vocab_size": vocab_size, **changes})
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return (AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM).from_config(config).eval()


@torch.no_grad()
def forced_logits(model, prompt, tokens):
    """The logits before each token and after the last, from one unpadded pass with no cache."""
    if model.config.is_encoder_decoder:
        decoded = torch.tensor([[model.config.decoder_start_token_id, *tokens]], device=model.device)
        return model(input_ids=decoded.new_tensor([prompt]), decoder_input_ids=decoded).logits[0].cpu()
    kept = len(tokens) + 1
    return model(torch.tensor([[*prompt, *tokens]], device=model.device), logits_to_keep=kept).logits[0, -kept:].cpu()


def assert_matches(trace, logits, *, last_spilled=True, atol=1e-3):
    """Every column of a trace equals its definition, worked in float64 from these logits."""
    z, n = logits.double(), len(trace)
    chosen, lse = z[range(n), list(trace.token_ids)], z.logsumexp(-1)
    expected = {
        "logit": chosen,
        "logprob": chosen - lse[:n],
        "entropy": torch.distributions.Categorical(logits=z[:n]).entropy(),
        "marginal": -lse[:n],
        "spilled": (lse[1 : n + 1] - chosen[: len(lse) - 1])[: n if last_spilled else n - 1],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(trace, name)[: len(values)], values.numpy(), atol=atol, err_msg=name)
    assert len(trace.spilled) == n


def write(backend, requests, *waves):
    """For each request, its draft and then the samples of each wave. A wave may be a dictionary, for some requests."""
    written = [[] for _ in requests]
    wanted = [iter([w.get(i) if isinstance(w, dict) else w for w in waves]) for i in range(len(requests))]

    def on_written(i, new):
        written[i].append(new)
        return next(wanted[i], None)

    backend.open(requests).run(on_written)
    return written


def draft_of(backend, request):
    return write(backend, [request])[0][0]
