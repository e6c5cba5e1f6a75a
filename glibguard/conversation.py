"""Chat messages, and the turn that they ask for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from glibguard.errors import InputError
from glibguard.text.rag import marked_passage, split_question, trimmed

Message = Mapping[str, Any]
Prompt = str | Sequence[Message]

MAX_CHARACTERS = 2_000_000
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_EXAMPLE = "Pass a string, or messages such as [{'role': 'user', 'content': 'Who wrote Middlemarch?'}]."

_EARLIER_CHARACTERS = 300


@dataclass(frozen=True)
class Turn:
    """What is being asked."""

    question: str
    #: Passages that the answer should rest on. `None` means that none were meant, and `()` that none were found.
    context: tuple[str, ...] | None = None
    choices: tuple[str, ...] = ()
    #: The exchange before this one, which gives a follow-up its meaning. It is never support.
    earlier: str = ""
    #: The user's whole last message.
    message: str = ""

    @property
    def in_context(self) -> str:
        """The question for a judge, after the end of the exchange before it, whose questions become statements."""
        earlier = re.sub("[?？]", ".", self.earlier[-_EARLIER_CHARACTERS:])
        return f"{earlier}\n{self.question}" if earlier else self.question


def as_texts(value: object, name: str) -> tuple[str, ...]:
    """One string or several, as a tuple."""
    texts = (value,) if isinstance(value, str) else value
    if not isinstance(texts, Sequence) or not all(isinstance(text, str) for text in texts):
        raise InputError(f"{name} must be a string or a list of strings, not {type(value).__name__}.")
    if sum(map(len, texts)) > MAX_CHARACTERS:
        raise InputError(f"{name} is over the limit of {MAX_CHARACTERS:,} characters. Shorten it.")
    for text in texts:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(f"{name} holds a lone surrogate, which is not text. Decode it as UTF-8.") from None
    return tuple(texts)


def as_choices(choices: Sequence[str] | None) -> tuple[str, ...]:
    """The labels of a closed question, or none for an open one."""
    labels = () if choices is None else as_texts(choices, "choices")
    if choices is not None and (len(set(labels)) < 2 or not all(label.strip() for label in labels)):
        raise InputError("choices must hold at least two different, non-empty strings, such as ['yes', 'no'].")
    return labels


def as_passages(context: object) -> tuple[str, ...] | None:
    """A `context` argument without its blank passages. `None` stays `None`, which differs from having none left."""
    return None if context is None else tuple(filter(str.strip, as_texts(context, "context")))


def as_messages(prompt: object) -> tuple[Message, ...]:
    """Validate a prompt, and give every message a known role and text content."""
    raw = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(raw, Sequence) or isinstance(raw, bytes):
        raise InputError(f"A prompt cannot be {type(prompt).__name__}. {_EXAMPLE}")
    messages = tuple(_message(number, message) for number, message in enumerate(raw, 1))
    as_texts([message["content"] for message in messages], "The prompt")
    asked = [message["content"] for message in messages if message["role"] == "user"]
    if not asked or not asked[-1].strip():
        raise InputError(f"The prompt is empty: it has no user message with text in it. {_EXAMPLE}")
    if messages[-1]["role"] == "assistant":
        raise InputError("The last message is the assistant's. End with the user's, or judge a reply with check().")
    return messages


def _message(number: int, message: object) -> Message:
    if not isinstance(message, Mapping) or str(message.get("role")) not in _ROLES:
        raise InputError(f"Message {number} needs a 'role', one of {', '.join(_ROLES)}. {_EXAMPLE}")
    content = message.get("content")
    if content is None and message.get("tool_calls"):
        content = ""
    if isinstance(content, list) and all(isinstance(p, Mapping) and isinstance(p.get("text"), str) for p in content):
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str):
        raise InputError(f"Message {number} needs text as its 'content'. {_EXAMPLE}")
    return {**message, "role": _ROLES[message["role"]], "content": content}


def read_turn(
    messages: Sequence[Message], context: tuple[str, ...] | None = None, choices: tuple[str, ...] = ()
) -> Turn:
    """Find the question in the last user message. Without `context`, also find passages that a framework wrote into
    that message or the system prompt, or that a tool returned."""
    last = max(i for i, message in enumerate(messages) if message["role"] == "user")
    message = messages[last]["content"]
    question, around = split_question(message)
    if context is None:
        marked = (marked_passage(m["content"], in_system=True) for m in messages if m["role"] == "system")
        found = [trimmed(text) for text in marked if text is not None]
        if around:
            passage = marked_passage(around, in_system=False)
            found.append(trimmed(around if passage is None else passage))
        found += [m["content"] for m in messages[last:] if m["role"] == "tool"]
        context = tuple(filter(None, found)) if found else None
    earlier = [m["content"] for m in messages[:last] if m["role"] in ("user", "assistant")][-2:]
    return Turn(question, context, choices, " ".join(split_question(text)[0] for text in earlier), message)
