"""Reading the `model.generate` loop that is calling an `EnergyLogitsProcessor`. This is private API of transformers.

A processor joins a call that its user makes, after the first forward pass, and is never told that the call has ended,
so no hook can be scoped to that call. It is handed scores that a repetition penalty may have changed, and is told
neither the call's settings nor which rows have ended. The loop's own variables say all of that. If a release renames
them the processor scores by a second pass or refuses: it never guesses. `guard.generate` needs none of this.
"""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from types import FrameType
from typing import Any

import transformers
from torch import Tensor

from glibguard.backends.local.energy_log import prompt_batch
from glibguard.backends.local.model_call import cache_in
from glibguard.backends.local.rows import Batch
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
    """One step of a decoding loop."""

    #: The loop's list of processors, which is new for every call of `generate`.
    processors: Any
    config: Any
    ids: Tensor
    model_kwargs: Mapping[str, Any]
    #: Raw logits [rows, vocabulary] and which rows are still going, if this loop takes one token a step for each row.
    logits: Tensor | None
    unfinished: Tensor | None
    #: Whether the mask already has room for the token that is being chosen.
    mask_is_ahead: bool

    @property
    def cache_is_given(self) -> bool:
        """Whether the cache is the user's own."""
        return bool(getattr(cache_in(self.model_kwargs), "_is_user_defined", False))

    def prompts(self, model: Any) -> Batch | None:
        """At the first step, the prompts of the loop's rows."""
        given = dict(self.model_kwargs)
        name = "attention_mask" if given.get("encoder_outputs") is None else "decoder_attention_mask"
        if self.mask_is_ahead and given.get(name) is not None:
            given[name] = given[name][:, :-1]
        return prompt_batch(model, self.ids, given)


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
        variables["outputs"].logits[:, -1] if stepwise else None,
        variables["unfinished_sequences"] if stepwise else None,
        mask_is_ahead=name == _LOOP,
    )
