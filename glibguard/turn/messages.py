"""Chat messages: validating them, and the texts and images that they hold."""

import base64
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

from glibguard.errors import InputError
from glibguard.turn.images import ImageFile, is_image_part, require_few, require_within_limits

#: Once validated, its `content` is text. Any `pictures` are pairs of a place in that text and an `ImageFile`.
Message = Mapping[str, Any]
Part = str | ImageFile
Prompt = str | Sequence[Message]

MAX_CHARACTERS = 2_000_000
#: Where servers put a message's reasoning.
REASONING_FIELDS = ("reasoning_content", "reasoning")
#: Separates a tool call's id from the fields that are packed into it.
_CARRIES = "__glibguard__"
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_EXAMPLE = "Pass a string, or messages such as [{'role': 'user', 'content': 'Who wrote Middlemarch?'}]."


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


def as_messages(prompt: object, folder: Path = Path()) -> tuple[Message, ...]:
    """Validate a prompt, and give every message a known role and text content. Images' paths start at `folder`."""
    raw = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if not isinstance(raw, Sequence) or isinstance(raw, bytes):
        raise InputError(f"A prompt cannot be {type(prompt).__name__}. {_EXAMPLE}")
    contents = (message.get("content") for message in raw if isinstance(message, Mapping))
    require_few(sum(is_image_part(part) for content in contents if isinstance(content, list) for part in content))
    messages = tuple(_message(number, message, folder) for number, message in enumerate(raw, 1))
    require_within_limits(images_in(messages))
    as_texts([message["content"] for message in messages], "The prompt")
    asked = [message for message in messages if message["role"] == "user"]
    if not asked or not (asked[-1]["content"].strip() or "pictures" in asked[-1]):
        raise InputError(f"The prompt is empty: it has no user message with text in it. {_EXAMPLE}")
    if messages[-1]["role"] == "assistant":
        raise InputError("The last message is the assistant's. End with the user's, or judge a reply with check().")
    return messages


def as_history(messages: Iterable[object], folder: Path = Path()) -> tuple[Message, ...]:
    """`as_messages`, for messages that need not end with a question."""
    return as_messages([*messages, {"role": "user", "content": "?"}], folder)[:-1]


def _message(number: int, message: object, folder: Path) -> Message:
    if not isinstance(message, Mapping) or str(message.get("role")) not in _ROLES:
        raise InputError(f"Message {number} needs a 'role', one of {', '.join(_ROLES)}. {_EXAMPLE}")
    message = _unpacked(number, message)
    content = message.get("content")
    if content is None and message.get("tool_calls"):
        content = ""
    if not isinstance(content, str) and not (isinstance(content, list) and all(map(_is_part, content))):
        raise InputError(f"Message {number} needs text, or a list of text and image parts, as 'content'. {_EXAMPLE}")
    # Ollama's client has its own field for images, which no template reads.
    if message.get("images") or not _are_placed(message.get("pictures", ()), content):
        raise InputError(f"Message {number} must hold its images in 'content', as {{'type': 'image', 'image': ...}}.")
    parts = parts_of({**message, "content": content}) if isinstance(content, str) else _read_parts(content, folder)
    read = with_parts({**message, "role": _ROLES[message["role"]]}, parts)
    if "pictures" in read and read["role"] not in ("user", "tool"):
        raise InputError(f"Message {number} has an image, which only a user's or a tool's can. Move it to one.")
    return read


def carrying_id(given: object, of_call: Mapping[str, Any], of_message: Mapping[str, Any]) -> str:
    """An id for a tool call, which carries the fields that its server wants back, such as Gemini's signature.

    Clients and frameworks drop fields that they do not know, but all of them keep the id.
    """
    plain = str(given or f"call_{uuid4().hex[:24]}")
    if not (of_call or of_message):
        return plain
    return plain + _CARRIES + base64.urlsafe_b64encode(json.dumps([of_call, of_message]).encode()).decode().rstrip("=")


