"""What this machine can run models on."""

from functools import cache
from typing import Any


def best_device() -> str:
    """The machine's accelerator, or "cpu"."""
    import torch

    found = torch.accelerator.current_accelerator()
    return found.type if found is not None and torch.accelerator.is_available() else "cpu"


@cache
def has_bfloat16(device: str) -> bool:
    """Whether this device multiplies bfloat16 in hardware."""
    import torch

    if device.startswith("cuda"):
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return device == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
