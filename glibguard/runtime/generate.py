"""`GuardedGenerator.generate`: `model.generate` writes the drafts, and the guard goes on from its cache.

A plain greedy call is decoded as `ask` would do it, so that its samples share the draft's passes.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from glibguard.backends.base import Backend
from glibguard.backends.driver import ProgramRunner, Task
from glibguard.backends.local.backend import LocalBackend
from glibguard.backends.local.generate_call import GenerateCall
from glibguard.backends.local.generation_rules import Rules, copied, eos_ids, read_rules, stop_strings
from glibguard.backends.local.jobs import Job
from glibguard.backends.local.model_call import CACHE_NAMES, cache_in, refuse_call_back
from glibguard.backends.local.processor import EnergyLogitsProcessor
from glibguard.backends.local.sampler import cut_at_stop
from glibguard.backends.local.session import LocalSession
from glibguard.backends.local.vision import TEXT_INPUTS, digest_of, media_inputs, why_unsupported
from glibguard.errors import GlibGuardError, InputError
from glibguard.pipeline import Checker
from glibguard.runtime.attempt import Attempt
from glibguard.runtime.generate_output import HeldStreamer, served_tokens, withhold
from glibguard.turn.conversation import as_choices, as_passages, read_turn
from glibguard.turn.generation import FinishReason, Generation
from glibguard.turn.messages import Message, last_asked, parts_of, with_parts
from glibguard.turn.request import Decoding, Request
from glibguard.turn.trace import Trace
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


def guarded_generate(
    backend: Backend,
    checker: Checker,
    deliver: Callable[[Verdict | GlibGuardError | None, float], Verdict],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Run `model.generate(*args, **kwargs)`, check every row, and withhold those that the policy abstains on."""
    if isinstance(backend, LocalBackend):
        refuse_call_back(backend.model)
    options = {**dict(zip(_POSITIONAL, args, strict=False)), **kwargs}
    streamer, given_cache = options.pop("streamer", None), cache_in(options)
    served = False
    try:
        if not isinstance(backend, LocalBackend):
            raise InputError("generate() takes token ids, so it needs a local model. With a server, call ask().")
        started, call = time.perf_counter(), _GuardedCall(backend, checker, options)
        if streamer is None and call.is_plain:
            log = call.inner.log
            assert log.prompts is not None
            return served_tokens(log.prompts.ids, [deliver(call.decode(), started)], log, backend.codec)
        held = None if streamer is None else HeldStreamer(streamer, backend.codec, call.may_flow())
        output, outcomes = call.run(held)
        verdicts = [deliver(outcome, started) for outcome in outcomes]
        result = withhold(output, verdicts, call.inner.log, backend.codec)
        if held:
            held.finish(getattr(result, "sequences", result)[:, call.inner.log.width :])
        served = all(verdict.action is not Action.ABSTAIN for verdict in verdicts)
        return result
    finally:
        if given_cache is not None and not served:
            # The caller's own cache holds the draft. An empty one is filled again by the next call.
            given_cache.reset()
        if streamer is not None:
            streamer.end()


