"""LongRoPE for each row by itself.

Such a model has one set of frequencies for sequences up to a length, and another for longer ones. transformers chooses
by the longest row of a batch. Here a row goes by its own length, and is read afresh at the token that takes it past.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from glibguard.backends.local.model_call import CACHE_NAMES, cache_in, unwrap
from glibguard.models.onednn import inference_view


def short_limit(model: Any) -> int | None:
    """The most tokens that take the short frequencies, or `None` for a model without LongRoPE."""
    given = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    for rope in (given, *given.values()):
        if isinstance(rope, Mapping) and rope.get("rope_type") == "longrope":
            return int(rope["original_max_position_embeddings"])
    return None


def crosses(model: Any, mask: Tensor, count: int) -> bool:
    """Whether the last `count` tokens of `mask` [rows, length] take any row past the limit."""
    if (limit := short_limit(model)) is None:
        return False
    lengths = mask.sum(-1)
    return bool(((lengths > limit) & (lengths - count <= limit)).any())


class _ByRow:
    """A rotary embedding's forward pass, for the short rows and the long rows apart."""

    def __init__(self, forward: Callable[..., Any], limit: int) -> None:
        self._forward, self._limit = forward, limit

    def __call__(self, x: Tensor, position_ids: Tensor, *args: Any, **kwargs: Any) -> Any:
        long = position_ids.amax(-1).reshape(-1, position_ids.shape[-2]).amax(0) >= self._limit
        for_longest = self._forward(x, position_ids, *args, **kwargs)
        if long.all() or not long.any():
            return for_longest
        for_short = self._forward(x, position_ids.clamp(max=self._limit - 1), *args, **kwargs)
        rows = long[:, None, None]
        return tuple(torch.where(rows.to(a.device), a, b) for a, b in zip(for_longest, for_short, strict=True))


def separate_rows(view: Any) -> None:
    """Have an `inference_view` choose each row's frequencies by that row's length."""
    if "_rows_are_separate" in vars(view) or (limit := short_limit(view)) is None:
        return
    vars(view)["_rows_are_separate"] = True
    for module in view.modules():
        if hasattr(module, "rope_type") and hasattr(module, "inv_freq"):
            module.forward = _ByRow(module.forward, limit)


def for_generate(model: Any) -> Any:
    """`model`, or with LongRoPE a view of it on which `generate` writes each row as it would be written alone."""
    if short_limit(model) is None:
        return model
    view = inference_view(model)
    separate_rows(view)
    prepare = unwrap(view).prepare_inputs_for_generation

    @functools.wraps(prepare)
    def afresh(input_ids: Tensor, **inputs: Any) -> Any:
        cache, mask = cache_in(inputs), inputs.get("attention_mask")
        mask = torch.ones_like(input_ids) if mask is None else mask
        read = 0 if cache is None else int(cache.get_seq_length())
        # A prompt that was given as embeddings has no ids to read again.
        if read and mask.shape == input_ids.shape and crosses(view, mask, mask.shape[1] - read):
            inputs |= dict.fromkeys([*inputs.keys() & CACHE_NAMES, "next_sequence_length"])
        return prepare(input_ids, **inputs)

    unwrap(view).prepare_inputs_for_generation = afresh
    return view
