"""Tiny random models that read images, with their real processors and templates, and images for them."""

import base64
import io
from functools import cache
from importlib.resources import files

import numpy as np
import torch
import transformers
from models import FAMILIES, SIZES
from PIL import Image
from scripted import SMOL

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "initializer_range": 0.3}
_SQUARE = {**_TOWER, "num_hidden_layers": 1, "image_size": 16, "patch_size": 4}
_QWEN_TOWER = {"depth": 1, "num_heads": 2, "patch_size": 4, "initializer_range": 0.3}
_QWEN_TOKENS = ("<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>")


def random_image(seed=0, size=(24, 16)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8))


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def data_url(image):
    return f"data:image/png;base64,{base64.b64encode(png(image)).decode()}"


def asking(*parts):
    """A user's message of these texts and images."""
    content = [{"type": "text", "text": p} if isinstance(p, str) else {"type": "image", "image": p} for p in parts]
    return [{"role": "user", "content": content}]


def _template(name):
    return (files("trl") / "chat_templates" / f"{name}.jinja").read_text()


def _tokenizer(*added, **named):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL, padding_side="left", extra_special_tokens=named)
    tokenizer.add_tokens(list(added), special_tokens=True)
    return tokenizer


def _qwen(text, tower, template):
    tokenizer = _tokenizer(*_QWEN_TOKENS)
    names = ("image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id")
    ids = dict(zip(names, tokenizer.convert_tokens_to_ids(_QWEN_TOKENS), strict=True))
    images = transformers.Qwen2VLImageProcessorPil(patch_size=4, size={"shortest_edge": 64, "longest_edge": 4096})

    class Qwen2VLProcessor(transformers.Qwen2VLProcessor):
        @classmethod
        def get_attributes(cls):
            return ["image_processor", "tokenizer"]

    settings = {"text_config": text, "vision_config": {**_QWEN_TOWER, **tower}, **ids}
    return settings, Qwen2VLProcessor(images, tokenizer, chat_template=_template(template))


def _qwen2_vl():
    rope = {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 10.0}
    return _qwen({**SIZES, "rope_parameters": rope}, {"embed_dim": 16, "hidden_size": 32}, "qwen2_5_vl")


def _qwen3_5():
    rope = {"rope_type": "default", "mrope_section": [2, 1, 1], "rope_theta": 10.0, "partial_rotary_factor": 0.5}
    tower = {"hidden_size": 16, "intermediate_size": 16, "out_hidden_size": 32, "num_position_embeddings": 16}
    return _qwen({**FAMILIES["qwen3_5_text"], "rope_parameters": rope}, tower, "qwen3_5_nothink")


def _idefics3():
    tiles = [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
    tokenizer = _tokenizer("<global-img>", *tiles)
    images = transformers.Idefics3ImageProcessorPil(size={"longest_edge": 32}, max_image_size={"longest_edge": 16})
    processor = transformers.Idefics3Processor(images, tokenizer, 4, _template("idefics3"))
    text = {**SIZES, "model_type": "llama"}
    return {"text_config": text, "vision_config": _SQUARE, "image_token_id": processor.image_token_id}, processor


def _gemma3():
    marks = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"}
    tokenizer = _tokenizer("<start_of_turn>", "<end_of_turn>", **marks)
    images = transformers.Gemma3ImageProcessorPil(size={"height": 16, "width": 16})
    text = {**SIZES, "head_dim": 8, "sliding_window": 12, "layer_types": ["sliding_attention", "full_attention"]}
    settings = {"text_config": text, "vision_config": _SQUARE, "mm_tokens_per_image": 4}
    processor = transformers.Gemma3Processor(images, tokenizer, _template("gemma3"), image_seq_length=4)
    return {**settings, "image_token_index": tokenizer.image_token_id}, processor


VISION_FAMILIES = {"idefics3": _idefics3, "qwen2_vl": _qwen2_vl, "qwen3_5": _qwen3_5, "gemma3": _gemma3}


@cache
def tiny_vision(family):
    """A model and its processor."""
    settings, processor = VISION_FAMILIES[family]()
    ids = {"vocab_size": len(processor.tokenizer), "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2}
    config = transformers.AutoConfig.for_model(family, **{**settings, "text_config": settings["text_config"] | ids})
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.AutoModelForImageTextToText.from_config(config).eval()
        for name, weight in model.named_parameters():
            # Gemma's starts at zero, which would hide every image.
            if "mm_input_projection" in name:
                torch.nn.init.normal_(weight)
    return model, processor


def tower_of(model):
    return next(getattr(model.model, n) for n in ("vision_model", "visual", "vision_tower") if hasattr(model.model, n))


def encoded(processor, chats):
    """The processor's own inputs for these conversations."""
    texts = processor.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    images = [[p["image"] for message in chat for p in message["content"] if "image" in p] for chat in chats]
    images = images if any(images) else None
    return processor(text=texts, images=images, padding=True, add_special_tokens=False, return_tensors="pt")


@torch.no_grad()
def forced_logits(model, processor, chat, tokens):
    """The logits before each token and after the last, from one pass in which the model finds its own positions."""
    inputs, more = dict(encoded(processor, [chat])), torch.tensor([list(tokens)])
    del inputs["attention_mask"]
    inputs["input_ids"] = torch.cat([inputs["input_ids"], more], dim=1)
    for name in {"token_type_ids", "mm_token_type_ids"} & inputs.keys():
        inputs[name] = torch.cat([inputs[name], torch.zeros_like(more)], dim=1)
    return model(**inputs, logits_to_keep=len(tokens) + 1).logits[0]
