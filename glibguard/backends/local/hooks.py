"""Seeing a model's raw logits for the length of one `generate` call, through a forward hook."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from glibguard.backends.local.model_call import unwrap

# PyTorch numbers hooks with a counter that it does not lock.
_REGISTERING = threading.Lock()


@contextmanager
def watching(model: Any, on_forward: Callable[[Mapping[str, Any], Any], None]) -> Iterator[None]:
    """Hand `on_forward` the keyword inputs and the output of each pass that this thread makes through the model."""
    thread = threading.get_ident()

    # If the hook is added or removed during another thread's pass, PyTorch calls it there without the keyword inputs.
    def hook(_module: Any, _args: Any, *inputs_and_output: Any) -> None:
        if threading.get_ident() == thread:
            on_forward(*inputs_and_output)

    with _REGISTERING:
        handle = unwrap(model).register_forward_hook(torch.compiler.disable(hook), with_kwargs=True)
    try:
        yield
    finally:
        handle.remove()
