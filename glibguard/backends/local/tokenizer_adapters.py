"""Tokenizers and templates that do not take plain chat messages as the rest do."""

from collections.abc import Sequence
from functools import cache
from typing import Any

lazy from mistral_common.integrations.chat_templates.chat_templates import convert_tokenizer_to_chat_template
lazy from transformers.integrations.mistral import convert_tekken_tokenizer
lazy from transformers.utils.chat_template_utils import render_jinja_template

from glibguard.errors import InputError
from glibguard.turn.messages import Message

#: A Unicode noncharacter. It holds an image's place in a text while the messages are fitted to a template.
IMAGE = "\ufdd2"
_PROBE = "\ufdd1"


def standard_tokenizer(tokenizer: Any) -> Any:
    """`tokenizer`, or for a `MistralCommonBackend`, which has no template or control tokens to read, its equal."""
    if not any(kind.__name__ == "MistralCommonBackend" for kind in type(tokenizer).__mro__):
        return tokenizer
    path = str(tokenizer.init_kwargs.get("tokenizer_path") or tokenizer._tokenizer_path)
    if not path.endswith(".json"):
        raise InputError(
            "The guard reads Mistral's Tekken tokenizers, and this one is SentencePiece. "
            "Load it with AutoTokenizer.from_pretrained(name, mistral_format=False)."
        )
    converted = convert_tekken_tokenizer(path, chat_template=convert_tokenizer_to_chat_template(path))
    converted.padding_side = tokenizer.padding_side
    return converted


def as_template_reads(messages: Sequence[Message], template: Any, *, with_images: bool = False) -> list[Message]:
    """`messages`, with each content as a list of parts if the template drops a string, as some for images do."""
    if with_images:
        messages = [_with_placeholders(m) if IMAGE in m["content"] else m for m in messages]
    if not isinstance(template, str) or not _reads_only_parts(template):
        return list(messages)
    return [_in_parts(message) for message in messages]


def _with_placeholders(message: Message) -> Message:
    parts = [part for text in message["content"].split(IMAGE) for part in ({"type": "image"}, _text(text))][1:]
    return {**message, "content": [part for part in parts if part != _text("")]}


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _in_parts(message: Message) -> Message:
    content = message["content"]
    return {**message, "content": [_text(content)]} if isinstance(content, str) else message


@cache
def _reads_only_parts(template: str) -> bool:
    def shows(message: Message) -> bool:
        try:
            return (
                _PROBE in render_jinja_template([[message]], chat_template=template, bos_token="", eos_token="")[0][0]
            )
        except Exception:
            return False

    probe: Message = {"role": "user", "content": _PROBE}
    return not shows(probe) and shows(_in_parts(probe))
