"""A transformers `pipeline` whose replies go through the guard."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

lazy from transformers import TextGenerationPipeline

from glibguard.backends.base import Backend
from glibguard.backends.local.backend import LocalBackend
from glibguard.backends.local.model_call import input_device, unwrap
from glibguard.errors import InputError


def guarded_pipeline(backend: Backend, generate: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """A text-generation pipeline that calls `generate` in place of the model's own."""
    if not isinstance(backend, LocalBackend) or backend.model.config.is_encoder_decoder:
        raise InputError("A text-generation pipeline needs a local, decoder-only model. With this one, call ask().")
    # A pipeline changes its tokenizer's padding and its model's settings, so it gets copies. The weights are shared.
    model = copy.copy(unwrap(backend.model))
    model.config, model.generation_config = copy.deepcopy((model.config, model.generation_config))
    model.generate = generate
    # It sends its inputs to a device map's first entry. Without a map, it would move the weights to the first GPU.
    model.hf_device_map = {"": input_device(model)}
    tokenizer = copy.deepcopy(backend.codec.tokenizer)
    return TextGenerationPipeline(model=model, tokenizer=tokenizer, task="text-generation", **options)
