"""A private, faster way to run a model, which shares its weights and changes nothing in it."""

import os
from functools import cache, partial, update_wrapper
from types import MethodType
from typing import Any
from weakref import WeakKeyDictionary

import psutil
import torch
from torch import Tensor, nn

from glibguard.models.hardware import has_bfloat16

#: oneDNN multiplies rows in blocks of this many.
ROW_BLOCK = 16
_SIZES_PER_DOUBLING = 8


class PackedWeight:
    """A weight matrix in the order in which oneDNN reads it, which halves the time of a decoding step in bfloat16."""

    def __init__(self, weight: Tensor) -> None:
        self._state, self._diagonal = _state_of(weight), _diagonal_of(weight)
        self.tensor: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), ROW_BLOCK)

    def is_of(self, weight: Tensor) -> bool:
        """Whether the weight is still as it was. A change through `.data`, as in merging an adapter, leaves no mark."""
        return self._state == _state_of(weight) and torch.equal(self._diagonal, _diagonal_of(weight))


def _diagonal_of(weight: Tensor) -> Tensor:
    """An entry from every row and every column. Reading them all would cost each request a further decoding step."""
    rows, columns = weight.shape
    places = torch.arange(max(rows, columns), device="cpu")
    return weight.detach()[places % rows, places % columns]


def _state_of(weight: Tensor) -> tuple[int, int]:
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


#: The layers that may keep a packed copy of their weights, with that copy once it is made.
_PACKED: WeakKeyDictionary[nn.Module, PackedWeight | None] = WeakKeyDictionary()


class OneDnnLinear(nn.Linear):
    """`nn.Linear` on an x86 CPU, in float32 or with a packed weight.

    PyTorch repacks the whole weight matrix for every product of two or more rows, which triples the cost of a decoding
    step. oneDNN, which PyTorch also ships, reads the weights where they are.
    """

    packed: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or not input.numel():
            return super().forward(input)
        count = input.numel() // input.shape[-1]
        weight = self.weight if self.packed is None else self.packed
        if not (extra := _padding(count)):
            return _linear(input, weight, self.bias)
        rows = nn.functional.pad(input.reshape(count, -1), (0, 0, 0, extra))
        return _linear(rows, weight, self.bias)[:count].view(*input.shape[:-1], len(self.weight))


def allow_packing(model: nn.Module) -> None:
    """Let this model's views keep a packed copy of its bfloat16 layers. It takes as much memory again as they do."""
    _PACKED.update((module, None) for module in model.modules() if type(module) is nn.Linear)


def allow_packing_if_mapped(model: nn.Module) -> None:
    """`allow_packing` for the layers that are still mapped from a file. The system can reclaim those once copied."""
    layers = [m for m in model.modules() if type(m) is nn.Linear and m not in _PACKED]
    layers = [layer for layer in layers if type(layer.weight) is nn.Parameter]
    layers = [layer for layer in layers if layer.weight.dtype == torch.bfloat16 and layer.weight.is_cpu]
    if layers and psutil.LINUX and has_bfloat16("cpu"):
        # Shared memory is mapped too, from /dev.
        areas = [
            range(*(int(end, 16) for end in area.addr.split("-")))
            for area in psutil.Process().memory_maps(grouped=False)
            if os.path.isfile(area.path) and not area.path.startswith("/dev/")
        ]
        for layer in layers:
            place = layer.weight.data_ptr()
            if any(place in area for area in areas):
                _PACKED[layer] = None


def _padding(rows: int) -> int:
    """How many rows to add, to reach one of a few sizes.

    oneDNN keeps a kernel for every shape that it meets. With prompts of all lengths that comes to gigabytes.
    """
    if rows < ROW_BLOCK:
        return 0
    return -rows % max(ROW_BLOCK, 2 ** (rows.bit_length() - 1) // _SIZES_PER_DOUBLING)


def _linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return product


@cache
def has_onednn() -> bool:
    """Whether this CPU suits oneDNN, and PyTorch's private call to it still gives a product that we know."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")):
        return False
    numbers = torch.arange(6, dtype=torch.float32, device="cpu")
    rows, weight, bias = numbers[:4].view(2, 2), numbers.view(3, 2), numbers[:3]
    try:
        products = [_linear(rows, weight, each).tolist() for each in (None, bias)]
    except AttributeError, RuntimeError, TypeError:
        return False
    return products == [[[1, 3, 5], [3, 13, 23]], [[1, 4, 7], [3, 14, 25]]]


def _linear_view(module: nn.Module) -> OneDnnLinear | None:
    """An empty `OneDnnLinear` to stand in for this module, if it would be faster."""
    if type(module) is not nn.Linear or type(weight := module.weight) is not nn.Parameter:
        return None
    if not (torch.backends.mkldnn.enabled and has_onednn() and weight.is_cpu and weight.is_contiguous()):
        return None
    view = object.__new__(OneDnnLinear)
    if weight.dtype == torch.bfloat16 and module in _PACKED and has_bfloat16("cpu"):
        packed = _PACKED[module]
        if packed is None or not packed.is_of(weight):
            packed = _PACKED[module] = PackedWeight(weight)
        vars(view)["packed"] = packed.tensor
        return view
    return view if weight.dtype == torch.float32 else None


def inference_view(module: Any) -> Any:
    """A copy of the module tree in evaluation mode, with the same parameters, buffers and hooks.

    It is not compiled: the shapes of our passes change at every step, and each would be compiled anew.
    """
    module = module._modules.get("_orig_mod", module)
    view = _linear_view(module) or object.__new__(type(module))
    own = {name: _rebound(value, module, view) if callable(value) else value for name, value in vars(module).items()}
    own.pop("_compiled_call_impl", None)
    children = {name: child if child is None else inference_view(child) for name, child in module._modules.items()}
    # RoPE overwrites its frequencies as it runs, and offloading swaps parameters. Neither must reach the original.
    buffers = {
        name: buffer.clone() if buffer is not None and name.endswith("inv_freq") else buffer
        for name, buffer in module._buffers.items()
    }
    vars(view).update(own, training=False, _modules=children, _buffers=buffers, _parameters=dict(module._parameters))
    return view


def _rebound(function: Any, module: Any, view: Any) -> Any:
    """A method that accelerate or `torch.compile` has set on `module`, made to run on `view`."""
    if isinstance(function, partial) and function.args and function.args[0] is module:
        return update_wrapper(partial(function.func, view, *function.args[1:], **function.keywords), function)
    if isinstance(function, MethodType):
        return MethodType(function.__func__, view) if function.__self__ is module else function
    uncompiled = getattr(function, "_torchdynamo_orig_callable", None)
    # `functools.wraps` copies both marks to a user's own wrapper, which has to stay.
    if uncompiled is not None and getattr(function, "_torchdynamo_wrapper_id", id(function)) == id(function):
        return _rebound(uncompiled, module, view)
    return function
