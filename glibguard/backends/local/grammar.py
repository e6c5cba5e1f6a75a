"""Holding a local model to `response_format` and `tool_choice`, with llguidance.

A grammar only masks the scores that tokens are chosen by. The energies still come from the raw logits.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from llguidance import LLMatcher, LLParserLimits, LLTokenizer
from llguidance.hf import from_tokenizer
from torch import Tensor
from transformers import LogitsProcessorList

from glibguard.backends.local.generation_rules import Rules
from glibguard.backends.local.tokens import Codec
from glibguard.errors import InputError
from glibguard.text.structure import is_thinking
from glibguard.turn.messages import Message, last_asked
from glibguard.turn.request import Decoding

#: The options that are read here, and not by `model.generate`.
GRAMMAR_OPTIONS = ("response_format", "tool_choice")

_ANY_OBJECT = {"type": "object"}
# Given a choice of spacing, a small model may write spaces until its tokens run out.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "coerce_one_of": True}
# llguidance follows references by recursion, and a long chain of them overflows its stack and ends the process.
_MAX_OBJECTS, _MAX_CHARACTERS = 400, 50_000
# Enough to spell the tag that ends a reasoning block.
_TAG_TOKENS = 8


@dataclass(frozen=True)
class ReplyFormat:
    """What a reply must be: a document that fits `schema`, or a call of one of `functions`."""

    schema: Mapping[str, Any] | None
    functions: Sequence[Mapping[str, Any]]

    @classmethod
    def of(cls, decoding: Decoding) -> Self | None:
        """`None` if the reply may be any text."""
        schema, choice = _schema(decoding.extra.get("response_format")), decoding.extra.get("tool_choice", "auto")
        functions = [tool.get("function", tool) for tool in decoding.tools]
        if choice == "auto":
            return None if schema is None else cls(schema, functions)
        match choice:
            case "required" if functions:
                return cls(None, functions)
            case {"function": {"name": name}} if named := [each for each in functions if each.get("name") == name]:
                return cls(None, named)
        raise InputError(
            "tool_choice must be 'auto', 'required' or {'type': 'function', 'function': {'name': ...}}, and the last "
            "two need that tool in tools."
        )

    def with_schema(self, messages: Sequence[Message]) -> list[Message]:
        """The messages with the schema after the question. A model that must guess it is unsure of every value."""
        last, told = last_asked(messages), list(messages)
        if self.schema is not None:
            wanted = f"Give your answer as JSON that fits this schema: {_dumped(self.schema)}"
            told[last] = {**told[last], "content": f"{told[last]['content']}\n\n{wanted}"}
        return told


def _schema(response_format: Any) -> Mapping[str, Any] | None:
    match response_format:
        case None | {"type": "text"}:
            return None
        case {"type": "json_object"}:
            return _ANY_OBJECT
        case {"type": "json_schema", "json_schema": {"schema": Mapping() as schema}}:
            return schema
    raise InputError(
        "response_format must be {'type': 'json_object'} or {'type': 'json_schema', 'json_schema': {'schema': {...}}}."
    )


def _dumped(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    except TypeError, ValueError, RecursionError:
        raise InputError("A schema is not plain JSON data. Pass one such as Model.model_json_schema().") from None


class Grammars:
    """Compiles forms for one tokenizer."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec

    def constrained(self, rules: Rules, form: ReplyFormat, starts_thinking: bool) -> Rules:
        """The rules, with the form's grammar ahead of their own processors."""
        limits = LLParserLimits(verbose_errors=False)
        matcher = LLMatcher(self._tokenizer, self._lark(form), log_level=0, limits=limits)
        if matcher.is_error():
            cause = matcher.get_error().partition("\n")[0]
            raise InputError(f"The schema cannot be enforced: {cause}. Simplify it.")
        ends = (self._tokenizer.eos_tokens, sorted(rules.eos))
        mask = _Mask(matcher, self._codec, *ends, read=rules.head.shape[1], thinking=starts_thinking)
        return replace(rules, processors=LogitsProcessorList([mask, *rules.processors]))

    @cached_property
    def _tokenizer(self) -> LLTokenizer:
        try:
            return from_tokenizer(self._codec.tokenizer)
        except ValueError as error:
            raise InputError(
                f"This model's tokenizer cannot be used with a grammar ({error}). Remove response_format and "
                "tool_choice, and ask for JSON in the prompt."
            ) from None

    def _lark(self, form: ReplyFormat) -> str:
        replies, rules = [] if form.schema is None else [_document(form.schema)], []
        if form.functions:
            replies += ["call", f"{self._tag('<tool_call>')} SPACE? call SPACE? {self._tag('</tool_call>')}"]
            rules.append(f"call: {' | '.join(map(_call, form.functions))}")
        return "\n".join([f"start: SPACE? ({' | '.join(replies)})", *rules, r"SPACE: /[ \n]{1,2}/"])

    def _tag(self, text: str) -> str:
        """A tag as the model writes it, which for some is a token of its own."""
        token = self._codec.tokenizer.get_added_vocab().get(text)
        return _dumped(text) if token is None else f"<[{token}]>"


def _document(schema: Mapping[str, Any]) -> str:
    text = _dumped({**schema, "x-guidance": _LAYOUT})
    if text.count("{") > _MAX_OBJECTS or len(text) > _MAX_CHARACTERS:
        raise InputError(
            f"A schema is over the limit of {_MAX_OBJECTS:,} objects or {_MAX_CHARACTERS:,} characters. Simplify it."
        )
    return f"%json {text}"


def _call(function: Mapping[str, Any]) -> str:
    # The lexer never goes back, so one long literal here would shut out every document that also begins with a brace.
    opening = ("{", '"name"', ": ", _dumped(function.get("name")), ", ", '"arguments"', ": ")
    parameters = function.get("parameters") or {"additionalProperties": False}
    return f'{" ".join(map(_dumped, opening))} {_document({**parameters, **_ANY_OBJECT})} "}}"'


@dataclass
class _Mask:
    """A logits processor for one sequence. It leaves a reasoning block that the prompt opened alone."""

    matcher: LLMatcher
    codec: Codec
    #: The tokens that end a reply for the matcher, and for the model.
    matcher_eos: list[int]
    eos: list[int]
    #: How many of the sequence's ids it has seen.
    read: int
    thinking: bool

    def __deepcopy__(self, memo: object) -> Self:
        return replace(self, matcher=self.matcher.deep_copy())

    def __call__(self, ids: Tensor, scores: Tensor) -> Tensor:
        new, self.read = ids[0, self.read :].tolist(), ids.shape[1]
        if self.thinking:
            tail = self.codec.decode(ids[0, -_TAG_TOKENS:].tolist(), special=True) if new else ""
            self.thinking = is_thinking(tail, starts_thinking=True)
        elif new:
            self.matcher.consume_tokens(new)
        if self.thinking:
            return scores
        known = torch.frombuffer(bytearray(self.matcher.compute_logit_bias()), dtype=torch.uint8) > 0
        known[self.matcher_eos] = False
        # A model may have more logits than its tokenizer has tokens, or fewer.
        allowed = torch.nn.functional.pad(known, (0, scores.shape[-1] - len(known)))
        allowed[self.eos] = not self.matcher.is_error() and self.matcher.is_accepting()
        return scores.masked_fill(~allowed.to(scores.device), -torch.inf)
