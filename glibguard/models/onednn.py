"""A private, faster way to run a model, which shares its weights and changes nothing in it."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

# For this many rows it is quicker to let oneDNN lay out the rows, and stream the weights past them.
_FEW_ROWS = range(8, 65)
#: oneDNN multiplies rows in blocks of this many.
ROW_BLOCK = 16
_SIZES_PER_DOUBLING = 8


class OneDnnLinear(nn.Linear):
    """`nn.Linear` in float32 on an x86 CPU.

    PyTorch's BLAS repacks the whole weight matrix for every product of two or more rows, which triples the cost of a
    decoding step. oneDNN, which PyTorch also ships, reads the weights where they are.
    """

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or not input.numel():
            return super().forward(input)
        rows = input.reshape(-1, input.shape[-1])
        count = len(rows)
        if extra := _padding(count):
            rows = nn.functional.pad(rows, (0, 0, 0, extra))
        if count in _FEW_ROWS and self.bias is None:
            product = _linear(self.weight, rows.contiguous(), None).T
        else:
            product = _linear(rows, self.weight, self.bias)
        return (product[:count] if extra else product).contiguous().view(*input.shape[:-1], len(self.weight))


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
    except (AttributeError, RuntimeError, TypeError):
        return False
    return products == [[[1, 3, 5], [3, 13, 23]], [[1, 4, 7], [3, 14, 25]]]


def _suits_onednn(module: nn.Module) -> bool:
    if type(module) is not nn.Linear or type(weight := module.weight) is not nn.Parameter:
        return False
    available = bool(torch.backends.mkldnn.enabled) and has_onednn()
    return available and weight.is_cpu and weight.dtype == torch.float32 and weight.is_contiguous()


def inference_view(module: Any) -> Any:
    """A copy of the module tree in evaluation mode, with the same parameters, buffers and hooks."""
    view = object.__new__(OneDnnLinear if _suits_onednn(module) else type(module))
    children = {name: child if child is None else inference_view(child) for name, child in module._modules.items()}
    # Dynamic RoPE replaces a buffer as it runs, which must not reach the original.
    view.__dict__.update(module.__dict__, training=False, _modules=children, _buffers=dict(module._buffers))
    return view
