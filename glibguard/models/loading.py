"""Loading pretrained models."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy import torch

from glibguard.errors import GlibGuardError, InputError
from glibguard.models.hardware import best_device, fair_threads, release_threads, without_cudnn_attention

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@contextmanager
def loading(kind: str, name: str) -> Iterator[None]:
    """Load a model without drawing on the global random state, and turn a failure into one clear error."""
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except GlibGuardError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"Cannot load the {kind} {name!r}: {cause} Give a Hugging Face model id that you can reach, or a folder."
        ) from error


class SmallModel[T]:
    """A model that loads on first use, inside a `with` block that one thread at a time may enter.

    The lock covers use as well as loading, since a fast tokenizer changes its own settings on each call.
    """

    def __init__(self, kind: str, name: str, load: Callable[[str], T]) -> None:
        self._kind, self._name, self._load = kind, name, load
        self._lock = threading.Lock()
        self._loaded: T | None = None

    @contextmanager
    def held(self) -> Iterator[T]:
        """The loaded model."""
        with self._lock:
            if self._loaded is None:
                with loading(self._kind, self._name):
                    self._loaded = self._load(self._name)
            with fair_threads(), without_cudnn_attention(best_device()):
                yield self._loaded
            release_threads()
