"""Convert a SmolLM2 checkpoint to a GGUF file, for the llama.cpp test server.

    python scripts/make_gguf.py HuggingFaceTB/SmolLM2-135M-Instruct bfloat16 model.gguf

conda-forge's llama.cpp comes without its converter. This one knows only the Llama layout with SmolLM's tokenizer.
"""

import json
import sys
from pathlib import Path

import gguf
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file


def describe_model(writer: gguf.GGUFWriter, config: dict) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def describe_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict, template: str) -> None:
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(template)


def add_weights(writer: gguf.GGUFWriter, name: str, tensor: torch.Tensor, dtype: str) -> None:
    # llama.cpp takes its norms in float32 only, and NumPy has no bfloat16.
    tensor = tensor.to(getattr(torch, dtype) if tensor.ndim > 1 else torch.float32)
    if tensor.dtype is torch.bfloat16:
        writer.add_tensor(name, tensor.view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16)
    else:
        writer.add_tensor(name, tensor.numpy())


def convert(name: str, dtype: str, target: Path) -> None:
    config, tokenizer, settings = (
        json.loads(Path(hf_hub_download(name, file)).read_bytes())
        for file in ("config.json", "tokenizer.json", "tokenizer_config.json")
    )
    partial = target.with_suffix(".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    describe_model(writer, config)
    describe_tokenizer(writer, tokenizer, settings["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for key, tensor in load_file(hf_hub_download(name, "model.safetensors")).items():
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            # Rotary embeddings pair each head's two halves in transformers, and neighbouring rows in llama.cpp.
            tensor = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        add_weights(writer, names.get_name(key, try_suffixes=(".weight",)), tensor, dtype)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.replace(target)


if __name__ == "__main__":
    convert(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
