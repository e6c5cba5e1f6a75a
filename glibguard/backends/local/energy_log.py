"""The energies of one `model.generate` call, step by step, and the traces that they make."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from glibguard.backends.local.energies import Rows, forced_trace, require_finite, summarise
from glibguard.backends.local.generation_rules import eos_ids
from glibguard.backends.local.model_call import unwrap
from glibguard.backends.local.rows import Batch, RowDecoder, for_rows
from glibguard.backends.local.tree import TreeDecoder, can_adopt
from glibguard.backends.local.vision import PictureInputs, obstacle
from glibguard.errors import InputError
from glibguard.turn.trace import Trace

TAKE_THE_MODEL = "Pass the model, as EnergyLogitsProcessor(model)"


def prompt_batch(
    model: Any, ids: Tensor, model_kwargs: Mapping[str, Any], pictures: PictureInputs | None = None
) -> Batch | None:
    """The prompts of a call's rows, with no cache, from what its decoding loop is given and any `pictures` that it is
    not. `None` if they hold something that a pass of ours would leave out."""
    pictures = pictures or PictureInputs.of_call(model_kwargs, ids.shape[1])
    if pictures and (obstacle(model, pictures.tensors) or model_kwargs.get("inputs_embeds") is not None):
        return None
    encoded = None
    if model_kwargs.get("encoder_outputs") is not None:
        states, mask = model_kwargs["encoder_outputs"][0], model_kwargs.get("attention_mask")
        encoded = (states, ids.new_ones(states.shape[:2]) if mask is None else mask)
    embeds = None if encoded else model_kwargs.get("inputs_embeds")
    if embeds is not None:
        ids = ids[:, :0]
    shape = (ids if embeds is None else embeds).shape[:2]
    mask = model_kwargs.get("decoder_attention_mask" if encoded else "attention_mask")
    return Batch(ids, ids.new_ones(shape) if mask is None else mask, encoded=encoded, embeds=embeds, pictures=pictures)


class CallRecord:
    """What one call of `generate` has shown. If it holds no steps, its rows are scored by a second pass."""

    def __init__(self, model: Any, config: Any, width: int, prompts: Batch | None, cache_is_given: bool) -> None:
        self._model, self._cache_is_given = model, cache_is_given
        self.config = config
        #: How many tokens of each sequence are the prompt's.
        self.width = width
        #: Kept only where there is a model to run them through.
        self.prompts = self._unread = prompts
        #: For each step, [rows, 3]: log-sum-exp, entropy, and whether the row was still going.
        self.steps: list[Tensor] = []
        #: For each step but the latest, [rows, 2]: the chosen token and its logit.
        self.chosen: list[Tensor] = []
        #: The latest step's logits, kept until its token is known.
        self.pending: Tensor | None = None
        #: What the step after the last token needs.
        self.cache: Any = None
        self.model_kwargs: Mapping[str, Any] | None = None

    def add(self, ids: Tensor, logits: Tensor, unfinished: Tensor) -> None:
        """Take the raw logits [rows, vocabulary] that follow `ids`, and which rows are still going."""
        if self.pending is not None:
            self.chosen.append(_chosen(self.pending, ids[:, -1:]))
        self.pending = logits.to(ids.device, torch.float32, copy=True)
        self.steps.append(torch.cat([summarise(self.pending), unfinished[:, None].float()], dim=1))

    @cached_property
    def reread(self) -> RowDecoder:
        """A decoder that has read prompts with pictures anew, for a call that leaves no cache to go on from."""
        assert self._unread is not None
        return RowDecoder.read(for_rows(self._model), self._unread)

    @property
    def has_pictures(self) -> bool:
        """Whether the prompts have any."""
        return self._unread is not None and self._unread.pictures is not None

    def source(self, row: int) -> int:
        """The row of `prompts` that a returned row began as. Beam search starts more rows than it returns."""
        beams: int = self.config.num_beams
        return int(row // self.config.num_return_sequences * beams) if beams > 1 else row

    @torch.no_grad()
    def traces(self, sequences: Tensor, after_eos: bool) -> list[Trace]:
        """`after_eos` says whether the spilled energy of an end-of-sequence token is worth a step."""
        eos, generated = eos_ids(self.config), sequences[:, self.width :]
        if self.pending is None:
            rows = [_until_end(ids, eos, self.config.pad_token_id) for ids in generated.tolist()]
            return [self._second_pass(row, ids, after_eos or ids[-1] not in eos) for row, ids in enumerate(rows)]

        count, steps = generated.shape[1], torch.stack(self.steps, dim=1).cpu()
        # Some devices run one step more than they return.
        if len(generated) != len(steps) or not 0 <= steps.shape[1] - count <= 1:
            raise _other_sequences()
        chosen = torch.stack([*self.chosen, _chosen(self.pending, generated[:, -1:])][:count], dim=1).cpu()
        if not torch.equal(chosen[:, :, 0].long(), generated.cpu()):
            raise _other_sequences()
        # With no end-of-sequence token there is no padding either, and a stopped row just goes on.
        lengths = steps[:, :count, 2].sum(1).long().tolist() if eos else [count] * len(steps)
        rows = [ids[:length] for ids, length in zip(generated.tolist(), lengths, strict=True)]
        wanted = [after_eos or ids[-1] not in eos for ids in rows]
        lse = [steps[row, : len(ids) + wanted[row], 0].tolist() for row, ids in enumerate(rows)]
        unseen = [row for row, ids in enumerate(rows) if wanted[row] and len(lse[row]) == len(ids)]
        if unseen and self._model is not None:
            for row, value in zip(unseen, self._next_step(sequences, unseen), strict=True):
                lse[row].append(value)
        self.cache = self.model_kwargs = None
        for values in lse:
            require_finite(values)
        return [
            Trace.from_logits(ids, chosen[row, :, 1].numpy(), lse[row], steps[row, :, 1].numpy())
            for row, ids in enumerate(rows)
        ]

    def _next_step(self, sequences: Tensor, rows: list[int]) -> list[float]:
        """The log-sum-exp after the last token of these rows."""
        cache, prompts = self.cache, self.prompts
        if cache is None or (cache.is_compileable and not (prompts and can_adopt(self._model, cache))):
            traces = [self._second_pass(row, sequences[row, self.width :].tolist(), True) for row in rows]
            return [trace.pool("spilled", "last") + trace.pool("logit", "last") for trace in traces]
        if cache.is_compileable:
            # A static cache has no room for one more token, so its entries are copied.
            assert self.pending is not None
            decoder = TreeDecoder.adopt(self._model, cache, rows, self._read(sequences), self.pending)
            logits = torch.stack([both[-1] for both in decoder.force(range(len(rows)), sequences[rows, -1:].tolist())])
        else:
            if self.config.return_dict_in_generate or self._cache_is_given:
                cache = copy.deepcopy(cache)
            logits = self._step_on(cache, sequences)[rows, -1]
        return list(logits.float().logsumexp(-1).tolist())

    def _step_on(self, cache: Any, sequences: Tensor) -> Tensor:
        view = for_rows(self._model)
        if self.model_kwargs is None:
            return replace(self._read(sequences), cache=cache).extend(view, sequences[:, -1:])[1]
        # Only the model knows how to go on from a prompt with images or positions of its own.
        kwargs = {name: cache if value is self.cache else value for name, value in self.model_kwargs.items()}
        inputs = unwrap(self._model).prepare_inputs_for_generation(sequences, next_sequence_length=1, **kwargs)
        logits: Tensor = view(**inputs, return_dict=True).logits
        return logits

    def _read(self, sequences: Tensor) -> Batch:
        """All that the model has read: everything but the last token."""
        assert self.prompts is not None
        written = sequences[:, self.width : -1]
        mask = torch.nn.functional.pad(self.prompts.mask, (0, written.shape[1]), value=1)
        return replace(self.prompts, ids=torch.cat([self.prompts.ids, written], dim=1), mask=mask)

    def _second_pass(self, row: int, ids: list[int], next_step: bool) -> Trace:
        if self.prompts is None:
            raise InputError(
                "Beam search and assisted decoding do not show a processor the raw logits of the tokens they return. "
                f"{TAKE_THE_MODEL}, and it will score them by a second pass, for prompts of text and pictures."
            )
        logits: Rows
        if not self.has_pictures:
            logits = self.prompts.force(for_rows(self._model), self.source(row), ids)
        else:
            (logits,) = self.reread.force([self.source(row)], [ids])
        return forced_trace(logits[: len(ids) + next_step], ids)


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
