"""Chat messages, and finding the question and its passages in them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from glibguard.errors import InputError

Message = Mapping[str, Any]
Prompt = str | Sequence[Message]

MAX_CHARACTERS = 2_000_000
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_EXAMPLE = "Pass a string, or messages such as [{'role': 'user', 'content': 'Who wrote Middlemarch?'}]."

_QUESTION_LABEL = re.compile(
    r"^[ \t#*]*(?:(?:the )?(?:user |original )?(?:question|query)(?: is as follows)?|frage|pregunta|问题)[ *]*[:：]\s*"
    r"|<(?:question|query)>\s*",
    re.IGNORECASE | re.MULTILINE,
)
_NEXT_LABEL = re.compile(r"\n[ \t#*]*[^\W\d][\w ]{1,29}[:：]|\n\n|</")
_CONTEXT_LABEL = re.compile(
    r"\b(?:context|passages?|documents?|sources?|kontext|contexto)\b[^\n:：]{0,80}[:：\n]|上下文|<(?:context|documents?)>",
    re.IGNORECASE,
)
_LINES = re.IGNORECASE | re.MULTILINE
_CONTEXT_WORD = re.compile(r"\b(?:context|passages?|documents?|sources?|kontext|contexto)\b|上下文", re.IGNORECASE)
_CONTEXT_HEADING = re.compile(r"^[ \t#*]*(?:(?:new|retrieved|relevant) )?context[ *]*:", _LINES)
_POINTS_ON = re.compile(r"\b(?:following|below|these|folgenden?|siguientes?)\b", re.IGNORECASE)
_TAG = re.compile(r"<(context|documents?)>", re.IGNORECASE)
_FENCE = re.compile(r"^-{5,}$", re.MULTILINE)
_EARLIER_ANSWER = re.compile(r"^[^\n:]{0,40}\b(?:existing|original|previous|current) answer[ *]*:", _LINES)
_CLOSING = re.compile(r"(?is)\n[ \t]*(?:(?:\w{1,12} )?answer:|instructions?:.*\b(?:above|context)\b.*)\Z")
_CLOSING_CHARACTERS = 300
# Shorter text before a question is a remark or an instruction, not a passage.
_PASSAGE_CHARACTERS = 150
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
    question, around = _split_question(message)
    if context is None:
        marked = (_marked_passage(m["content"], in_system=True) for m in messages if m["role"] == "system")
        found = [_trimmed(text) for text in marked if text is not None]
        if around:
            passage = _marked_passage(around, in_system=False)
            found.append(_trimmed(around if passage is None else passage))
        found += [m["content"] for m in messages[last:] if m["role"] == "tool"]
        context = tuple(filter(None, found)) if found else None
    earlier = [m["content"] for m in messages[:last] if m["role"] in ("user", "assistant")][-2:]
    return Turn(question, context, choices, " ".join(_split_question(text)[0] for text in earlier), message)


def _split_question(message: str) -> tuple[str, str]:
    """The question, and the passages around it if there are any."""
    if label := _question_label(message):
        following = (pattern.search(message, label.end()) for pattern in (_NEXT_LABEL, _EARLIER_ANSWER))
        end = min((found.start() for found in following if found), default=len(message))
        question, around = message[label.end() : end].strip(), message[: label.start()] + message[end:]
        if question and (_CONTEXT_LABEL.search(around) or len(around) >= _PASSAGE_CHARACTERS):
            return question, around
    before, _, after = message.strip().rpartition("\n\n")
    if _CONTEXT_LABEL.search(before) or (len(before) >= _PASSAGE_CHARACTERS and re.search("[?？]", after)):
        return after, before
    return message.strip(), ""


def _question_label(message: str) -> re.Match[str] | None:
    """The last label that is the prompt's own. Passages from a list of questions and answers have such labels too."""
    labels = list(_QUESTION_LABEL.finditer(message))
    if frame := _frame(message):
        labels = [label for label in labels if not frame.start <= label.start() < frame.stop] or labels
    headings = list(_CONTEXT_HEADING.finditer(message))
    if labels and headings and labels[0].start() < headings[0].start():
        # A question directly before the last passages is the one asked, whatever labels they hold.
        before = [label for label in labels if label.start() < headings[-1].start()]
        following = _NEXT_LABEL.search(message, before[-1].end())
        if following and not message[following.start() : headings[-1].start()].strip():
            return before[-1]
    return labels[-1] if labels else None


def _frame(text: str) -> slice | None:
    """What stands between tags, or between rules of dashes that the line before them announces as context."""
    if tag := _TAG.search(text):
        # An instruction may name the tags before the passages use them.
        empty = f"{tag[0]}</{tag[1]}>"
        start = text.find(tag[0], tag.end()) if text.startswith(empty, tag.start()) else tag.start()
        end = text.rfind(f"</{tag[1]}>")
        if start >= 0:
            return slice(start + len(tag[0]), end if end > start else len(text))
    fences = list(_FENCE.finditer(text))
    before = text[: fences[0].start()].rstrip().rpartition("\n")[2] if len(fences) > 1 else ""
    # In "Context: Title", the passage has begun, and the rule underlines its title.
    if _CONTEXT_WORD.search(before.rstrip(":：").rpartition(":")[2]):
        # Passages may have rules of their own, so the frame ends at the last one like the first.
        closing = [fence for fence in fences[1:] if fence[0] == fences[0][0]] or fences
        return slice(fences[0].end(), closing[-1].start())
    return None


def _marked_passage(text: str, *, in_system: bool) -> str | None:
    """The passage without the instructions before it, if something marks where it starts. A system prompt that only
    speaks of context has none."""
    if frame := _frame(text):
        return text[frame]
    if heading := _CONTEXT_HEADING.search(text):
        return text[heading.end() :]
    lines = text.lstrip().split("\n")
    # Further down a user's message, such a line may be part of the passage.
    for number, line in enumerate(lines if in_system else lines[:1]):
        if not (word := _CONTEXT_WORD.search(line)):
            continue
        rest = lines[number + 1 :]
        if in_system and (label := re.match(r"[^:：.]{0,80}[:：]", line[word.end() :])):
            return "\n".join([line[word.end() + label.end() :], *rest])
        if in_system and "above" in line.casefold():
            return text
        is_heading = len(line.strip(" \t#*:：")) <= len(word[0]) + len("retrieved ")
        sets_apart = bool(rest) and not rest[0].strip() and not word[0].casefold().startswith("source")
        points_on = _POINTS_ON.search(line) and (in_system or re.search(r"(?i)\b(?:answer|use)\b", line))
        if rest and (is_heading or points_on or (in_system and sets_apart)):
            return "\n".join(rest)
    return None


def _trimmed(passage: str) -> str:
    """A passage without what follows it: closing instructions, and the model's earlier answer, which is no support."""
    if earlier := _EARLIER_ANSWER.search(passage):
        passage = passage[: earlier.start()].rstrip().rstrip("-")
    passage = passage.rstrip()
    closing = _CLOSING.search(passage, max(0, len(passage) - _CLOSING_CHARACTERS))
    return passage[: closing.start() if closing else None].strip()
