"""Calling any transformers model, whatever wraps it and whatever it names its cache."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch


def unwrap(model: Any) -> Any:
    """The transformers model inside `torch.compile` and PEFT wrappers."""
    model = getattr(model, "_orig_mod", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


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


#: The cache's name depends on the release of transformers and on the model's family.
CACHE_NAMES = ("cache", "past_key_values", "cache_params")


def cache_in(values: Mapping[str, Any]) -> Any:
    """The cache among a model's inputs or outputs, or `None`."""
    return next((values[name] for name in CACHE_NAMES if values.get(name) is not None), None)


def forward(model: Any, cache: Any, **inputs: Any) -> Any:
    """One forward pass, leaving out the inputs that this model has no use for."""
    inputs[next((name for name in CACHE_NAMES if accepts(model, name)), "cache")] = cache
    return model(**{name: value for name, value in inputs.items() if value is not None and accepts(model, name)})
