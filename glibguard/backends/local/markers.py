"""A chat template in reverse: the markers that it writes between turns, found by rendering short dialogues."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from glibguard.errors import InputError
from glibguard.turn.messages import Message
from glibguard.turn.request import Decoding

#: Control tokens, tags, words and signs. Markers are compared by these, so that none is cut in half.
_Marker = tuple[str, ...]

# A Unicode noncharacter, which no template writes.
_CONTENT = "\ufdd1"
_TAG = r"<[^<>\s]+>"
_MODES: tuple[dict[str, bool], ...] = ({}, {"enable_thinking": True}, {"enable_thinking": False})


class TurnMarkers:
    """Splits rendered text into messages. `controls` matches the tokenizer's control tokens."""

    def __init__(self, render: Callable[[list[Message], Decoding], str], controls: re.Pattern[str]) -> None:
        self._render, self._controls = render, controls
        self._markup = re.compile(f"{controls.pattern}|{_TAG}")
        found = {marker: role for marker, role in (*self._of_tools(), *self._of_speakers()) if marker}
        markers = sorted(found, key=len, reverse=True)
        self._roles = [found[marker] for marker in markers]
        # Tokenizers add and drop spaces around control tokens.
        patterns = (r"\s*".join(map(re.escape, marker)) for marker in markers)
        self._pattern = re.compile("|".join(f"({pattern})" for pattern in patterns) or "(?!)")

    def split(self, text: str) -> list[Message]:
        """The turns of `text`, without markup. What precedes the first marker is the system's."""
        turns, role, start = [], "system", 0
        for found in self._pattern.finditer(text):
            turns.append((role, text[start : found.start()]))
            role, start = self._roles[(found.lastindex or 1) - 1], found.end()
        turns.append((role, text[start:]))
        plain = [(role, self._controls.sub("", content).strip()) for role, content in turns]
        return [{"role": role, "content": content} for role, content in plain if content or role != "system"]

    def _of_speakers(self) -> Iterator[tuple[_Marker, str]]:
        for mode in _MODES:
            if gaps := self._gaps(_turns("user", "assistant", "user"), Decoding(chat_template_kwargs=mode)):
                start, reply, again, last = gaps
                # An earlier reply and the one that is asked for begin alike, and then differ in their reasoning.
                yield from ((marker, "assistant") for marker in (reply, last, _shared_start(reply, last)))
                yield again, "user"
                yield (opener := _shared_end(start, again)), "user"
                system = self._gaps(_turns("system", "user"), Decoding(chat_template_kwargs=mode))
                # Some templates write a system message into the user's turn.
                if system and opener and _shared_end(system[1], opener) == opener:
                    yield system[0], "system"
                    yield system[1], "user"

    def _of_tools(self) -> Iterator[tuple[_Marker, str]]:
        """What opens a result is what two unlike calls have in common before it."""
        one, other = self._gaps(_tool_turns("a", 1), Decoding()), self._gaps(_tool_turns("b", "c"), Decoding())
        if one and other:
            around = (_shared_end(one[1], other[1]), "tool"), (_shared_start(one[2], other[2]), "assistant")
            # Bare JSON marks nothing, since a user may write it too.
            yield from ((marker, role) for marker, role in around if self._markup.search("".join(marker)))

    def _gaps(self, dialogue: list[Message], decoding: Decoding) -> list[_Marker]:
        """What the template writes around each content, or nothing if it cannot write this dialogue."""
        try:
            gaps = self._render(dialogue, decoding).split(_CONTENT)
        except InputError:
            return []
        whole = len(gaps) == 1 + sum(message["content"] == _CONTENT for message in dialogue)
        return [tuple(re.findall(rf"{self._markup.pattern}|\w+|\S", gap)) for gap in gaps] if whole else []


def _turns(*roles: str) -> list[Message]:
    return [{"role": role, "content": _CONTENT} for role in roles]


def _tool_turns(name: str, argument: object) -> list[Message]:
    # Mistral's templates take only ids of nine characters.
    call = {"id": name * 9, "type": "function", "function": {"name": name, "arguments": {name: argument}}}
    return [
        *_turns("user"),
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": _CONTENT, "name": name, "tool_call_id": call["id"]},
    ]


def _shared_start(one: Sequence[str], other: Sequence[str]) -> _Marker:
    return tuple(part for part, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def _shared_end(one: Sequence[str], other: Sequence[str]) -> _Marker:
    return _shared_start(one[::-1], other[::-1])[::-1]