class _GuardedCall:
    """One call of `generate`, from its arguments to an outcome for each row."""

    def __init__(self, backend: LocalBackend, checker: Checker, options: dict[str, Any]) -> None:
        self._backend, self._checker = backend, checker
        context, choices, seed = (options.pop(name, None) for name in ("context", "choices", "seed"))
        self._options, self._decoding = options, Decoding(seed=seed)
        self._prompts = _prompt_ids(options)
        for prompt in self._prompts:
            backend.room_after(len(prompt))
        passages = as_passages(context)
        self._messages = _conversations(backend, self._prompts, options)
        self._turns = [read_turn(m, passages, as_choices(choices)) for m in self._messages]
        self.inner = GenerateCall(backend.model, options, len(self._prompts), checker.policy.max_samples > 0)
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
        if len(self._turns) > 1 or self._checker.needs_check(self._turns[0]):
            return None
        return self._backend.codec.opens_thinking(self._prompts[0])

    @property
    def is_plain(self) -> bool:
        """Whether `decode` gives what `model.generate` would, which reads padding and writes past the window."""
        log = self.inner.log
        fits = len(self._prompts[0]) == log.width < log.config.max_length <= self._backend.window
        return fits and self.inner.is_plain

    def decode(self) -> Verdict | GlibGuardError | None:
        """The outcome of a plain call's one row."""
        backend, job = self._backend, self._job(0, 0)
        attempt = Attempt(backend, self._checker, job.request)
        job = replace(job, request=replace(job.request, prefetch=attempt.prefetch), one_budget=True)
        task = Task(job.request, attempt.check)
        LocalSession(backend.model, [job], backend.decoder).run(ProgramRunner([task]))
        return task.outcome

    def run(self, streamer: HeldStreamer | None) -> tuple[Any, list[Verdict | GlibGuardError | None]]:
        """The model's own output, and each row's outcome."""
        output = self.inner.run(**({"streamer": streamer} if streamer else {}))
        traces = self.inner.log.traces(getattr(output, "sequences", output), after_eos=False)
        jobs = [self._job(row, row * len(self._prompts) // len(traces)) for row in range(len(traces))]
        jobs = [replace(job, draft=self._draft(job, trace)) for job, trace in zip(jobs, traces, strict=True)]
        tasks = [Task(job.request, Attempt(self._backend, self._checker, job.request).check) for job in jobs]
        LocalSession(self._backend.model, jobs, self.inner.decoder).run(ProgramRunner(tasks))
        return output, [task.outcome for task in tasks]

    def _job(self, row: int, origin: int) -> Job:
        """The job of an output row, which continues prompt number `origin`."""
        backend, log, prompt = self._backend, self.inner.log, self._prompts[origin]
        decoding = replace(self._decoding, max_new_tokens=max(1, log.config.max_length - log.width))
        request = Request(self._messages[origin], self._turns[origin], decoding, trims=False)
        rules = partial(self._sample_rules, row, origin)
        room, thinks = backend.room_after(len(prompt)), backend.codec.opens_thinking(prompt)
        return Job(request, backend.codec, backend.shared, prompt, room, thinks, rules)

    def _sample_rules(self, row: int, origin: int, for_draft: bool) -> Rules:
        model, given, log = self._backend.model, self._options, self.inner.log
        prompts = log.prompts
        assert prompts is not None
        skipped = {*TEXT_INPUTS, *CACHE_NAMES, *_POSITIONAL[2:], "encoder_outputs", "tokenizer", "assistant_tokenizer"}
        skipped |= media_inputs(given).keys()
        options = {name: value for name, value in given.items() if name not in skipped} | self._constraints
        options |= {"do_sample": False, "max_new_tokens": log.config.max_length - log.width}
        options["eos_token_id"] = sorted(eos_ids(log.config)) or None
        if allowed := given.get("prefix_allowed_tokens_fn"):
            options["prefix_allowed_tokens_fn"] = lambda _, ids: allowed(origin, ids)
        # Processors see the same padded prompt as they did for the draft.
        place = slice(log.prompt_row(row), log.prompt_row(row) + 1)
        ids = prompts.ids[place]
        if prompts.encoded is not None:
            options["decoder_input_ids"], ids = ids, ids.new_tensor([self._prompts[origin]])
        elif prompts.embeds is not None:
            options["inputs_embeds"], options["attention_mask"] = prompts.embeds[place], prompts.mask[place]
        else:
            options["attention_mask"] = prompts.mask[place, -ids.shape[1] :]
        return read_rules(model, ids, options, stop_strings(log.config.stop_strings))

    def _draft(self, job: Job, trace: Trace) -> Generation:
        config, written = self.inner.log.config, job.detokenizer()
        eos, stop = eos_ids(config), stop_strings(config.stop_strings)
        ended = stopped = False
        for token in trace.token_ids or ():
            written.push(token, silent=token in eos or stopped)
            stopped = stopped or cut_at_stop(written, stop)
            ended = token in eos or stopped
        written.flush()
        limited = len(trace) >= job.request.decoding.max_new_tokens or config.max_time is not None
        reason = FinishReason.LENGTH if limited and not ended else FinishReason.STOP
        return job.generation(replace(trace, tokens=tuple(written.tokens)), reason)


def _conversations(
    backend: LocalBackend, prompts: Sequence[Sequence[int]], options: Mapping[str, Any]
) -> list[tuple[Message, ...]]:
    """Each prompt's messages. The tensors do not say whose images they hold, so one digest stands for them all."""
    inputs, config = media_inputs(options), backend.model.config
    marks = {getattr(config, f"{kind}_token_id", None) for kind in ("image", "video")} - {None}
    marked = [not marks.isdisjoint(prompt) for prompt in prompts]
    if inputs and (why := why_unsupported(backend.model, inputs)):
        raise InputError(f"{why} EnergyLogitsProcessor alone can still record such a call.")
    if inputs and (options.get("inputs_embeds") is not None or cache_in(options) is not None):
        raise InputError("With images, generate() needs the whole prompt as ids. Leave out inputs_embeds and caches.")
    if any(marked) and not inputs and cache_in(options) is None:
        raise InputError("The prompt has a place for an image, and no pixels. Pass all that the processor returns.")
    conversations, image = [backend.codec.messages(prompt) for prompt in prompts], digest_of(inputs)
    for messages, has_mark in zip(conversations, marked, strict=True):
        if inputs and (has_mark or not any(marked)):
            last = last_asked(messages)
            messages[last] = with_parts(messages[last], [image, *parts_of(messages[last])])
    return list(map(tuple, conversations))


def _prompt_ids(options: Mapping[str, Any]) -> list[list[int]]:
    """Each prompt without its padding. A prompt given as embeddings has no ids, and so no question to read."""
    ids = next((options[name] for name in ("inputs", "input_ids") if options.get(name) is not None), None)
    if ids is None and options.get("inputs_embeds") is not None:
        return [[] for _ in options["inputs_embeds"]]
    if not isinstance(ids, Tensor) or ids.ndim != 2 or not ids.numel():
        raise InputError("The prompt is empty or is not a batch of ids. Pass **tokenizer(text, return_tensors='pt').")
    mask = options.get("attention_mask")
    kept = torch.ones_like(ids) if mask is None else mask[:, -ids.shape[1] :]
    return [row[keep.bool()].tolist() for row, keep in zip(ids, kept, strict=True)]
