"""Reducing raw logits to the few numbers that a trace needs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from glibguard.errors import BackendError
from glibguard.turn.trace import Trace

#: Logits [steps, vocabulary]. A list of steps avoids copying them into one tensor.
StepLogits = Tensor | Sequence[Tensor]
_ROWS_AT_ONCE = 64


def summarise(logits: Tensor) -> Tensor:
    """Log-sum-exp and entropy of float32 logits [rows, vocabulary], as [rows, 2]. It stays on the device."""
    peak = logits.amax(-1, keepdim=True)
    # Below -80 a token adds nothing in float32, and clamping keeps -inf and slow subnormals out of the sums.
    shifted = (logits - peak).clamp_(min=-80.0)
    weights = shifted.exp()
    total = weights.sum(-1, keepdim=True)
    log_total = total.log()
    return torch.cat([peak + log_total, log_total - weights.mul_(shifted).sum(-1, keepdim=True) / total], dim=-1)


def require_finite(lse: Sequence[float] | float) -> None:
    """Refuse a step whose logits held NaN or +inf."""
    if not np.isfinite(lse).all():
        raise BackendError(
            "The model produced NaN or infinite logits. Load it in float32 or bfloat16, and check its weights."
        )


def forced_trace(logits: StepLogits, token_ids: Sequence[int]) -> Trace:
    """The trace of given tokens, from the logits before each of them and, if there is a row for it, after the last."""
    chunks = (torch.stack(list(logits[at : at + _ROWS_AT_ONCE])) for at in range(0, len(logits), _ROWS_AT_ONCE))
    steps = torch.cat([summarise(chunk.float()) for chunk in chunks]).cpu()
    chosen = torch.stack([logits[at][token] for at, token in enumerate(token_ids)]).float() if token_ids else Tensor()
    require_finite(steps[:, 0].tolist())
    return Trace.from_logits(token_ids, chosen.tolist(), steps[:, 0].tolist(), steps[:, 1].tolist())
