"""Making a `model.generate` call for the guard: recording its energies, and keeping its cache for the samples."""

import copy
from collections.abc import Mapping
from typing import Any

from torch import Tensor
from transformers import GenerationMixin, LogitsProcessorList

from glibguard.backends.local.batch import Batch, batch_model
from glibguard.backends.local.energies import require_finite
from glibguard.backends.local.energy_log import EnergyLog
from glibguard.backends.local.generate_loop import Loop, calling_loop, dry_run
from glibguard.backends.local.jobs import Job
from glibguard.backends.local.model_call import CACHE_NAMES, cache_in, own_generate
from glibguard.backends.local.row_decoder import RowDecoder
from glibguard.backends.local.sampler import Decoder
from glibguard.backends.local.tree_decoder import TreeDecoder, can_adopt, suits_tree
from glibguard.backends.local.vision import ImageInputs, media_inputs
from glibguard.models.onednn import inference_view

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


class GenerateCall:
    """One call, which it watches as one of its logits processors."""

    def __init__(self, model: Any, options: Mapping[str, Any], prompt_count: int, may_sample: bool) -> None:
        self._model = inference_view(model) if _gains_from_view(model) else model
        self._options, self._may_sample = options, may_sample
        self._planned = loop = self._dry_run(stub_rows=prompt_count)
        self._images = ImageInputs.of_call(options, loop.ids.shape[1], len(loop.ids) // prompt_count)
        self.log = EnergyLog(self._model, loop, self._images)
        #: The prompts with the call's own cache, so that samples need no second prefill.
        self._prefilled: Batch | None = None

    @property
    def is_plain(self) -> bool:
        """Whether the call only wants the greedy tokens after one prompt, which our own decoder writes sooner."""
        model, loop, config = self._model, self._planned, self._planned.config
        stock = "generate" not in vars(model) and type(model).generate is GenerationMixin.generate
        extras = config.return_dict_in_generate or config.stop_strings or config.max_time or loop.processors
        greedy = config.get_generation_mode() == "greedy_search" and not model.generation_config.token_healing
        alone = len(loop.ids) == 1 and self._options.keys() <= _PLAIN_OPTIONS
        return alone and greedy and stock and not extras and _gains_from_view(model) and suits_tree(model)

    def run(self, **more: Any) -> Any:
        """The model's own output."""
        options = {**self._options, **more}
        mode = self._planned.config.get_generation_mode(options.get("assistant_model"))
        if mode in _STEPWISE and options.get("custom_generate") is None:
            options["logits_processor"] = LogitsProcessorList([*(options.get("logits_processor") or ()), self])
        try:
            output = own_generate(self._model, **options)
        except RuntimeError:
            # Sampling from NaN fails with an obscure message.
            if self.log.steps:
                require_finite(self.log.steps[-1][:, 0].tolist())
            raise
        if not self.log.steps and self._model.config.is_encoder_decoder:
            self.log = EnergyLog(self._model, self._dry_run(stub_rows=0))
        return output

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        loop = calling_loop(self)
        if loop is not None and loop.logits is not None:
            if not self.log.steps:
                self._start_log(loop, loop.logits)
            self.log.add(loop)
        return scores

    def decoder(self, jobs: Mapping[int, Job]) -> Decoder:
        """A decoder at the end of these jobs' prompts. A job's id is its row in the output."""
        log, rows = self.log, [self.log.prompt_row(row) for row in jobs]
        assert log.prompts is not None
        if self._prefilled and can_adopt(self._model, self._prefilled.cache):
            lengths = {row: job.draft.token_count for row, job in jobs.items() if job.draft}
            return TreeDecoder.adopt(self._model, self._prefilled, lengths)
        model = batch_model(self._model)
        if self._prefilled or log.prompts.images:
            return RowDecoder(model, (self._prefilled or log.prefilled).fork(rows), list(jobs))
        return RowDecoder(model, log.prompts.select(rows).prefill(model), list(jobs))

    def _dry_run(self, stub_rows: int) -> Loop:
        options = self._options
        # Given the images, a dry run would encode them.
        skipped = (*CACHE_NAMES, *media_inputs(options))
        settings = {name: value for name, value in options.items() if name not in skipped}
        loop = dry_run(self._model, {**settings, "token_healing": False}, stub_rows)
        configs = (options.get("generation_config"), self._model.generation_config)
        default = next((config.stop_strings for config in configs if config and config.stop_strings), None)
        loop.config.stop_strings = options.get("stop_strings", default)
        return loop

    def _start_log(self, loop: Loop, logits: Tensor) -> None:
        """Start over from the real loop, which has the encoder's output and the prompt after any token healing."""
        self.log = log = EnergyLog(self._model, loop, self._images)
        log.cache_is_callers |= cache_in(self._options) is not None
        cache, positions = cache_in(loop.model_kwargs), loop.model_kwargs.get("position_ids")
        if self._may_sample and log.prompts and cache is not None and not cache.is_compileable:
            # Decoding only appends to a full-attention cache, but overwrites the prompt's part of other kinds.
            cache = cache if can_adopt(self._model, cache) else copy.deepcopy(cache)
            positions = None if positions is None else positions[..., : log.width]
            self._prefilled = log.prompts.prefilled(cache, logits[:, None].clone(), positions)
