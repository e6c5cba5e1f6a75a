"""The energies of one `model.generate` call, step by step, and the traces that they make."""

import copy
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from glibguard.backends.local.batch import Batch, batch_model
from glibguard.backends.local.energies import forced_trace, require_finite, summarise
from glibguard.backends.local.generate_loop import Loop
from glibguard.backends.local.generation_rules import eos_ids
from glibguard.backends.local.model_call import cache_in, unwrap
from glibguard.backends.local.vision import ImageInputs, why_unsupported
from glibguard.errors import InputError
from glibguard.turn.trace import Trace

PASS_THE_MODEL = "Pass the model, as EnergyLogitsProcessor(model)"


class EnergyLog:
    """What one call of `generate` has shown. If it holds no steps, its rows are scored by a second pass."""

    def __init__(self, model: Any, loop: Loop, images: ImageInputs | None = None) -> None:
        """`loop` has chosen no token yet. `images` are the call's own, which its loop may not hold."""
        self._model, self.config = model, loop.config
        #: How many tokens of each sequence are the prompt's.
        self.width: int = loop.ids.shape[1]
        #: `None` if there is no model to run them, or they hold something that our own passes would leave out.
        self.prompts = None if model is None else _prompts(model, loop, images)
        #: Whether the caller gets the cache, which must then be left as it is.
        self.cache_is_callers = bool(
            loop.config.return_dict_in_generate or getattr(cache_in(loop.model_kwargs), "_is_user_defined", False)
        )
        #: For each step, [rows, 3]: log-sum-exp, entropy, and whether the row was running.
        self.steps: list[Tensor] = []
        #: For each step but the latest, [rows, 2]: the chosen token and its logit.
        self._chosen: list[Tensor] = []
        #: The latest step's logits, kept until its token is known.
        self._pending = Tensor()
        #: What the step after the last token needs.
        self._model_kwargs: Mapping[str, Any] = {}

    def add(self, loop: Loop) -> None:
        """Record a step, if the loop shows its raw logits."""
        if loop.logits is None or loop.unfinished is None:
            return
        if self.steps:
            self._chosen.append(_chosen(self._pending, loop.ids[:, -1:]))
        self._pending = loop.logits.to(loop.ids.device, torch.float32, copy=True)
        self.steps.append(torch.cat([summarise(self._pending), loop.unfinished[:, None].float()], dim=1))
        if self._model is not None:
            self._model_kwargs = loop.model_kwargs

    @cached_property
    def prefilled(self) -> Batch:
        """All the prompts, prefilled anew. Those with images cannot be prefilled one by one."""
        assert self.prompts is not None
        return self.prompts.prefill(batch_model(self._model))

    def prompt_row(self, row: int) -> int:
        """The row of `prompts` that a returned row began as. Beam search starts more rows than it returns."""
        beams: int = self.config.num_beams
        return int(row // self.config.num_return_sequences * beams) if beams > 1 else row

    @torch.no_grad()
    def traces(self, sequences: Tensor, after_eos: bool) -> list[Trace]:
        """`after_eos` says whether the spilled energy of an end-of-sequence token is worth a step."""
        eos, generated = eos_ids(self.config), sequences[:, self.width :]
        if not self.steps:
            rows = [_until_end(ids, eos, self.config.pad_token_id) for ids in generated.tolist()]
            return [self._second_pass(row, ids, after_eos or ids[-1] not in eos) for row, ids in enumerate(rows)]

        count, steps = generated.shape[1], torch.stack(self.steps, dim=1).cpu()
        # Some devices run one step more than they return.
        if len(generated) != len(steps) or not 0 <= steps.shape[1] - count <= 1:
            raise _other_sequences()
        chosen = torch.stack([*self._chosen, _chosen(self._pending, generated[:, -1:])][:count], dim=1).cpu()
        if not torch.equal(chosen[:, :, 0].long(), generated.cpu()):
            raise _other_sequences()
        # With no end-of-sequence token there is no padding either, and a stopped row just goes on.
        lengths = steps[:, :count, 2].sum(1).long().tolist() if eos else [count] * len(steps)
        rows = [ids[:length] for ids, length in zip(generated.tolist(), lengths, strict=True)]
        wanted = [after_eos or ids[-1] not in eos for ids in rows]
        lse = [steps[row, : len(ids) + wanted[row], 0].tolist() for row, ids in enumerate(rows)]
        unseen = [row for row, ids in enumerate(rows) if wanted[row] and len(lse[row]) == len(ids)]
        if unseen and self._model is not None:
            for row, value in zip(unseen, self._final_step(sequences, unseen), strict=True):
                lse[row].append(value)
        self._model_kwargs = {}
        for values in lse:
            require_finite(values)
        return [
            Trace.from_logits(ids, chosen[row, :, 1].numpy(), lse[row], steps[row, :, 1].numpy())
            for row, ids in enumerate(rows)
        ]

    def _final_step(self, sequences: Tensor, rows: list[int]) -> list[float]:
        """The log-sum-exp after the last token of these rows."""
        cache = cache_in(self._model_kwargs)
        # A static cache has no room for one more token.
        if cache is None or cache.is_compileable:
            traces = [self._second_pass(row, sequences[row, self.width :].tolist(), True) for row in rows]
            return [trace.pool("spilled", "last") + trace.pool("logit", "last") for trace in traces]
        own = copy.deepcopy(cache) if self.cache_is_callers else cache
        kwargs = {name: own if value is cache else value for name, value in self._model_kwargs.items()}
        inputs = unwrap(self._model).prepare_inputs_for_generation(sequences, next_sequence_length=1, **kwargs)
        logits = batch_model(self._model)(**inputs, return_dict=True).logits[rows, -1]
        return list(logits.float().logsumexp(-1).tolist())

    def _second_pass(self, row: int, ids: list[int], final_step: bool) -> Trace:
        if self.prompts is None:
            raise InputError(
                "Beam search and assisted decoding do not show a processor the raw logits of the tokens they return. "
                f"{PASS_THE_MODEL}, and it will score them by a second pass, for prompts of text and images."
            )
        prompts = self.prefilled if self.prompts.images else self.prompts
        logits = prompts.force(batch_model(self._model), self.prompt_row(row), ids)
        return forced_trace(logits[: len(ids) + final_step], ids)


def _prompts(model: Any, loop: Loop, images: ImageInputs | None) -> Batch | None:
    given, ids, encoded = loop.model_kwargs, loop.ids, None
    images = images or ImageInputs.of_call(given, ids.shape[1])
    if images and (why_unsupported(model, images.tensors) or given.get("inputs_embeds") is not None):
        return None
    if given.get("encoder_outputs") is not None:
        states, mask = given["encoder_outputs"][0], given.get("attention_mask")
        encoded = (states, ids.new_ones(states.shape[:2]) if mask is None else mask)
    embeds = None if encoded else given.get("inputs_embeds")
    mask = given.get("decoder_attention_mask" if encoded else "attention_mask")
    if mask is None:
        # transformers drops a mask of all ones. It was longer than the ids if a given cache holds the prompt's start.
        length = getattr(loop.config, "_mask_length", None) or (ids if embeds is None else embeds).shape[1]
        mask = ids.new_ones(len(ids), length)
    elif loop.mask_is_ahead:
        mask = mask[:, :-1]
    return Batch(ids if embeds is None else ids[:, :0], mask, encoded=encoded, embeds=embeds, images=images)


def _chosen(logits: Tensor, tokens: Tensor) -> Tensor:
    # A pad token can lie outside the vocabulary, and its logit is never used.
    return torch.cat([tokens.float(), logits.gather(1, tokens.clamp(0, logits.shape[1] - 1))], dim=1)


def _until_end(ids: list[int], eos: frozenset[int], pad: int | None) -> list[int]:
    end = next((i + 1 for i, token in enumerate(ids) if token in eos), len(ids))
    while end > 1 and ids[end - 1] == pad and pad not in eos:
        end -= 1
    return ids[:end]


def _other_sequences() -> InputError:
    return InputError("These are not the sequences of the processor's latest generate call. Pass those, unchanged.")
