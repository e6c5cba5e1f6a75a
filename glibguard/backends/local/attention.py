"""Attention for a pass whose rows belong to several blocks of cache. Each row reads its own block, in place.

The blocks are taken one after another. Padding them into one batch would save a few calls in each layer, but every
request would then pay for the longest cache and the most rows of any.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from glibguard.backends.local.kv_cache import Block
from glibguard.errors import BackendError

_NAME = "glibguard_blocks"
# A prompt has more queries than this, and copying its keys for each head then costs less than repeating its mask.
_MOST_FOLDED = 128

#: Which slots each of a block's new rows sees, as [rows, slots]. `None` stands for all of them up to its own.
Seen = NDArray[np.bool_] | None


class BlockAttention:
    """The attention of one pass. Its rows are the latest `counts` slots of each block, block after block."""

    def __init__(self, blocks: Sequence[Block], counts: Sequence[int], seen: Sequence[Seen]) -> None:
        self._blocks, self._counts, self._seen = blocks, list(counts), seen
        self._folds = max(counts) <= _MOST_FOLDED
        self._masks: dict[torch.device, list[Tensor | None]] = {}
        self.layers = 0

    def __call__(self, module: Any, query: Tensor, key: Tensor, value: Tensor, scaling: float | None) -> Tensor:
        self.layers += 1
        _, heads, rows, size = query.shape
        group = heads // key.shape[1] if self._folds else 1
        if query.device not in self._masks:
            parts = zip(self._blocks, self._counts, self._seen, strict=True)
            self._masks[query.device] = [self._mask(*part, group, query) for part in parts]
        if group > 1:
            # The heads of a group become further queries of the one head whose keys they share.
            query = query.unflatten(1, (-1, group)).transpose(2, 3).flatten(2, 3)
        queries = query.split_with_sizes([count * group for count in self._counts], 2)
        states = torch.cat([key, value]).split_with_sizes(self._counts, 2)
        outputs = []
        for block, asking, new, mask in zip(self._blocks, queries, states, self._masks[query.device], strict=True):
            keys, values = block.write(module.layer_idx, new).chunk(2)
            if self._folds:
                outputs.append(scaled_dot_product_attention(asking, keys, values, mask, scale=scaling))
            else:
                output = sdpa_attention_forward(module, asking, keys, values, mask, scaling=scaling)[0]
                outputs.append(output.transpose(1, 2))
        joined = torch.cat(outputs, 2) if len(outputs) > 1 else outputs[0]
        return torch.unflatten(joined, 2, (rows, group)).transpose(1, 2).reshape(1, rows, heads, size)

    def _mask(self, block: Block, count: int, seen: Seen, group: int, like: Tensor) -> Tensor | None:
        if seen is None:
            # With no mask, attention takes its fastest kernel.
            if count == 1 or (count == block.used and not self._folds):
                return None
            seen = np.tri(count, block.used, block.used - count, dtype=bool)
        hidden = torch.from_numpy(~seen.repeat(group, 0)).to(like.device)
        return like.new_zeros(1, 1, *hidden.shape).masked_fill_(hidden, torch.finfo(like.dtype).min)


_current: ContextVar[BlockAttention] = ContextVar("attention")


@contextmanager
def attending(attention: BlockAttention, layers: int) -> Iterator[None]:
    """Have this thread's next pass through a model of so many layers use this attention."""
    token = _current.set(attention)
    try:
        yield
    finally:
        _current.reset(token)
    if attention.layers != layers:
        raise BackendError("This model's attention has been replaced by other code. Load it without that patch.")


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any) -> tuple[Tensor, None]:
    return _current.get()(module, query, key, value, options.get("scaling")), None


AttentionInterface.register(_NAME, _attend)


def use_blocks(view: Any) -> None:
    """Switch an `inference_view` to this attention. The model behind it stays as it is."""
    config = copy.copy(view.config)
    config._attn_implementation = _NAME
    for module in view.modules():
        if {"layer_idx", "config"} <= vars(module).keys():
            vars(module)["config"] = config
