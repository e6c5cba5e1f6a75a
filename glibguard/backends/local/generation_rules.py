"""What constrains and ends a continuation, taken from `model.generate` so that it means the same here."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from transformers import LogitsProcessorList, StoppingCriteriaList

from glibguard.backends.local.constraints import only_forbidding
from glibguard.backends.local.generate_loop import dry_run
from glibguard.backends.local.model_call import accepts, unwrap
from glibguard.errors import InputError

# These shape a sampled draft alone, and transformers warns if it is given them otherwise.
_WARPING = ("temperature", "top_k", "top_p", "min_p", "typical_p")


@dataclass(frozen=True)
class Rules:
    """The rules for continuing one prompt."""

    #: The ids [1, length] that processors see before the continuation.
    head: Tensor
    processors: Any
    criteria: Any
    eos: frozenset[int]
    stop: tuple[str, ...]

    def fork(self, shared: Sequence[object]) -> Self:
        """Rules for one more row. Grammars and the like keep state, so each row gets its own copy of them."""
        processors, criteria = (copied(items, shared) for items in (self.processors, self.criteria))
        return replace(self, processors=LogitsProcessorList(processors), criteria=StoppingCriteriaList(criteria))

    def constraints_only(self) -> Self:
        """Rules for a sample, which is drawn from the model's own distribution over the tokens that are allowed."""
        return replace(self, processors=LogitsProcessorList(only_forbidding(self.processors)))


def copied(items: Sequence[Any], shared: Sequence[object]) -> list[Any]:
    """Deep copies that still share `shared`. An item that cannot be copied, such as one with a lock, is used as is."""
    result = []
    for item in items:
        try:
            result.append(copy.deepcopy(item, {id(thing): thing for thing in shared}))
        except TypeError, RuntimeError:
            result.append(item)
    return result


def stop_strings(value: str | Sequence[str] | None) -> tuple[str, ...]:
    """`GenerationConfig.stop_strings` as a tuple."""
    return (value,) if isinstance(value, str) else tuple(value or ())


def eos_ids(config: Any) -> frozenset[int]:
    """A generation config's end-of-sequence ids."""
    given = config.eos_token_id
    return frozenset(() if given is None else torch.as_tensor(given).flatten().tolist())


def read_rules(model: Any, ids: Tensor, options: Mapping[str, Any], stop: Sequence[str]) -> Rules:
    """The rules under which `model.generate` would continue one prompt."""
    settings = {
        "attention_mask": torch.ones_like(ids),
        "pad_token_id": 0,
        **{name: value for name, value in options.items() if options["do_sample"] or name not in _WARPING},
        "num_beams": 1,
        "num_return_sequences": 1,
        "max_length": None,
    }
    if accepts(model, "position_ids") and not model.config.is_encoder_decoder:
        # Without these, a vision model would compute them, and overwrite the position offsets that it keeps.
        settings.setdefault("position_ids", torch.zeros_like(settings["attention_mask"]))
    try:
        loop = dry_run(unwrap(model), {"inputs": ids, **settings}, stub_rows=1)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The model refused these options: {error} "
            "(Arguments for the chat template go in chat_template_kwargs={...}.)"
        ) from None
    return Rules(loop.ids, loop.processors, options.get("stopping_criteria") or (), eos_ids(loop.config), tuple(stop))
