"""Recording energies inside any `model.generate`."""

import warnings
from typing import Any

from torch import Tensor
from transformers import LogitsProcessor

from glibguard.backends.local.energy_log import PASS_THE_MODEL, EnergyLog
from glibguard.backends.local.generate_loop import calling_loop, require_readable_loop
from glibguard.backends.local.generation_rules import eos_ids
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
        self._log: EnergyLog | None = None
        self._call: Any = None

    def __deepcopy__(self, memo: Any) -> EnergyLogitsProcessor:
        # A copy is for another sequence, so it starts afresh. Above all it must not copy the model.
        return EnergyLogitsProcessor(self._model)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        loop = calling_loop(self)
        if loop is None:
            self._log = None
            return scores
        if self._log is None or self._call is not loop.processors:
            self._log, self._call = EnergyLog(self._model, loop), loop.processors
        self._log.add(loop)
        return scores

    def traces(self, sequences: Any) -> list[Trace]:
        """One trace for each row that the latest `generate` returned, up to and including its end-of-sequence token."""
        if self._log is None:
            raise InputError(
                "The processor has seen no generate call whose raw logits it can vouch for. "
                "Pass it as model.generate(..., logits_processor=[processor]) first."
            )
        traces = self._log.traces(getattr(sequences, "sequences", sequences), after_eos=True)
        eos = eos_ids(self._log.config)
        if any(not trace.complete and trace.token_ids[-1] not in eos for trace in traces if trace.token_ids):
            warnings.warn(
                f"No step followed the last token, so its spilled energy is NaN. {PASS_THE_MODEL}, to get it.",
                stacklevel=2,
            )
        return traces
