"""Recording energies inside any `model.generate`."""

import copy
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessor

from glibguard.backends.local.calling import CACHE_NAMES, cache_in, unwrap
from glibguard.backends.local.energies import forced_trace, require_finite, summarise
from glibguard.backends.local.peek import Loop, calling_loop
from glibguard.backends.local.rows import Batch
from glibguard.backends.local.rules import eos_ids
from glibguard.backends.local.tree import TreeDecoder, can_adopt
from glibguard.errors import InputError
from glibguard.models.onednn import inference_view
from glibguard.trace import Trace

_TAKE_THE_MODEL = "Pass the model, as EnergyLogitsProcessor(model)"
#: Tensors that a text-only `generate` call may hold. A second pass would leave out any other, such as an image.
TEXT_INPUTS = frozenset(
    ("inputs", "input_ids", "inputs_embeds", "decoder_input_ids", "negative_prompt_ids", "eos_token_id", "pad_token_id")
) | {
    "attention_mask",
    "decoder_attention_mask",
    "negative_prompt_attention_mask",
    "position_ids",
    "token_type_ids",
    "cache_position",
}


@dataclass
class Run:
    """What one call of `generate` has shown."""

    processors: Any
    config: Any
    #: How many tokens of each sequence are the prompt's.
    width: int
    #: For each step, [rows, 3]: log-sum-exp, entropy, and whether the row was still going.
    steps: list[Tensor] = field(default_factory=list)
    #: For each step but the latest, [rows, 2]: the chosen token and its logit.
    chosen: list[Tensor] = field(default_factory=list)
    #: The latest step's logits, kept until its token is known.
    pending: Tensor | None = None
    #: Kept only where there is a model to run them through.
    prompts: Batch | None = None
    model_kwargs: Mapping[str, Any] | None = None

    def source(self, row: int) -> int:
        """The row of `prompts` that a returned row began as. Beam search starts more rows than it returns."""
        beams: int = self.config.num_beams
        return int(row // self.config.num_return_sequences * beams) if beams > 1 else row


class EnergyLogitsProcessor(LogitsProcessor):
    """Records each generated token's energies from the raw logits, and changes nothing. Use one for each thread.

    On its own it never sees the step after the last token, whose spilled energy is then NaN, and it refuses beam search
    and assisted decoding. Given the `model`, `traces` takes that step, or scores those modes by a second pass.
    """

    def __init__(self, model: Any = None) -> None:
        self._model = model
        self._run: Run | None = None

    def __deepcopy__(self, memo: Any) -> "EnergyLogitsProcessor":
        # A copy is for another sequence, so it starts afresh. Above all it must not copy the model.
        return EnergyLogitsProcessor(self._model)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        loop = calling_loop(self)
        if loop is None:
            self._run = None
            return scores
        if self._run is None or self._run.processors is not loop.processors:
            self._run = self._begin(loop)
        run = self._run
        if loop.logits is not None and loop.unfinished is not None:
            if run.pending is not None:
                run.chosen.append(_chosen(run.pending, input_ids[:, -1:]))
            run.pending = loop.logits.to(input_ids.device, torch.float32, copy=True)
            run.steps.append(torch.cat([summarise(run.pending), loop.unfinished[:, None].float()], dim=1))
            if self._model is not None:
                run.model_kwargs = loop.model_kwargs
        return scores

    def _begin(self, loop: Loop) -> Run:
        run = Run(loop.processors, loop.config, loop.ids.shape[1])
        tensors = {name for name, value in loop.model_kwargs.items() if isinstance(value, Tensor)}
        if self._model is not None and tensors <= TEXT_INPUTS:
            run.prompts = loop.prompts()
        return run

    def traces(self, sequences: Any) -> list[Trace]:
        """One trace for each row that the latest `generate` returned, up to and including its end-of-sequence token."""
        traces = self._traces(getattr(sequences, "sequences", sequences), after_eos=True)
        if self._run and any(
            not t.complete and t.token_ids[-1] not in eos_ids(self._run.config) for t in traces if t.token_ids
        ):
            warnings.warn(
                f"No step followed the last token, so its spilled energy is NaN. {_TAKE_THE_MODEL}, to get it.",
                stacklevel=2,
            )
        return traces

    @torch.no_grad()
    def _traces(self, sequences: Tensor, after_eos: bool) -> list[Trace]:
        """`after_eos` says whether the spilled energy of an end-of-sequence token is worth a step."""
        run = self._run
        if run is None:
            raise InputError(
                "The processor has seen no generate call whose raw logits it can vouch for. "
                "Pass it as model.generate(..., logits_processor=[processor]) first."
            )
        eos, generated = eos_ids(run.config), sequences[:, run.width :]
        if run.pending is None:
            rows = [_until_end(ids, eos, run.config.pad_token_id) for ids in generated.tolist()]
            return [self._second_pass(run, row, ids, after_eos or ids[-1] not in eos) for row, ids in enumerate(rows)]

        count, steps = generated.shape[1], torch.stack(run.steps, dim=1).cpu()
        # Some devices run one step more than they return.
        if len(generated) != len(steps) or not 0 <= steps.shape[1] - count <= 1:
            raise _other_sequences()
        chosen = torch.stack([*run.chosen, _chosen(run.pending, generated[:, -1:])][:count], dim=1).cpu()
        if not torch.equal(chosen[:, :, 0].long(), generated.cpu()):
            raise _other_sequences()
        # With no end-of-sequence token there is no padding either, and a stopped row just goes on.
        lengths = steps[:, :count, 2].sum(1).long().tolist() if eos else [count] * len(steps)
        rows = [ids[:length] for ids, length in zip(generated.tolist(), lengths, strict=True)]
        wanted = [after_eos or ids[-1] not in eos for ids in rows]
        lse = [steps[row, : len(ids) + wanted[row], 0].tolist() for row, ids in enumerate(rows)]
        unseen = [row for row, ids in enumerate(rows) if wanted[row] and len(lse[row]) == len(ids)]
        if unseen and self._model is not None:
            for row, value in zip(unseen, self._next_step(run, sequences, unseen), strict=True):
                lse[row].append(value)
        run.model_kwargs = None
        for values in lse:
            require_finite(values)
        return [
            Trace.from_logits(ids, chosen[row, :, 1].numpy(), lse[row], steps[row, :, 1].numpy())
            for row, ids in enumerate(rows)
        ]

    def _next_step(self, run: Run, sequences: Tensor, rows: list[int]) -> list[float]:
        """The log-sum-exp after the last token of these rows."""
        kwargs = dict(run.model_kwargs or {})
        cache = cache_in(kwargs)
        # A static cache has no room for one more token, so it is copied if it can be, and otherwise made again.
        if cache is not None and cache.is_compileable and run.prompts and can_adopt(self._model, cache):
            assert run.pending is not None
            mask = torch.nn.functional.pad(run.prompts.mask, (0, sequences.shape[1] - run.width - 1), value=1)
            decoder = TreeDecoder.adopt(self._model, cache, rows, Batch(sequences[:, :-1], mask), run.pending)
            forced = decoder.force(range(len(rows)), sequences[rows, -1:].tolist())
            return list(torch.stack([logits[-1] for logits in forced]).float().logsumexp(-1).tolist())
        if cache is None or cache.is_compileable:
            traces = [self._second_pass(run, row, sequences[row, run.width :].tolist(), True) for row in rows]
            return [trace.pool("spilled", "last") + trace.pool("logit", "last") for trace in traces]
        if run.config.return_dict_in_generate or getattr(cache, "_is_user_defined", False):
            kwargs |= {name: copy.deepcopy(cache) for name in CACHE_NAMES if kwargs.get(name) is cache}
        inputs = unwrap(self._model).prepare_inputs_for_generation(sequences, next_sequence_length=1, **kwargs)
        logits = inference_view(self._model)(**inputs, return_dict=True).logits
        return list(logits[rows, -1].float().logsumexp(-1).tolist())

    def _second_pass(self, run: Run, row: int, ids: list[int], next_step: bool) -> Trace:
        if run.prompts is None:
            raise InputError(
                "Beam search and assisted decoding do not show a processor the raw logits of the tokens they return. "
                f"{_TAKE_THE_MODEL}, and it will score them by a second pass, for prompts of text."
            )
        logits = run.prompts.force(inference_view(self._model), run.source(row), ids)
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
