"""Tree attention, for a pass whose tokens belong to several KV caches. Each attends to its own cache, in place.

The caches are taken one after another. Padding them into one batch would save a few calls in each layer, but every
request would then pay for the longest cache and the most tokens of any.
"""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from glibguard.backends.local.kv_cache import KVCache, Path
from glibguard.errors import BackendError

_NAME = "glibguard_tree"
# For more tokens than this, as in a prefill, a mask for grouped heads costs more than the grouping saves.
_MAX_GROUPED_TOKENS = 128
_current: ContextVar[TreeAttention] = ContextVar("attention")


class TreeAttention:
    """The attention of one pass."""

    def __init__(self, paths: Mapping[KVCache, Sequence[tuple[Path, int]]]) -> None:
        """For each cache, in the order of the pass's tokens: its extended paths, and how many tokens each adds."""
        self._paths = paths
        self._counts = [sum(count for _, count in own) for own in paths.values()]
        self._masks: dict[torch.device, list[Tensor | None]] = {}
        self._layers_run = 0

    @contextmanager
    def active(self, layers: int) -> Iterator[None]:
        """Have this thread's next pass, through a model of so many layers, use this attention."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)
        if self._layers_run != layers:
            raise BackendError("This model's attention has been replaced by other code. Load it without that patch.")

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        self._layers_run += 1
        _, heads, rows, size = query.shape
        group = heads // key.shape[1] if max(self._counts) <= _MAX_GROUPED_TOKENS else 1
        if query.device not in self._masks:
            self._masks[query.device] = [_mask(cache, paths, group, query) for cache, paths in self._paths.items()]
        # Heads that share their keys become further queries of one head, so that those keys are read only once.
        queries = query.unflatten(1, (-1, group)).transpose(2, 3).split(self._counts, 2)
        states = torch.cat([key, value]).split(self._counts, 2)
        outputs = []
        for cache, own, new, mask in zip(self._paths, queries, states, self._masks[query.device], strict=True):
            keys, values = cache.write(layer, new).chunk(2)
            options: dict[str, Any] = {
                "is_causal": mask is None and own.shape[2] > 1,
                "scale": scale,
                "enable_gqa": True,
            }
            outputs.append(scaled_dot_product_attention(own.flatten(2, 3), keys, values, mask, **options))
        joined = torch.unflatten(torch.cat(outputs, 2), 2, (rows, group))
        return joined.transpose(1, 2).reshape(1, rows, heads, size)


def _mask(cache: KVCache, paths: Sequence[tuple[Path, int]], group: int, like: Tensor) -> Tensor | None:
    """Lets each new token see its ancestors and itself. It is `None` where the fastest kernels need none."""
    path, count = paths[0]
    if len(paths) == 1 and len(path) == cache.used and (count == 1 or (count == cache.used and group == 1)):
        return None
    blocks = []
    for path, count in paths:
        blocks.append(np.ones((count, cache.used), bool))
        blocks[-1][:, path] = ~np.tri(count, len(path), len(path) - count, dtype=bool)
    hidden = torch.from_numpy(np.concatenate(blocks).repeat(group, 0)).to(like.device)
    return like.new_zeros(1, 1, *hidden.shape).masked_fill_(hidden, torch.finfo(like.dtype).min)


def _attend(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any) -> tuple[Tensor, None]:
    return _current.get()(module.layer_idx, query, key, value, options.get("scaling")), None


AttentionInterface.register(_NAME, _attend)


def enable_tree_attention(view: Any) -> None:
    """Switch an `inference_view` to this attention. The model behind it stays as it is."""
    config = copy.copy(view.config)
    config._attn_implementation = _NAME
    for module in view.modules():
        if {"layer_idx", "config"} <= vars(module).keys():
            vars(module)["config"] = config
