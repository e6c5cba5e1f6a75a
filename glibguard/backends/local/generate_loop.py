"""The variables of a `model.generate` decoding loop: before it starts, by a dry run, and at each step, from its frame.

A logits processor is handed scores that a repetition penalty may have changed, and is told neither the call's settings
nor which rows have ended. A forward hook cannot be scoped to a call that a user makes. The loop's own variables say all
of that, but they are private to transformers. If a release renames them, the tokens are scored by a second pass.
"""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import FrameType
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from glibguard.backends.local.model_call import own_generate
from glibguard.errors import BackendError

_LOOP = "_sample"
_LOOP_VARIABLES = {"input_ids", "logits_processor", "generation_config", "model_kwargs"}
_STEP_VARIABLES = {"outputs", "unfinished_sequences"}


@cache
def _variables_of(name: str) -> frozenset[str]:
    code = getattr(inspect.unwrap(getattr(transformers.GenerationMixin, name, object)), "__code__", None)
    return frozenset(code.co_varnames + code.co_cellvars if code else ())


def require_readable_loop(with_logits: bool) -> None:
    """Refuse a release of transformers whose loop cannot be read, before any time is spent on generating."""
    if not _variables_of(_LOOP) >= _LOOP_VARIABLES | (_STEP_VARIABLES if with_logits else set()):
        raise BackendError(
            f"EnergyLogitsProcessor cannot read the decoding loop of transformers {transformers.__version__}. "
            "Call GuardedGenerator.generate, whose verdicts hold the same traces, or install a supported release."
        )


@dataclass(frozen=True)
class Loop:
    """A decoding loop, at its start or at one of its steps."""

    #: The loop's list of processors, which is new for every call of `generate`.
    processors: Any
    config: Any
    ids: Tensor
    model_kwargs: Mapping[str, Any]
    #: Whether the mask in `model_kwargs` already covers the token that is being chosen.
    mask_is_ahead: bool = False
    #: Raw logits [rows, vocabulary] and which rows are running, if this loop takes one token a step for each row.
    logits: Tensor | None = None
    unfinished: Tensor | None = None


def dry_run(model: Any, options: Mapping[str, Any], stub_rows: int = 0) -> Loop:
    """The loop that `model.generate(**options)` would start, with the model's own config merged in.

    No cache is made. With `stub_rows`, an encoder is not run either, and an empty output for so many rows stands in.
    Stop strings are left out, since this route drops their tokenizer.
    """

    def hand_back(
        _: Any, input_ids: Tensor, logits_processor: Any, stopping_criteria: Any, generation_config: Any, **rest: Any
    ) -> Loop:
        return Loop(logits_processor, generation_config, input_ids, rest)

    settings = {**options, "stop_strings": None, "use_cache": False, "cache_implementation": None}
    if stub_rows and model.config.is_encoder_decoder:
        settings["encoder_outputs"] = BaseModelOutput(last_hidden_state=torch.empty(stub_rows, 0, 0))
    loop: Loop = own_generate(model, **{**settings, "custom_generate": hand_back})
    return loop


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
    stepwise = name == _LOOP and all(variable in variables for variable in _STEP_VARIABLES)
    return Loop(
        variables["logits_processor"],
        variables["generation_config"],
        variables["input_ids"],
        variables["model_kwargs"],
        name in (_LOOP, "_beam_search"),
        variables["outputs"].logits[:, -1] if stepwise else None,
        variables["unfinished_sequences"] if stepwise else None,
    )
