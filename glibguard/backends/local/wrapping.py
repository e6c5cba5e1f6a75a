"""`GuardedGenerator.generate`: `model.generate` writes the drafts, and the guard goes on from its cache."""

import copy
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from transformers import LogitsProcessorList

from glibguard.backends.local.backend import LocalBackend
from glibguard.backends.local.calling import CACHE_NAMES, cache_in
from glibguard.backends.local.energies import require_finite
from glibguard.backends.local.jobs import Job
from glibguard.backends.local.peek import Loop
from glibguard.backends.local.processor import TEXT_INPUTS, EnergyLogitsProcessor, Run
from glibguard.backends.local.rows import RowDecoder
from glibguard.backends.local.rules import Rules, copied, eos_ids, read_rules, stop_strings
from glibguard.backends.local.sampler import Decoder, cut_at_stop
from glibguard.backends.local.session import LocalSession
from glibguard.backends.local.tokens import Transcript
from glibguard.backends.local.tree import TreeDecoder, can_adopt
from glibguard.backends.local.withholding import HeldStreamer, withhold
from glibguard.conversation import as_choices, as_passages, read_turn
from glibguard.engine.backend import Backend
from glibguard.engine.driver import Inspector, ProgramRunner, Task
from glibguard.engine.request import Decoding, Request
from glibguard.errors import GlibGuardError, InputError
from glibguard.generation import FinishReason, Generation
from glibguard.models.onednn import inference_view
from glibguard.trace import Trace
from glibguard.verdict import Action, Verdict

_POSITIONAL = (
    "inputs",
    "generation_config",
    "logits_processor",
    "stopping_criteria",
    "prefix_allowed_tokens_fn",
    "synced_gpus",
    "assistant_model",
    "streamer",
)


class _Recorder(EnergyLogitsProcessor):
    """Also keeps what the model made of the prompts, so that samples need not read them again."""

    def __init__(self, model: Any, will_sample: bool) -> None:
        super().__init__(model)
        self._will_sample = will_sample
        self._first: Tensor | None = None
        self._cache: Any = None
        self._as_tree = False

    @property
    def run(self) -> Run:
        """What the call has shown."""
        if self._run is None or self._run.prompts is None:
            raise InputError("This way of decoding cannot be guarded. Use greedy, sampled, beam or assisted decoding.")
        return self._run

    def _begin(self, loop: Loop) -> Run:
        if self._will_sample and loop.logits is not None and loop.cache is not None:
            self._as_tree = can_adopt(self._model, loop.cache)
            # Decoding leaves the prompt's part of a full-attention cache alone, but overwrites that of other kinds.
            if self._as_tree or not loop.cache.is_compileable:
                self._first, self._cache = (
                    loop.logits.clone(),
                    loop.cache if self._as_tree else copy.deepcopy(loop.cache),
                )
        return super()._begin(loop)

    def drafts(self, sequences: Tensor) -> list[Trace]:
        """Each row's trace."""
        return self._traces(sequences, after_eos=False)

    def require_finite(self) -> None:
        """Refuse logits that broke the call."""
        if self._run and self._run.steps:
            require_finite(self._run.steps[-1][:, 0].tolist())

    def decoder(self, drafts: Sequence[Trace], rows: Sequence[int]) -> Decoder:
        """A decoder at the end of these rows' prompts."""
        model, prompts = self._model, self.run.prompts
        assert prompts is not None
        if self._first is None:
            return RowDecoder.read(inference_view(model), prompts.select([self.run.source(row) for row in rows]))
        if self._as_tree:
            return TreeDecoder.adopt(model, self._cache, rows, prompts, self._first, [len(drafts[row]) for row in rows])
        batch = replace(prompts, cache=copy.deepcopy(self._cache)).select(rows)
        return RowDecoder(inference_view(model), batch, self._first[list(rows)])


