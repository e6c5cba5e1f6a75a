"""A private way to call a user's model that shares its weights and changes nothing in it."""

import inspect
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

_BLOCK = 16
_FEW_ROWS = 24
_MANY_ROWS = 128


class BlockedLinear(nn.Linear):
    """`nn.Linear` for a few rows on a CPU.

    BLAS repacks the whole weight matrix for every product of two or more rows, which triples the cost of a decoding
    step. Multiplying by thin blocks of it reads each weight once, and needs no second copy of the weights.
    """

    def forward(self, input: Tensor) -> Tensor:
        outputs, inputs = self.weight.shape
        rows = input.numel() // inputs
        if rows > _MANY_ROWS:
            return super().forward(input)
        if rows > _FEW_ROWS:
            product = self.weight @ input.reshape(rows, inputs).T
        else:
            blocks = self.weight.view(-1, _BLOCK, inputs).transpose(1, 2)
            product = torch.bmm(input.reshape(1, rows, inputs).expand(len(blocks), -1, -1), blocks)
        result = product.transpose(0, 1).contiguous().view(*input.shape[:-1], outputs)
        return result if self.bias is None else result + self.bias


def _can_block(module: nn.Module) -> bool:
    if type(module) is not nn.Linear or type(module.weight) is not nn.Parameter:
        return False
    weight = module.weight
    return weight.is_cpu and weight.dtype == torch.float32 and weight.is_contiguous() and len(weight) % _BLOCK == 0


def inference_view(module: Any) -> Any:
    """A copy of the module tree in evaluation mode, with the same parameters, buffers and hooks."""
    view = object.__new__(BlockedLinear if _can_block(module) else type(module))
    children = {name: child if child is None else inference_view(child) for name, child in module._modules.items()}
    # Dynamic RoPE replaces a buffer as it runs, which must not reach the original.
    view.__dict__.update(module.__dict__, training=False, _modules=children, _buffers=dict(module._buffers))
    return view


def unwrap(model: Any) -> Any:
    """The transformers model inside `torch.compile` and PEFT wrappers."""
    model = getattr(model, "_orig_mod", model)
    return model.get_base_model() if hasattr(model, "get_base_model") else model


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
