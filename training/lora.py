"""A low-rank adapter on the top layers of the cross-encoder."""

import torch
from torch import Tensor, nn

from glibguard.verifiers.encoder import CrossEncoder

RANK, SCALE, TUNED_LAYERS = 16, 2.0, 8
_TUNED = ("query", "key", "value", "mix", "up", "down")


class Adapted(nn.Module):
    """A frozen linear layer, plus `left @ right` in float32."""

    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.left = nn.Parameter(torch.zeros(frozen.out_features, RANK))
        self.right = nn.Parameter(torch.randn(RANK, frozen.in_features) / (3 * frozen.in_features) ** 0.5)

    def forward(self, states: Tensor) -> Tensor:
        rows = states.flatten(0, -2)
        low = rows @ self.right.to(rows.dtype).T
        return self.frozen(rows).addmm_(low, self.left.to(rows.dtype).T, alpha=SCALE).unflatten(0, states.shape[:-1])


def adapt(encoder: CrossEncoder) -> dict[str, nn.Parameter]:
    """Freeze the encoder but for its heads, and add the adapter. Returns what is to be trained, by name."""
    encoder.requires_grad_(False)
    for module in (encoder.head, encoder.word_head):
        module.requires_grad_(True)
    for layer in encoder.layers[-TUNED_LAYERS:]:
        for name in _TUNED:
            setattr(layer, name, Adapted(getattr(layer, name)))
    return {name: tensor for name, tensor in encoder.named_parameters() if tensor.requires_grad}


def shipped(trained: dict[str, Tensor]) -> dict[str, Tensor]:
    """The adapter as `CrossEncoder.merge` takes it."""
    return {name: (t.detach() * (SCALE if name.endswith(".left") else 1)).half() for name, t in trained.items()}


def trainable(adapter: dict[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `shipped`."""
    return {name: t.float() / (SCALE if name.endswith(".left") else 1) for name, t in adapter.items()}