def guarded_generate(
    backend: Backend,
    checker: Inspector,
    deliver: Callable[[Verdict | GlibGuardError | None, float], Verdict],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Run `model.generate(*args, **kwargs)`, check every row, and withhold those that the policy abstains on."""
    options = {**dict(zip(_POSITIONAL, args, strict=False)), **kwargs}
    streamer, given_cache = options.pop("streamer", None), cache_in(options)
    served = False
    try:
        if not isinstance(backend, LocalBackend):
            raise InputError("generate() takes token ids, so it needs a local model. With a server, call ask().")
        started, call = time.perf_counter(), _Call(backend, checker, options)
        held = None if streamer is None else HeldStreamer(streamer, backend.codec, call.may_flow())
        output, outcomes = call.run(held)
        verdicts = [deliver(outcome, started) for outcome in outcomes]
        result = withhold(output, verdicts, call.recorder.run, backend.codec)
        if held:
            held.finish(getattr(result, "sequences", result)[:, call.recorder.run.width :])
        served = all(verdict.action is not Action.ABSTAIN for verdict in verdicts)
        return result
    finally:
        if given_cache is not None and not served:
            # The caller's own cache has read the draft. An empty one is filled again by the next call.
            given_cache.reset()
            # In transformers 5.17 a reset only zeroes the entries.
            if length := int(given_cache.get_seq_length()):
                given_cache.crop(-length)
        if streamer is not None:
            streamer.end()


class _Call:
    """One call of `generate`, from its arguments to an outcome for each row."""

    def __init__(self, backend: LocalBackend, checker: Inspector, options: dict[str, Any]) -> None:
        self._backend, self._checker = backend, checker
        context, choices, seed = (options.pop(name, None) for name in ("context", "choices", "seed"))
        self._options, self._decoding = options, Decoding(seed=seed)
        self._prompts = _prompt_ids(options)
        for prompt in self._prompts:
            backend.room_after(len(prompt))
        passages = as_passages(context)
        self._messages = [tuple(backend.codec.messages(prompt)) for prompt in self._prompts]
        self._turns = [read_turn(m, passages, as_choices(choices)) for m in self._messages]
        self._needs_check = cache(checker.needs_check)
        self.recorder = _Recorder(backend.model, checker.may_sample)
        # Samples get the user's constraints as they were before the draft moved them on.
        self._constraints = {
            name: copied(
                [item for item in options.get(name) or () if not isinstance(item, EnergyLogitsProcessor)],
                backend.shared,
            )
            for name in ("logits_processor", "stopping_criteria")
        }

    def may_flow(self) -> bool | None:
        """`None` if tokens must be held, and otherwise whether they begin inside a reasoning block."""
        if len(self._turns) > 1 or self._needs_check(self._turns[0]):
            return None
        return self._backend.codec.opens_thinking(self._prompts[0])

    def run(self, streamer: HeldStreamer | None) -> tuple[Any, list[Verdict | GlibGuardError | None]]:
        """The model's own output, and each row's outcome."""
        processors = LogitsProcessorList([*(self._options.get("logits_processor") or ()), self.recorder])
        extra = {"logits_processor": processors, **({"streamer": streamer} if streamer else {})}
        try:
            output = self._backend.model.generate(**{**self._options, **extra})
        except RuntimeError:
            self.recorder.require_finite()
            raise
        sequences, run = getattr(output, "sequences", output), self.recorder.run
        traces = self.recorder.drafts(sequences)
        jobs = [self._job(run, row, row * len(self._prompts) // len(traces)) for row in range(len(traces))]
        jobs = [replace(job, draft=self._draft(run, job, trace)) for job, trace in zip(jobs, traces, strict=True)]
        tasks = [
            Task(job.request, partial(self._checker.check, job.request, needed=self._needs_check(job.request.turn)))
            for job in jobs
        ]
        LocalSession(jobs, self._backend.model.device, partial(self.recorder.decoder, traces)).run(ProgramRunner(tasks))
        return output, [task.outcome for task in tasks]

    def _job(self, run: Run, row: int, origin: int) -> Job:
        backend, prompt = self._backend, self._prompts[origin]
        decoding = replace(self._decoding, max_new_tokens=max(1, run.config.max_length - run.width))
        request = Request(self._messages[origin], self._turns[origin], decoding)
        rules = partial(self._sample_rules, run, row, origin)
        room, thinks = backend.room_after(len(prompt)), backend.codec.opens_thinking(prompt)
        return Job(request, backend.codec, backend.shared, prompt, room, thinks, rules)

    def _sample_rules(self, run: Run, row: int, origin: int, for_draft: bool) -> Rules:
        model, given, prompts = self._backend.model, self._options, run.prompts
        assert prompts is not None
        skipped = {*TEXT_INPUTS, *CACHE_NAMES, *_POSITIONAL[2:], "encoder_outputs", "tokenizer", "assistant_tokenizer"}
        options = {name: value for name, value in given.items() if name not in skipped} | self._constraints
        options |= {"do_sample": False, "max_new_tokens": run.config.max_length - run.width}
        options["eos_token_id"] = sorted(eos_ids(run.config)) or None
        if allowed := given.get("prefix_allowed_tokens_fn"):
            options["prefix_allowed_tokens_fn"] = lambda _, ids: allowed(origin, ids)
        # Processors see the same padded prompt as they did for the draft.
        place = slice(run.source(row), run.source(row) + 1)
        ids = prompts.ids[place]
        if prompts.encoded is not None:
            options["decoder_input_ids"], ids = ids, ids.new_tensor([self._prompts[origin]])
        elif prompts.embeds is not None:
            options["inputs_embeds"], options["attention_mask"] = prompts.embeds[place], prompts.mask[place]
        else:
            options["attention_mask"] = prompts.mask[place, -ids.shape[1] :]
        return read_rules(model, ids, options, stop_strings(run.config.stop_strings))

    def _draft(self, run: Run, job: Job, trace: Trace) -> Generation:
        eos, stop, written = eos_ids(run.config), stop_strings(run.config.stop_strings), Transcript(self._backend.codec)
        ended, length = False, None
        for token in trace.token_ids or ():
            written.push(token, silent=token in eos or length is not None)
            if length is None and cut_at_stop(written, stop):
                length = len(written.text)
            ended = token in eos or length is not None
        written.flush()
        limited = len(trace) >= job.request.decoding.max_new_tokens or run.config.max_time is not None
        reason = FinishReason.LENGTH if limited and not ended else FinishReason.STOP
        return job.generation(replace(trace, tokens=tuple(written.tokens)), reason)


def _prompt_ids(options: Mapping[str, Any]) -> list[list[int]]:
    """Each prompt without its padding. A prompt given as embeddings has no ids, and so no question to read."""
    if other := [name for name, value in options.items() if isinstance(value, Tensor) and name not in TEXT_INPUTS]:
        raise InputError(
            f"The guard checks text, and cannot draw samples for {other[0]}. Use EnergyLogitsProcessor alone."
        )
    ids = next((options[name] for name in ("inputs", "input_ids") if options.get(name) is not None), None)
    if ids is None and options.get("inputs_embeds") is not None:
        return [[] for _ in options["inputs_embeds"]]
    if not isinstance(ids, Tensor) or ids.ndim != 2 or not ids.numel():
        raise InputError("The prompt is empty or is not a batch of ids. Pass **tokenizer(text, return_tensors='pt').")
    mask = options.get("attention_mask")
    kept = torch.ones_like(ids) if mask is None else mask[:, -ids.shape[1] :]
    return [row[keep.bool()].tolist() for row, keep in zip(ids, kept, strict=True)]
