"""Times the logits processor and ten samples on a Llama-8B-shaped model of random weights, with scripted lengths.

python benchmarks/gpu.py                        # CUDA, bfloat16
python benchmarks/gpu.py --device cpu --tiny    # checks the script itself
"""

import argparse
from dataclasses import replace

import torch
from timing import compare
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from glibguard import EnergyLogitsProcessor
from glibguard.backends.local.backend import LocalBackend
from glibguard.turn.request import Request
from glibguard.turn.sampling import SampleRequest

LLAMA_8B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "num_attention_heads": 32}
TINY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 8}


def measure(backend, prompt_tokens, tokens, rounds):
    model, lengths = backend.model, {"min_new_tokens": tokens, "max_new_tokens": tokens}
    overhead = len(backend.codec.prompt([{"role": "user", "content": ""}], Request.build("x").decoding))
    request = Request.build(" the" * (prompt_tokens - overhead), max_new_tokens=tokens)
    ids = torch.tensor([backend.codec.prompt(request.messages, request.decoding)], device=model.device)

    def generate(record, **options):
        processor = EnergyLogitsProcessor(model)
        sequences = model.generate(ids, **lengths, logits_processor=[processor] * record, **options)
        return processor.traces(sequences) if record else sequences.tolist()

    def ten_samples(_):
        wave = SampleRequest(0, 10, tokens)
        waves = iter([wave, None])
        backend.open([replace(request, prefetch=lambda _: wave)]).run(lambda *_: next(waves))

    # On CUDA, transformers compiles the model when it is given a static cache.
    for cache in ("dynamic", "static"):
        methods = {
            "plain": lambda _, cache=cache: generate(False, cache_implementation=cache),
            "with the processor": lambda _, cache=cache: generate(True, cache_implementation=cache),
            "draft and ten samples": ten_samples,
        }
        for warm_up in methods.values():
            warm_up(None)
        compare(f"{ids.shape[1]}-token prompt, {tokens} new, {cache} cache", methods, range(rounds), base=["plain"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    shape = TINY if given.tiny else LLAMA_8B
    config = LlamaConfig(**shape, num_key_value_heads=8, vocab_size=128256, max_position_embeddings=8192)
    with torch.device(given.device):
        random_model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    local = LocalBackend(random_model, AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"))
    for length in (64, 4000):
        measure(local, length, given.tokens, given.rounds)
