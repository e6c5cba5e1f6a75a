"""What this machine can run models on."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

lazy import torch
lazy from threadpoolctl import ThreadpoolController

_OMP_PAUSE_SOFT = 1

_sharing = ContextVar("sharing", default=False)
_cudnn_lock = threading.Lock()
#: The setting that each pass now under way found. The first is the user's.
_cudnn_found: list[bool] = []


def best_device() -> str:
    """The machine's accelerator, or "cpu"."""
    found = torch.accelerator.current_accelerator()
    return found.type if found is not None and torch.accelerator.is_available() else "cpu"


@cache
def has_bfloat16(device: str) -> bool:
    """Whether this device multiplies bfloat16 in hardware."""
    if device.startswith("cuda"):
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return device == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@contextmanager
def without_cudnn_attention(device: str) -> Iterator[None]:
    """On CUDA, keep attention off cuDNN, which plans anew for each shape. Ours change at every step.

    The switch is the whole process's, so it is put back only when the last of our passes ends.
    """
    if not device.startswith("cuda"):
        yield
        return
    with _cudnn_lock:
        _cudnn_found.append(torch.backends.cuda.cudnn_sdp_enabled())
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        with _cudnn_lock:
            torch.backends.cuda.enable_cudnn_sdp(_cudnn_found.pop())


@contextmanager
def sharing_cores(shared: bool) -> Iterator[None]:
    """Say whether another process, such as a model's server, is computing on this machine's cores meanwhile."""
    token = _sharing.set(shared)
    try:
        yield
    finally:
        _sharing.reset(token)


@contextmanager
def fair_threads() -> Iterator[None]:
    """On shared cores, keep this thread's operations to one thread.

    OpenMP's threads spin while they wait for each other, so two teams on the same cores slow each other tenfold.
    """
    # PyTorch sets a thread's limit when it is first asked, which would undo ours.
    if not _sharing.get() or torch.get_num_threads() == 1:
        yield
        return
    with _thread_pools().limit(limits=1, user_api="openmp"):
        yield


def release_threads() -> None:
    """End this thread's team of OpenMP threads. Its next operation starts another.

    Each thread that has run a model keeps a team. Once those outnumber the cores, even while idle, GNU OpenMP sleeps
    between operations, and a decoding step takes up to 1.7 times as long.
    """
    for library in _thread_pools().select(prefix="libgomp").lib_controllers:
        if pause := getattr(library.dynlib, "omp_pause_resource_all", None):
            pause(_OMP_PAUSE_SOFT)


@cache
def _thread_pools() -> Any:
    return ThreadpoolController()
