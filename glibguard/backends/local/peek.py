"""Looking at the `model.generate` loop that is calling a logits processor.

A processor is handed scores that a repetition penalty or the like may already have changed, is not told which rows have
ended, and cannot tell greedy decoding from beam search. The loop's own variables say all of that, and reading them
needs no hook on a model that other threads share. If a release of transformers renames them, nothing is found here, and
the processor scores by a second pass or refuses: it never guesses.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from glibguard.backends.local.calling import cache_in
from glibguard.backends.local.rows import Batch

_LOOP_VARIABLES = {"input_ids", "logits_processor", "generation_config", "model_kwargs"}


@dataclass(frozen=True)
class Loop:
    """One step of a decoding loop."""

    #: The loop's list of processors, which is new for every call of `generate`.
    processors: Any
    config: Any
    ids: Tensor
    model_kwargs: Mapping[str, Any]
    #: Raw logits [rows, vocabulary] and which rows are still going, if this loop takes one token a step for each row.
    logits: Tensor | None
    unfinished: Tensor | None

    @property
    def cache(self) -> Any:
        """The model's cache, if it uses one."""
        return cache_in(self.model_kwargs)

    def prompts(self) -> Batch:
        """At the first step, the prompts of the loop's rows, with no cache."""
        given, ids = self.model_kwargs, self.ids
        encoded = None
        if given.get("encoder_outputs") is not None:
            states, mask = given["encoder_outputs"][0], given.get("attention_mask")
            encoded = (states, ids.new_ones(states.shape[:2]) if mask is None else mask)
        embeds = None if encoded else given.get("inputs_embeds")
        if embeds is not None:
            ids = ids[:, :0]
        mask = given.get("decoder_attention_mask" if encoded else "attention_mask")
        if mask is None:
            mask = torch.ones((ids if embeds is None else embeds).shape[:2], dtype=torch.long, device=ids.device)
        elif self.logits is not None:
            # This kind of loop has already made room for the token that it is choosing.
            mask = mask[:, :-1]
        return Batch(ids, mask, encoded=encoded, embeds=embeds)


def calling_loop(processor: object) -> Loop | None:
    """The outermost loop that runs `processor`. An assistant model's loop runs inside its target's."""
    found = None
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        names = frame.f_code.co_varnames + frame.f_code.co_cellvars
        if frame.f_code.co_name != "generate" and "model_kwargs" in names and _LOOP_VARIABLES.issubset(names):
            variables = frame.f_locals
            if any(other is processor for other in variables.get("logits_processor") or ()):
                found = frame.f_code.co_name, variables
        frame = frame.f_back
    if found is None:
        return None
    name, variables = found
    stepwise = name == "_sample" and "outputs" in variables and "unfinished_sequences" in variables
    return Loop(
        variables["logits_processor"],
        variables["generation_config"],
        variables["input_ids"],
        variables["model_kwargs"],
        variables["outputs"].logits[:, -1] if stepwise else None,
        variables["unfinished_sequences"] if stepwise else None,
    )