def plain_id(call_id: str) -> str:
    """A call's id without what it carries."""
    return call_id.partition(_CARRIES)[0]


def _unpacked(number: int, message: Message) -> Message:
    """The message with plain ids, and with what they carried back in its place. Its own fields come first."""
    if isinstance(answered := message.get("tool_call_id"), str):
        return {**message, "tool_call_id": plain_id(answered)}
    if not isinstance(given := message.get("tool_calls"), list | tuple):
        return message
    calls = list(given)
    carried: dict[str, Any] = {}
    for at, call in enumerate(calls):
        if isinstance(call, Mapping) and _CARRIES in str(call.get("id")):
            plain, _, packed = str(call["id"]).partition(_CARRIES)
            try:
                of_call, of_message = json.loads(base64.urlsafe_b64decode(packed + "=="))
                calls[at] = {**of_call, **call, "id": plain}
                carried.update(**of_message)
            except ValueError, TypeError, RecursionError:
                raise InputError(f"A call's id in message {number} is damaged. Send it back unchanged.") from None
    return {**carried, "content": None, **message, "tool_calls": calls}


def _is_part(part: object) -> bool:
    return is_image_part(part) or (isinstance(part, Mapping) and isinstance(part.get("text"), str))


def _are_placed(images: object, content: object) -> bool:
    """Whether these are no images, or those of a message that has been validated before."""
    if not isinstance(images, tuple) or (images and not isinstance(content, str)):
        return False
    return all(isinstance(pair, tuple) and list(map(type, pair)) == [int, ImageFile] for pair in images)


def _read_parts(content: Sequence[Mapping[str, Any]], folder: Path) -> Iterator[Part]:
    """Each text but the first starts a new line."""
    separator = ""
    for part in content:
        if is_image_part(part):
            yield ImageFile.from_part(part, folder)
        else:
            yield separator + part["text"]
            separator = "\n"


def parts_of(message: Message) -> list[Part]:
    """A validated message's images and the texts between them, in order."""
    parts: list[Part] = []
    text, start = message["content"], 0
    for at, image in message.get("pictures", ()):
        parts += [text[start:at], image]
        start = at
    return [part for part in (*parts, text[start:]) if part]


def with_parts(message: Message, parts: Iterable[Part]) -> Message:
    """The message with these in place of its text and its images."""
    texts, images, length = [], [], 0
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
            length += len(part)
        else:
            images.append((length, part))
    written = {**message, "content": "".join(texts), "pictures": tuple(images)}
    return {name: value for name, value in written.items() if name != "pictures" or images}


def in_parts(message: Message, write: Callable[[ImageFile], Mapping[str, Any]] = ImageFile.to_part) -> Message:
    """A message with any images back in its `content`, as `write` gives them. By default that is just a digest."""
    if "pictures" not in message:
        return message
    content, after_text = [], False
    for part in parts_of(message):
        if isinstance(part, str):
            content.append({"type": "text", "text": part.removeprefix("\n") if after_text else part})
            after_text = True
        else:
            content.append(dict(write(part)))
    return {**with_parts(message, ()), "content": content}


def with_data_urls(messages: Iterable[Message]) -> list[Message]:
    """The messages with their images as OpenAI's API takes them."""

    def part(image: ImageFile) -> Mapping[str, Any]:
        detail = {"detail": image.detail} if image.detail != "auto" else {}
        return {"type": "image_url", "image_url": {"url": image.data_url(), **detail}}

    return [in_parts(message, part) for message in messages]


def images_in(messages: Iterable[Message]) -> list[ImageFile]:
    """The images of validated messages, in order."""
    return [image for message in messages for _, image in message.get("pictures", ())]


def last_asked(messages: Sequence[Message]) -> int:
    """The index of the user's last message."""
    return max(index for index, message in enumerate(messages) if message["role"] == "user")
