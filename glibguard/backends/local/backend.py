"""A transformers model as a `Backend`."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch

from glibguard.backends.local.generation_rules import Rules, read_rules, stop_strings
from glibguard.backends.local.grammar import GRAMMAR_OPTIONS, Grammars, ReplyFormat
from glibguard.backends.local.jobs import Job
from glibguard.backends.local.loading import load_generator, processor_loader
from glibguard.backends.local.model_call import input_device, unwrap
from glibguard.backends.local.output_parser import THINK_TAGS
from glibguard.backends.local.row_decoder import RowDecoder
from glibguard.backends.local.sampler import Decoder
from glibguard.backends.local.session import LocalSession
from glibguard.backends.local.tokens import Codec
from glibguard.backends.local.tree_decoder import TreeDecoder, suits_tree
from glibguard.backends.local.vision import Vision
from glibguard.errors import ContextLengthError, GlibGuardError, InputError
from glibguard.models.hardware import release_threads
from glibguard.models.onednn import allow_packing_if_mapped
from glibguard.turn.generation import END_THINK
from glibguard.turn.messages import Message, images_in
from glibguard.turn.request import Decoding, Request
from glibguard.turn.trace import COLUMNS

_NO_WINDOW = 10**9
_GENERATE_ONLY = ("num_beams", "num_return_sequences", "assistant_model", "prompt_lookup_num_tokens", "streamer")


class LocalBackend:
    """Runs a model that is loaded in this process, without changing it or its tokenizer."""

    batch_size = 32
    concurrency = 1

    def __init__(self, model: Any, tokenizer: Any) -> None:
        """For a model that reads images, `tokenizer` is its processor."""
        processor = tokenizer if hasattr(tokenizer, "image_processor") else None
        tokenizer = getattr(processor, "tokenizer", tokenizer)
        if not hasattr(model, "generate") or not hasattr(tokenizer, "convert_ids_to_tokens"):
            raise InputError(
                "GuardedGenerator takes a loaded transformers model and its tokenizer or processor. "
                "To load them by name, use GuardedGenerator.from_pretrained(name)."
            )
        self.model = model
        allow_packing_if_mapped(model)
        # The thread that loaded the model may never run it.
        release_threads()
        self.codec = Codec(tokenizer, model.config.is_encoder_decoder, getattr(processor, "chat_template", None))
        self._grammars = Grammars(self.codec)
        self._vision = None if processor is None else Vision(model, lambda: processor)
        #: What was pinned when the model was loaded by name.
        self._pinned: dict[str, str] = {}

    @classmethod
    def from_pretrained(cls, name: str, *, image_options: Mapping[str, Any] | None = None, **options: Any) -> Self:
        """Load by name or path, with the options of `load_generator`. `image_options` are its image processor's."""
        if not isinstance(image_options, Mapping | None):
            raise InputError("image_options must be a dictionary, such as {'do_image_splitting': False}.")
        self = cls(*load_generator(name, **options))
        if load := processor_loader(self.model, name, image_options, options):
            self._vision = Vision(self.model, load)
            if image_options:
                self._vision.processor  # noqa: B018 - loading it now refuses a bad option before any request
                self._pinned["image_options"] = json.dumps(dict(image_options), sort_keys=True, default=str)
        if options.get("revision"):
            self._pinned["revision"] = str(options["revision"])
        return self

    @property
    def shared(self) -> tuple[Any, ...]:
        """What a deep copy of a user's logits processors must not copy."""
        return self.model, unwrap(self.model), self.codec.tokenizer

    @property
    def device(self) -> str:
        """Where the model's inputs go."""
        return str(input_device(self.model))

    @property
    def window(self) -> int:
        """The most tokens that the model can hold."""
        return getattr(self.model.config.get_text_config(), "max_position_embeddings", None) or _NO_WINDOW

    @property
    def identity(self) -> Mapping[str, str]:
        model = self.model
        name = str(model.config.name_or_path)
        adapters = model.active_adapters if getattr(model, "peft_config", None) else ()
        quantisation = getattr(model.config, "quantization_config", None)
        settings = quantisation.to_dict() if quantisation and hasattr(quantisation, "to_dict") else quantisation or {}
        bits = settings.get("bits") or (
            4 if settings.get("load_in_4bit") else 8 if settings.get("load_in_8bit") else ""
        )
        method = settings.get("quant_method", "none")
        return {
            # A folder's name says which model it holds. Its place on disk does not.
            "model": Path(name).name if Path(name).is_absolute() else name,
            "adapter": self._describe_adapters(adapters() if callable(adapters) else adapters),
            "quantisation": f"{getattr(method, 'value', method)} {bits}".strip(),
            "template": hashlib.sha256(self.codec.template.encode()).hexdigest()[:12],
            "signals": ",".join(COLUMNS),
            **self._pinned,
        }

    def _describe_adapters(self, names: Sequence[str]) -> str:
        """Most adapters are called "default", so their weights tell them apart."""
        if not names:
            return "none"
        digest = hashlib.sha256()
        for key, weight in self.model.named_parameters():
            if any(f".{name}." in key for name in names):
                digest.update(weight.detach().flatten()[:64].to(torch.bfloat16).float().cpu().numpy().tobytes())
        return f"{','.join(names)} {digest.hexdigest()[:12]}"

    def open(self, requests: Sequence[Request]) -> LocalSession:
        jobs = [self._prepare(request) for request in requests]
        return LocalSession(self.model, jobs, self.decoder, self._prepare)

    def _prepare(self, request: Request) -> Job | GlibGuardError:
        try:
            return self._job(request)
        except GlibGuardError as error:
            return error

    def decoder(self, jobs: Mapping[int, Job]) -> Decoder:
        """A decoder for these jobs, of the kind that suits the model."""
        if suits_tree(self.model):
            return TreeDecoder(self.model, {job_id: job.prompt for job_id, job in jobs.items()})
        return RowDecoder.prefill(self.model, jobs)

    def room_after(self, prompt_tokens: int, needed: int = 1) -> int:
        """How many tokens can follow a prompt. Refuses a prompt that leaves fewer than `needed`."""
        separate = self.model.config.is_encoder_decoder
        room = self.window - (1 if separate else prompt_tokens)
        if prompt_tokens > self.window or room < needed:
            raise ContextLengthError(
                f"The prompt has {prompt_tokens:,} tokens and the answer needs {needed:,}, but the model's context "
                f"window holds {self.window:,}. Shorten the prompt, its history or its context."
            )
        return room

    def _prompt(self, messages: Sequence[Message], decoding: Decoding) -> tuple[list[int], Mapping[str, torch.Tensor]]:
        """The prompt's ids, and its images' tensors."""
        if not images_in(messages):
            return self.codec.prompt(messages, decoding), {}
        if self._vision is not None:
            return self.codec.image_prompt(messages, decoding, self._vision)
        if "image" in getattr(self.model, "input_modalities", ()):
            raise InputError("An image needs the model's processor. Use GuardedGenerator(model, processor).")
        raise InputError(
            f"{self.identity['model'] or 'This model'} reads only text, and the prompt has an image. Remove it, or "
            "use a vision model, such as HuggingFaceTB/SmolVLM-256M-Instruct."
        )

    def _job(self, request: Request) -> Job:
        decoding = request.decoding
        if refused := [name for name in _GENERATE_ONLY if decoding.extra.get(name, 1) != 1]:
            raise InputError(f"{refused[0]} is an option of guard.generate() alone. Remove it, or call that.")
        form = ReplyFormat.of(decoding)
        prompt, images = self._prompt(form.with_schema(request.messages) if form else request.messages, decoding)
        # Skip the reasoning before a given answer, and before a grammar unless it is in <think> tags, which the
        # grammar can wait out.
        given = request.answer is not None and END_THINK not in request.answer
        if given or (form and self.codec.reasoning is not THINK_TAGS):
            prompt = self.codec.answering(prompt)
        answer: list[int] = []
        if request.answer is not None:
            # A base model's prompt ends in "Answer:", after which it expects a space.
            answer = self.codec.encode(" " * bool(self.codec.stop) + request.answer)
            answer = answer or self.codec.encode(" ")
        room = self.room_after(len(prompt), max(1, len(answer)))
        config = self.model.generation_config
        stop = (*(decoding.stop or stop_strings(config.stop_strings)), *self.codec.stop)

        def rules(for_draft: bool) -> Rules:
            warping = {"temperature": float(decoding.temperature), "top_p": decoding.top_p, "top_k": 0}
            options = {**(warping if for_draft else {}), **decoding.extra, "do_sample": for_draft}
            options = {name: value for name, value in options.items() if name not in GRAMMAR_OPTIONS}
            options["max_new_tokens"] = min(decoding.max_new_tokens, room)
            if config.eos_token_id is None:
                options.setdefault("eos_token_id", self.codec.tokenizer.eos_token_id)
            plain = read_rules(self.model, torch.tensor([prompt], device=input_device(self.model)), options, stop)
            return self._grammars.constrained(plain, form, self.codec.opens_thinking(prompt)) if form else plain

        thinks = request.answer is None and self.codec.opens_thinking(prompt)
        job = Job(request, self.codec, self.shared, prompt, room, thinks, rules, answer, images=images)
        if request.answer is None or decoding.extra:
            job.sample_rules  # noqa: B018 - reading them now refuses a bad option before any decoding
        return job
