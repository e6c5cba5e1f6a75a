"""Telling output constraints, which samples obey, from a narrowing of the distribution, which would make them agree."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor

#: Some constraints forbid a token with a very low score in place of minus infinity.
_FORBIDDEN = -1e4
#: These drop tokens for being unlikely, could push a score below `_FORBIDDEN`, or would cost a pass for nothing.
_NARROWING = (
    transformers.TemperatureLogitsWarper,
    transformers.TopKLogitsWarper,
    transformers.TopPLogitsWarper,
    transformers.TopHLogitsWarper,
    transformers.MinPLogitsWarper,
    transformers.TypicalLogitsWarper,
    transformers.EpsilonLogitsWarper,
    transformers.EtaLogitsWarper,
    transformers.UnbatchedClassifierFreeGuidanceLogitsProcessor,
)


@dataclass(frozen=True)
class _Forbidding:
    """A logits processor that forbids what another one does, and changes no other score."""

    processor: Any

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return scores.masked_fill(self.processor(input_ids, scores.clone()) <= _FORBIDDEN, -torch.inf)


def only_forbidding(processors: Iterable[Any]) -> Iterator[_Forbidding]:
    """These logits processors, without their biases, penalties and truncation."""
    for processor in processors:
        if isinstance(processor, transformers.LogitsProcessorList):
            yield from only_forbidding(processor)
        elif not isinstance(processor, _NARROWING):
            yield _Forbidding(processor)
