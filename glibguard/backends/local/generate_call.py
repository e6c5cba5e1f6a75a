"""Making a `model.generate` call and recording it, by public routes alone.

A dry run gives the call's settings, a forward hook its raw logits, a logits processor the tokens so far, and a stopping
criterion which rows have ended.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from transformers import (
    EosTokenCriteria,
    GenerationMixin,
    LogitsProcessorList,
    StoppingCriteriaList,
    StopStringCriteria,
)

from glibguard.backends.local.energies import require_finite
from glibguard.backends.local.energy_log import CallRecord, prompt_batch
from glibguard.backends.local.generation_rules import dry_run, stop_strings
from glibguard.backends.local.hooks import watching
from glibguard.backends.local.longrope import for_generate
from glibguard.backends.local.model_call import CACHE_NAMES, cache_in, own_generate
from glibguard.backends.local.rows import RowDecoder, for_rows
from glibguard.backends.local.sampler import Decoder
from glibguard.backends.local.tree import TreeDecoder, can_adopt, suits_tree
from glibguard.backends.local.vision import PictureInputs, beyond_text
from glibguard.models.onednn import inference_view
from glibguard.turn.trace import Trace

# The modes in which every row takes one token from each pass.
_STEPWISE = ("greedy_search", "sample")
_PLAIN_OPTIONS = {
    *("inputs", "input_ids", "attention_mask", "max_new_tokens", "max_length"),
    *("do_sample", "pad_token_id", "eos_token_id"),
}


def _gains_from_view(model: Any) -> bool:
    """Whether `generate` would be faster on a view, and lose nothing: no compiled code, dropout or vision state."""
    compiled = "forward" in vars(model) or hasattr(model, "_orig_mod") or model._compiled_call_impl is not None
    text_only = model.config.get_text_config() is model.config
    return model.device.type == "cpu" and text_only and not (compiled or model.training)


class Recorder:
    """One call. If it `will_sample`, it keeps what the model made of the prompts, so that they are read only once."""

    def __init__(self, model: Any, options: Mapping[str, Any], prompt_count: int, will_sample: bool) -> None:
        model = for_generate(inference_view(model) if _gains_from_view(model) else model)
        self._model, self._options, self._will_sample = model, options, will_sample
        # Given the pictures, a dry run would encode them.
        skipped = (*CACHE_NAMES, "custom_generate", *beyond_text(options))
        settings = {name: value for name, value in options.items() if name not in skipped}
        self._loop = loop = dry_run(model, prompt_count, **{**settings, "token_healing": False})
        configs = (options.get("generation_config"), model.generation_config)
        default = next((config.stop_strings for config in configs if config and config.stop_strings), None)
        loop.config.stop_strings = options.get("stop_strings", default)
        mode = loop.config.get_generation_mode(options.get("assistant_model"))
        self._stepwise = mode in _STEPWISE and options.get("custom_generate") is None
        pictures = PictureInputs.of_call(options, loop.ids.shape[1], len(loop.ids) // prompt_count)
        prompts = prompt_batch(model, loop.ids, loop.model_kwargs, pictures)
        self.record = CallRecord(model, loop.config, loop.ids.shape[1], prompts, cache_in(options) is not None)
        self._unfinished = torch.ones(len(loop.ids), dtype=torch.bool, device=loop.ids.device)
        self._passes = 0
        #: The raw logits of the step that is under way.
        self._logits: Tensor | None = None
        #: The logits that follow the prompts, and a cache that holds the prompts.
        self._first: Tensor | None = None
        self._prompt_cache: Any = None
        self._as_tree = False

    @property
    def is_plain(self) -> bool:
        """Whether the call only wants the greedy tokens after one prompt, which our own decoder writes sooner."""
        model, loop, config = self._model, self._loop, self._loop.config
        stock = "generate" not in vars(model) and type(model).generate is GenerationMixin.generate
        extras = config.return_dict_in_generate or config.stop_strings or config.max_time or loop.processors
        greedy = config.get_generation_mode() == "greedy_search" and not model.generation_config.token_healing
        alone = len(loop.ids) == 1 and self._options.keys() <= _PLAIN_OPTIONS
        return alone and greedy and stock and not extras and _gains_from_view(model) and suits_tree(model)

    def generate(self, **more: Any) -> Any:
        """The model's own output."""
        options = {**self._options, **more}
        if self._stepwise:
            options["logits_processor"] = LogitsProcessorList([*(options.get("logits_processor") or ()), self._step])
            options["stopping_criteria"] = self._watched_criteria()
        try:
            with watching(self._model, self._on_forward):
                return own_generate(self._model, **options)
        except RuntimeError:
            if self.record.steps:
                require_finite(self.record.steps[-1][:, 0].tolist())
            raise

    def decoder(self, drafts: Sequence[Trace], rows: Sequence[int]) -> Decoder:
        """A decoder at the end of these rows' prompts."""
        model, prompts = self._model, self.record.prompts
        assert prompts is not None
        if self._first is None:
            sources = [self.record.source(row) for row in rows]
            if self.record.has_pictures:
                return self.record.reread.only(sources)
            return RowDecoder.read(for_rows(model), prompts.select(sources))
        if self._as_tree:
            lengths = [len(drafts[row]) for row in rows]
            return TreeDecoder.adopt(model, self._prompt_cache, rows, prompts, self._first, lengths)
        batch = replace(prompts, cache=copy.deepcopy(self._prompt_cache)).select(rows)
        return RowDecoder(for_rows(model), batch, self._first[list(rows)])

    def _on_forward(self, inputs: Mapping[str, Any], output: Any) -> None:
        record, cache = self.record, cache_in(inputs)
        self._passes += 1
        if self._passes == 1 and inputs.get("encoder_outputs") is not None:
            given = {**self._loop.model_kwargs, "encoder_outputs": inputs["encoder_outputs"]}
            record.prompts = prompt_batch(self._model, self._loop.ids, given)
        # A prompt may be read in several passes, and a processor such as guidance makes passes on a cache of its own.
        ours = self._logits is None if record.cache is None else cache is record.cache
        if self._stepwise and ours:
            self._logits, record.cache = output.logits[:, -1], cache_in(output)
            if record.has_pictures and record.prompts is not None and not record.steps:
                record.prompts = record.prompts.read_by(inputs.get("position_ids"))

    def _step(self, ids: Tensor, scores: Tensor) -> Tensor:
        """A logits processor that changes nothing."""
        record = self.record
        if self._logits is None:
            # A compiled model can skip hooks. Its rows are then scored by a second pass.
            self._stepwise, record.pending = False, None
        elif self._stepwise:
            if not record.steps:
                self._keep_prompts(ids, self._logits, record.cache)
            record.add(ids, self._logits, self._unfinished)
        return scores

    def _keep_prompts(self, ids: Tensor, logits: Tensor, cache: Any) -> None:
        if self.record.prompts is not None and self.record.prompts.embeds is None:
            # Token healing may have changed them.
            self.record.prompts, self.record.width = replace(self.record.prompts, ids=ids), ids.shape[1]
        if self._will_sample and cache is not None:
            self._as_tree = can_adopt(self._model, cache)
            # Decoding leaves the prompt's part of a full-attention cache alone, but overwrites that of other kinds.
            if self._as_tree or not cache.is_compileable:
                self._first, self._prompt_cache = logits.clone(), cache if self._as_tree else copy.deepcopy(cache)

    def _watched_criteria(self) -> Any:
        """The call's stopping criteria, arranged so that we learn which rows each step ends."""
        # The library's own stay in place, where they override its defaults. They keep no state, so we can ask again.
        given = self._options.get("stopping_criteria") or ()
        stock = [item for item in given if type(item).__module__.startswith("transformers.")]
        custom = StoppingCriteriaList(item for item in given if item not in stock)
        by_row = [item for item in self._loop.criteria if item not in custom]
        by_row = [item for item in by_row if isinstance(item, EosTokenCriteria | StopStringCriteria)]
        stop, tokenizer = stop_strings(self._loop.config.stop_strings), self._options.get("tokenizer")
        if stop and tokenizer is not None and not any(isinstance(item, StopStringCriteria) for item in by_row):
            by_row.append(StopStringCriteria(tokenizer, list(stop)))

        def end_step(ids: Tensor, scores: Any, **kwargs: Any) -> Any:
            ended = custom(ids, scores, **kwargs)
            self._unfinished = self._unfinished & ~(ended | StoppingCriteriaList(by_row)(ids, scores))
            self._logits = None
            return ended

        return StoppingCriteriaList([*stock, end_step])
