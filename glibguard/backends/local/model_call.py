"""Calling any transformers model, whatever wraps it and whatever it names its cache."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch

from glibguard.errors import InputError
from glibguard.models.hardware import without_cudnn_attention


def unwrap(model: Any) -> Any:
    """The transformers model inside `torch.compile` and PEFT wrappers."""
    model = getattr(model, "_orig_mod", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def learns_prompt(model: Any) -> bool:
    """Whether a PEFT adapter puts tokens of its own before the prompt."""
    return bool(getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False))


def longrope_limit(model: Any) -> int | None:
    """The length past which a model with LongRoPE changes its frequencies, or `None` for any other model."""
    given = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    for rope in (given, *given.values()):
        if isinstance(rope, Mapping) and rope.get("rope_type") == "longrope":
            return int(rope["original_max_position_embeddings"])
    return None


def input_device(model: Any) -> torch.device:
    """Where the model's inputs go. `model.device` is "meta" if its first weights are offloaded."""
    device: torch.device = model.device
    if device.type != "meta":
        return device
    places = (getattr(getattr(module, "_hf_hook", None), "execution_device", None) for module in model.modules())
    return torch.device(next((place for place in places if place is not None), device))


@cache
def _parameters(model_class: Any) -> frozenset[str]:
    return frozenset(inspect.signature(model_class.forward).parameters)


def accepts(model: Any, name: str) -> bool:
    """Whether the model's forward pass has this argument."""
    model_class: Any = type(unwrap(model))
    return name in _parameters(model_class)


#: The cache's name depends on the model's family.
CACHE_NAMES = ("cache", "past_key_values", "cache_params")


def cache_in(values: Mapping[str, Any]) -> Any:
    """The cache among a model's inputs or outputs, or `None`."""
    return next((values[name] for name in CACHE_NAMES if values.get(name) is not None), None)


def forward(model: Any, cache: Any, **inputs: Any) -> Any:
    """One forward pass, leaving out the inputs that this model has no use for."""
    inputs[next((name for name in CACHE_NAMES if accepts(model, name)), "cache")] = cache
    device = input_device(model)
    used = {name: value for name, value in inputs.items() if value is not None and accepts(model, name)}
    with without_cudnn_attention(device.type):
        return model(**{name: v.to(device) if isinstance(v, torch.Tensor) else v for name, v in used.items()})


#: The config of the model whose `generate` the guard is in. Every wrapper and view of a model shares it.
_generating: ContextVar[Any] = ContextVar("generating", default=None)


class _CalledBack(BaseException):
    """The model's `generate` led back to a guard. No `except Exception` in a user's wrapper must stop this."""


def refuse_call_back(model: Any) -> None:
    """Unwind to `own_generate`, if that is what has called the guard."""
    if _generating.get() is model.config:
        raise _CalledBack


def own_generate(model: Any, *args: Any, **kwargs: Any) -> Any:
    """`model.generate`, or its class's if the user has put the guard's in its place, bare or wrapped."""
    inner, token = unwrap(model), _generating.set(model.config)
    outer = getattr(model, "_orig_mod", model)
    try:
        with suppress(_CalledBack):
            return model.generate(*args, **kwargs)
        with suppress(_CalledBack):
            return type(outer).generate(outer, *args, **kwargs)
        # An adapter's wrapper calls the model inside it. Only a learned prompt needs the wrapper.
        with suppress(_CalledBack):
            if not learns_prompt(model):
                return type(inner).generate(inner, *args, **kwargs)
        raise InputError("The model's generate only leads back to the guard's. Restore it, and use guard.pipeline().")
    finally:
        _generating.reset(token)
