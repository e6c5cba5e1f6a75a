"""Recording energies inside any `model.generate`."""

import warnings
from typing import Any

from torch import Tensor
from transformers import LogitsProcessor

from glibguard.backends.local.energy_log import TAKE_THE_MODEL, CallRecord
from glibguard.backends.local.generate_loop import Loop, calling_loop, require_readable_loop
from glibguard.backends.local.generation_rules import eos_ids
from glibguard.backends.local.model_call import cache_in
from glibguard.errors import InputError
from glibguard.turn.trace import Trace


class EnergyLogitsProcessor(LogitsProcessor):
    """Records each generated token's energies from the raw logits, and changes nothing. Use one for each thread.

    On its own it never sees the step after the last token, whose spilled energy is then NaN, and it refuses beam search
    and assisted decoding. Given the `model`, `traces` takes that step, or scores those modes by a second pass.
    """

    def __init__(self, model: Any = None) -> None:
        require_readable_loop(with_logits=model is None)
        self._model = model
        self._record: CallRecord | None = None
        self._call: Any = None

    def __deepcopy__(self, memo: Any) -> "EnergyLogitsProcessor":
        # A copy is for another sequence, so it starts afresh. Above all it must not copy the model.
        return EnergyLogitsProcessor(self._model)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        loop = calling_loop(self)
        if loop is None:
            self._record = None
            return scores
        if self._record is None or self._call is not loop.processors:
            self._record, self._call = self._begin(loop), loop.processors
        if loop.logits is not None and loop.unfinished is not None:
            self._record.add(input_ids, loop.logits, loop.unfinished)
            if self._model is not None:
                self._record.cache, self._record.model_kwargs = cache_in(loop.model_kwargs), loop.model_kwargs
        return scores

    def traces(self, sequences: Any) -> list[Trace]:
        """One trace for each row that the latest `generate` returned, up to and including its end-of-sequence token."""
        if self._record is None:
            raise InputError(
                "The processor has seen no generate call whose raw logits it can vouch for. "
                "Pass it as model.generate(..., logits_processor=[processor]) first."
            )
        traces = self._record.traces(getattr(sequences, "sequences", sequences), after_eos=True)
        eos = eos_ids(self._record.config)
        if any(not trace.complete and trace.token_ids[-1] not in eos for trace in traces if trace.token_ids):
            warnings.warn(
                f"No step followed the last token, so its spilled energy is NaN. {TAKE_THE_MODEL}, to get it.",
                stacklevel=2,
            )
        return traces

    def _begin(self, loop: Loop) -> CallRecord:
        prompts = None if self._model is None else loop.prompts(self._model)
        return CallRecord(self._model, loop.config, loop.ids.shape[1], prompts, loop.cache_is_given)
