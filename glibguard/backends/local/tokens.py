"""Between messages and token ids, by way of the model's chat template."""

import re
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from glibguard.backends.local.markers import TurnMarkers
from glibguard.backends.local.output_parser import THINK_TAGS, ReasoningFormat, is_markup, reasoning_format
from glibguard.backends.local.templates import TemplateSupport, with_short_ids
from glibguard.backends.local.tokenizer_adapters import IMAGE, as_template_reads, standard_tokenizer
from glibguard.backends.local.vision import Vision
from glibguard.errors import InputError
from glibguard.text.structure import answer_start
from glibguard.turn.generation import THINK
from glibguard.turn.messages import Message, images_in, parts_of, with_parts
from glibguard.turn.request import Decoding

#: Ends the turn of a base model, which would otherwise go on to ask itself questions.
BASE_MODEL_STOP = "\nQuestion:"
_BASE_MODEL_LABELS = {"system": "", "user": "Question: ", "assistant": "Answer: ", "tool": "Result: "}
# A Unicode noncharacter, reserved for a program's own use. It marks where to cut a prompt before tokenising it.
_CUT = "\ufdd0"
# Enough tokens to hold what opens a thought or a header, even at one byte each.
_TAIL_TOKENS = 16


class Codec:
    """A tokenizer as the guard uses it. It never sets padding or truncation, so it leaves the tokenizer as it was."""

    def __init__(self, tokenizer: Any, encoder_decoder: bool = False, template: Any = None) -> None:
        """`template` is a processor's chat template, which outranks the tokenizer's."""
        self.tokenizer = standard_tokenizer(tokenizer)
        self._processor_template = _default(template)
        self._encoder_decoder = encoder_decoder
        self._lock = threading.Lock()

    @property
    def template(self) -> str:
        """The chat template's source, or "" for a base model."""
        return str(self._processor_template or self.tokenizer.chat_template or "")

    @property
    def stop(self) -> tuple[str, ...]:
        """Stop strings that our own prompt format needs."""
        return () if self.template or self._encoder_decoder else (BASE_MODEL_STOP,)

    def encode(self, text: str) -> list[int]:
        """The ids of plain text. Something that looks like a control token in it stays text."""
        return self._encode(self._escape_controls(text))

    def decode(self, ids: Sequence[int], *, special: bool = False) -> str:
        """The text of these ids, without control tokens unless `special`."""
        text = self.tokenizer.decode(list(ids), skip_special_tokens=not special, clean_up_tokenization_spaces=False)
        return str(text)

    def prompt(self, messages: Sequence[Message], decoding: Decoding) -> list[int]:
        """The ids that ask the model for the next turn."""
        ids = self._encode(self._render(self._escape_controls(list(messages)), decoding))
        # A chat template writes its own BOS.
        before, after = ([], []) if self.template else self._special_ids
        return [*before, *ids, *after]

    def image_prompt(
        self, messages: Sequence[Message], decoding: Decoding, vision: Vision
    ) -> tuple[list[int], Mapping[str, Any]]:
        """`prompt` for messages with images, and the images' tensors."""
        template = _default(vision.processor.chat_template or self.tokenizer.chat_template)
        if not template:
            raise InputError("This model has no chat template to place an image by. Use guard.generate() with it.")
        marked = [
            with_parts(m, (part.replace(IMAGE, "") if isinstance(part, str) else IMAGE for part in parts_of(m)))
            for m in messages
        ]
        # A processor takes the prompt whole, so a space has to break up any control token in a user's text.
        text = self._render(self._escape_controls(marked), decoding, template).replace(_CUT, " ")
        with self._lock:
            return vision.process(text, images_in(messages))

    def opens_thinking(self, prompt: Sequence[int]) -> bool:
        """Whether the prompt ends by opening a reasoning block."""
        return self._tail(prompt).endswith((THINK, self.reasoning.opening.strip()))

    def opens_header(self, prompt: Sequence[int]) -> bool:
        """Whether the prompt ends inside a message's header, which the model goes on to finish."""
        header = self.reasoning.header
        return bool(header) and self._tail(prompt).endswith((header, f"{header}assistant"))

    def end_of_thinking(self, *, may_call: bool = False) -> list[int]:
        """The ids that close a thought. Unless the model `may_call` a tool, they leave it nothing but to answer."""
        return self._encode(self.reasoning.closing + self.reasoning.answering * (not may_call))

    def answering(self, prompt: Sequence[int]) -> list[int]:
        """The prompt, with any thought or header that it leaves open brought to where an answer's text begins."""
        if self.opens_thinking(prompt):
            return [*prompt, *self.end_of_thinking()]
        return [*prompt, *(self._encode(self.reasoning.answering) if self.opens_header(prompt) else ())]

    @cached_property
    def reasoning(self) -> ReasoningFormat:
        """How this model sets its reasoning apart."""
        return reasoning_format({token.content for token in self.tokenizer.added_tokens_decoder.values()})

    @cached_property
    def markup(self) -> dict[int, str]:
        """The control tokens that give a reply its structure, by id."""
        added = self.tokenizer.added_tokens_decoder.items()
        return {
            i: token.content for i, token in added if is_markup(token.content, self.reasoning, special=token.special)
        }

    def messages(self, ids: Sequence[int]) -> list[Message]:
        """The conversation in an already tokenised prompt: `prompt` in reverse, as far as its markers allow."""
        found = self._markers.split(self.decode(ids, special=True))
        if any(message["role"] == "user" for message in found):
            return found
        return [{"role": "user", "content": self.decode(ids)}]

    def _tail(self, prompt: Sequence[int]) -> str:
        return self.decode(prompt[-_TAIL_TOKENS:], special=True).rstrip()

    def _render(self, messages: list[Message], decoding: Decoding, for_images: str = "") -> str:
        tools = self._escape_controls(list(decoding.tools))
        if self.reasoning is not THINK_TAGS:
            # Earlier replies were served with their reasoning in a markup that this model does not know.
            messages = [_without_reasoning(message) for message in messages]
        if "[TOOL_CALLS]" in self.template:
            messages = with_short_ids(messages)
        messages = self._escape_controls(self._support.fit(messages, tools))
        if not (self.template or for_images):
            if self._encoder_decoder:
                return "\n".join(message["content"] for message in messages)
            return "".join(f"{_BASE_MODEL_LABELS[m['role']]}{m['content']}\n" for m in messages) + "Answer:"
        effort, own = decoding.reasoning_effort, self._escape_controls(dict(decoding.chat_template_kwargs))
        switches = {} if effort is None else dict.fromkeys(("enable_thinking", "thinking"), effort != "none")
        level = {"reasoning_effort": effort} if effort and (effort != "none" or self._accepts_effort_none) else {}
        return self._apply(messages, tools if self._support.tools else [], {**switches, **level, **own}, for_images)

    @cached_property
    def _support(self) -> TemplateSupport:
        return (
            TemplateSupport.probe(lambda messages, tools: self._apply(messages, tools, {}))
            if self.template
            else TemplateSupport()
        )

    @cached_property
    def _accepts_effort_none(self) -> bool:
        """Whether the template takes "none" as a level of reasoning. For some it is only a switch."""
        try:
            return bool(self._apply([{"role": "user", "content": "?"}], [], {"reasoning_effort": "none"}))
        except InputError:
            return False

    def _apply(self, messages: list[Message], tools: list[Any], options: dict[str, Any], for_images: str = "") -> str:
        try:
            template = for_images or self._processor_template
            arguments = {"tools": tools or None, "add_generation_prompt": True, "chat_template": template, **options}
            messages = as_template_reads(messages, template or self.template, with_images=bool(for_images))
            return str(self.tokenizer.apply_chat_template(messages, tokenize=False, **arguments))
        except Exception as error:
            raise InputError(
                f"The model's chat template refused these messages: {error}. Change them to fit."
            ) from None

    def _encode(self, text: str) -> list[int]:
        with self._lock:
            parts = self.tokenizer(text.split(_CUT), add_special_tokens=False, verbose=False)["input_ids"]
        return [token for part in parts for token in part]

    def _escape_controls(self, value: Any) -> Any:
        """Put a cut inside each control token in a user's text, so that it is tokenised as text and ends no turn."""
        if isinstance(value, str):
            return self._controls.sub(lambda found: found[0][0] + _CUT + found[0][1:], value)
        if isinstance(value, list):
            return [self._escape_controls(item) for item in value]
        return {key: self._escape_controls(item) for key, item in value.items()} if isinstance(value, dict) else value

    @cached_property
    def _controls(self) -> re.Pattern[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        return re.compile("|".join(re.escape(token.content) for token in added if token.special) or "(?!)")

    @cached_property
    def _special_ids(self) -> tuple[list[int], list[int]]:
        """The ids that the tokenizer puts before and after any text."""
        bare = self._encode("a")
        with self._lock:
            full = self.tokenizer("a")["input_ids"]
        start = full.index(bare[0])
        return full[:start], full[start + len(bare) :]

    @cached_property
    def _markers(self) -> TurnMarkers:
        return TurnMarkers(self._render, self._controls)


def _default(templates: Any) -> Any:
    return templates.get("default") if isinstance(templates, dict) else templates


def _without_reasoning(message: Message) -> Message:
    text = message["content"]
    return {**message, "content": text[answer_start(text) :].lstrip()} if message["role"] == "assistant" else message
