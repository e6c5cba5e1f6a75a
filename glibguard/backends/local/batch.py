"""A padded batch with transformers' own attention and KV cache, which any model can run."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_outputs import BaseModelOutput

from glibguard.backends.local.energies import StepLogits
from glibguard.backends.local.model_call import cache_in, forward, input_device, longrope_limit
from glibguard.backends.local.vision import ImageInputs
from glibguard.errors import InputError
from glibguard.models.onednn import inference_view

_ATTENTION_LAYERS = {DynamicLayer, DynamicSlidingWindowLayer}


def batch_model(model: Any) -> Any:
    """What a `Batch` should run on: an `inference_view`, or off the CPU the model itself where that is safe.

    It is not safe where our passes would be compiled, would use dropout, or would leave state in the model.
    """
    stateful = longrope_limit(model) or "image" in getattr(model, "input_modalities", ())
    special = any(
        module.training
        or "forward" in vars(module)
        or module._compiled_call_impl is not None
        or "dynamic" in str(vars(module).get("rope_type"))
        for module in model.modules()
    )
    return inference_view(model) if input_device(model).type == "cpu" or stateful or special else model


@dataclass(frozen=True)
class Batch:
    """Rows of tokens, and once they have been prefilled their cache and logits."""

    #: The decoder's tokens and which of them are not padding, both [rows, length].
    ids: Tensor
    mask: Tensor
    cache: Any = None
    #: The logits after the latest tokens, [rows, tokens, vocabulary]. It is empty before `prefill`.
    logits: Tensor = field(default_factory=Tensor)
    #: An encoder's output and its mask.
    encoded: tuple[Tensor, Tensor] | None = None
    #: What `generate` was given in place of a prompt's ids. It precedes `ids`, and `mask` covers both.
    embeds: Tensor | None = None
    #: Images that await `prefill`. Their tensors cannot be split by row, so `select` has to wait for that too.
    images: ImageInputs | None = None
    #: After a prefill with images, each row's position minus its count of tokens, [..., rows, 1].
    position_offset: Tensor | None = None

    def prefill(self, model: Any) -> Self:
        """These prompts with their cache and the logits that follow each."""
        if self.images is None:
            return self.extend(model, self.ids[:, :0])
        copies = self.images.copies
        distinct = replace(self, ids=self.ids[::copies], mask=self.mask[::copies])
        inputs = self.images.for_pass(model, distinct.ids, distinct.mask)
        output = forward(model, None, logits_to_keep=1, use_cache=True, **inputs)
        batch = distinct.prefilled(cache_in(output), output.logits[:, -1:], inputs["position_ids"])
        return batch.select([row // copies for row in range(len(self.ids))]) if copies > 1 else batch

    def prefilled(self, cache: Any, logits: Tensor, positions: Tensor | None) -> Self:
        """These prompts with the results of a prefill that gave their tokens these `positions`."""
        offset = None
        if self.images is not None:
            last = self.mask.long().sum(-1, keepdim=True) - 1
            offset = (last if positions is None else positions[..., -1:].to(last.device)) - last
        return replace(self, cache=cache, logits=logits, images=None, position_offset=offset)

    def select(self, rows: Sequence[int]) -> Self:
        """These rows, in this order. The cache is reordered in place."""
        if self.cache is not None:
            self.cache.reorder_cache(torch.tensor(rows, device=self.ids.device))
        # A list can index a tensor on any device, and a model that is spread out leaves these on several.
        rows = list(rows)
        return replace(
            self,
            ids=self.ids[rows],
            mask=self.mask[rows],
            logits=self.logits[rows] if len(self.logits) else self.logits,
            encoded=None if self.encoded is None else (self.encoded[0][rows], self.encoded[1][rows]),
            embeds=None if self.embeds is None else self.embeds[rows],
            position_offset=None if self.position_offset is None else self.position_offset[..., rows, :],
        )

    def fork(self, rows: Sequence[int]) -> Self:
        """`select` on a copy of the cache. That is the one way of forking which every kind of cache supports."""
        return replace(self, cache=copy.deepcopy(self.cache)).select(rows)

    def extend(self, model: Any, tokens: Tensor, keep: int = 1) -> Self:
        """Run `tokens` [rows, count], and all before them if there is no cache. Keeps the last `keep` logits."""
        ids = torch.cat([self.ids, tokens], dim=1)
        mask = torch.cat([self.mask, torch.ones_like(tokens, dtype=self.mask.dtype)], dim=1)
        # Past its limit LongRoPE changes frequencies, which makes the cache useless.
        limit = longrope_limit(model)
        cache = None if limit and self.mask.sum(-1).max() <= limit < mask.sum(-1).max() else self.cache
        inputs: dict[str, Any] = {"input_ids": ids if cache is None else tokens}
        if cache is None:
            self._require_whole_prompt()
        if self.encoded is not None:
            inputs = {
                "encoder_outputs": BaseModelOutput(last_hidden_state=self.encoded[0]),
                "attention_mask": self.encoded[1],
                "decoder_input_ids": inputs["input_ids"],
                "decoder_attention_mask": mask,
            }
        else:
            if cache is None and self.embeds is not None:
                embeds = model.get_input_embeddings()(ids).to(self.embeds.device)
                inputs = {"inputs_embeds": torch.cat([self.embeds, embeds], dim=1)}
            positions = (mask.long().cumsum(-1) - 1).clamp(min=0)[:, 0 if cache is None else -tokens.shape[1] :]
            if self.position_offset is not None:
                positions = positions + self.position_offset.to(positions.device)
            inputs |= {"attention_mask": mask, "position_ids": positions}
        output = forward(model, cache, logits_to_keep=keep, use_cache=True, **inputs)
        return replace(self, ids=ids, mask=mask, cache=cache_in(output), logits=output.logits[:, -keep:])

    def force(self, model: Any, row: int, tokens: Sequence[int]) -> StepLogits:
        """One row's logits before each of `tokens` and after the last: teacher forcing."""
        given = torch.tensor([list(tokens)], device=self.ids.device, dtype=torch.long)
        if self.position_offset is None:
            return replace(self, cache=None).select([row]).extend(model, given, keep=len(tokens) + 1).logits[0]
        # A fresh pass would encode the images again, so this continues the cache. A recurrent layer may not be able to
        # take more than one token at a time.
        batch = self.fork([row])
        only_attention = {type(layer) for layer in getattr(batch.cache, "layers", [None])} <= _ATTENTION_LAYERS
        logits = list(batch.logits[0])
        for part in given.split(len(tokens) if only_attention else 1, dim=1):
            batch = batch.extend(model, part, keep=part.shape[1])
            logits += batch.logits[0]
        return logits

    def _require_whole_prompt(self) -> None:
        length = self.ids.shape[1] + (0 if self.embeds is None else self.embeds.shape[1])
        if self.images is not None or self.position_offset is not None or length < self.mask.shape[1]:
            raise InputError(
                "The model would have to prefill the prompt again, but an image or the prompt's start is only in its "
                "cache. Pass the whole prompt as ids, or use a shorter one or another model."
            )
