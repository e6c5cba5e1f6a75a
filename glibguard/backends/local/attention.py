"""Masked attention that reads shared keys and values in place.

Given a mask and more than one query, transformers copies the whole cache once for each head of a group, at every step.
"""

import copy
from typing import Any

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward

_NAME = "glibguard_grouped"
# A prompt has more queries than this, and copying its keys then costs less than repeating its mask.
_MOST_QUERIES = 128


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> Any:
    if attention_mask is None or query.shape[2] > _MOST_QUERIES:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    # The heads of a group become further queries of the one head whose keys they share.
    folded = query.reshape(len(query), key.shape[1], -1, query.shape[3])
    mask = attention_mask.repeat(1, 1, module.num_key_value_groups, 1)
    output = scaled_dot_product_attention(folded, key, value, mask, scale=options.get("scaling"))
    return output.reshape(query.shape).transpose(1, 2).contiguous(), None


AttentionInterface.register(_NAME, _attend)


def group_attention(view: Any) -> None:
    """Switch an `inference_view` to this attention, if its heads share keys. The model behind it stays as it is."""
    if view.config._attn_implementation != "sdpa":
        return
    config = copy.copy(view.config)
    config._attn_implementation = _NAME
    for module in view.modules():
        if vars(module).get("num_key_value_groups", 1) > 1:
            module.config = config
