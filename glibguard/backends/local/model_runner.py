"""One forward pass that extends paths in any number of KV caches. All but attention runs on all tokens at once."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from glibguard.backends.local.attention import TreeAttention, enable_tree_attention
from glibguard.backends.local.kv_cache import KVCache, Path
from glibguard.backends.local.model_call import forward
from glibguard.models.onednn import inference_view


class Extension(NamedTuple):
    """At least one token, to follow a path."""

    cache: KVCache
    path: Path
    tokens: Sequence[int]


class ModelRunner:
    """Runs a model with tree attention."""

    def __init__(self, model: Any) -> None:
        self._view = inference_view(model)
        enable_tree_attention(self._view)
        self._layers: int = model.config.num_hidden_layers

    def run(self, extensions: Sequence[Extension], last_only: bool = False) -> list[tuple[Path, Tensor]]:
        """Each extended path, and the logits after each of its new tokens, or after just the last.

        Extensions of one cache must be next to each other.
        """
        counts = [len(tokens) for _, _, tokens in extensions]
        paths = [np.append(path, cache.allocate(len(tokens))) for cache, path, tokens in extensions]
        by_cache: dict[KVCache, list[tuple[Path, int]]] = defaultdict(list)
        for extension, path, count in zip(extensions, paths, counts, strict=True):
            by_cache[extension.cache].append((path, count))
        positions = [at for _, path, tokens in extensions for at in range(len(path), len(path) + len(tokens))]
        with TreeAttention(by_cache).active(self._layers):
            output = forward(
                self._view,
                None,
                input_ids=torch.tensor([[token for _, _, tokens in extensions for token in tokens]]),
                position_ids=torch.tensor([positions]),
                # Given any mask of four dimensions, the model builds none of its own.
                attention_mask=torch.empty(1, 1, 0, 0),
                # A tensor would be sent to the model's first device, and then index the states on its last.
                logits_to_keep=[end - 1 for end in accumulate(counts)] if last_only else sum(counts),
                use_cache=False,
            )
        return list(zip(paths, output.logits[0].split(1 if last_only else counts), strict=True))
