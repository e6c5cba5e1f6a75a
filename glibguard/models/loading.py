"""Loading pretrained models."""

from collections.abc import Iterator
from contextlib import contextmanager

from glibguard.errors import GlibGuardError, InputError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def best_device() -> str:
    """The machine's accelerator, or "cpu"."""
    import torch

    found = torch.accelerator.current_accelerator()
    return found.type if found is not None and torch.accelerator.is_available() else "cpu"


@contextmanager
def loading(kind: str, name: str) -> Iterator[None]:
    """Load a model without drawing on the global random state, and turn a failure into one clear error."""
    import torch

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
