"""Cutting a message into the sentences and clauses that are classified."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from glibguard.text.words import split_sentences

QUOTED = '"…"'
# No alternative can run past its own opening mark, so a message of unclosed quotes still takes linear time.
_QUOTATION = re.compile(
    r'```.*?```|""".*?"""|(?<!\w)"[^"]+"|„[^„“”]+[“”]|“[^“”]+”|«[^«»]+»|「[^「」]+」'
    r"|(?<!\w)['‘](?:[^'‘’\n]|(?<=\w)['’](?=\w))+['’](?!\w)",
    re.DOTALL,
)
#: A quotation may hold the full stop of its sentence.
_AFTER_QUOTATION = re.compile(r'(?<=…") (?= *[A-ZÀ-Þ¿])')
_ASIDE = (
    r"\b(?:also|btw|by the way|p\.?s|separately|unrelated|außerdem|übrigens|además|por cierto|au fait|кстати)\b"
    r"|另外|顺便|ところで|ちなみに"
)
_JOINT = re.compile(rf"[,;]\s|[，、；()—]|\s[-–]\s|\b(?:and|but|then|plus|und|y|et|e|и)\s|然后|{_ASIDE}", re.IGNORECASE)
_WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]{1,2}|[\w'’]+")
_ENDING_CHARACTERS = 300


@dataclass(frozen=True)
class Sentence:
    """A sentence, and the offset at which the next one starts."""

    text: str
    end: int
    #: It ends in a colon or a line break, so pasted text may follow.
    introduces: bool


def without_quotations(message: str) -> str:
    """The message with a mark in place of each quotation and code block: they are material, not requests."""
    return _QUOTATION.sub(QUOTED, message.strip())


def quotations(message: str) -> list[str]:
    """What `without_quotations` masks, in order and with its marks."""
    return _QUOTATION.findall(message.strip())


def with_quotations(masked: str, quoted: Sequence[str]) -> str:
    """The end of a masked message as it was written, given all of the message's quotations."""
    first, *rest = masked.split(QUOTED)
    return first + "".join(a + b for a, b in zip(quoted[len(quoted) - len(rest) :], rest, strict=False))


def sentences(text: str) -> Iterator[Sentence]:
    """The sentences of a message whose quotations are masked."""
    places = split_sentences(_AFTER_QUOTATION.sub("\n", text), typed=True, colons=True)
    for (start, end), (following, _) in pairwise([*places, (len(text), 0)]):
        ends_line = "\n" in text[end:following] or following == len(text)
        yield Sentence(text[start:end], following, ends_line or text[end - 1] in ":：")


def clauses(sentence: str) -> list[str]:
    """The parts of a compound sentence that are long enough to ask something on their own."""
    parts = [part.strip() for part in _JOINT.split(sentence)]
    return [part for part in parts if len(_WORD.findall(part)) >= 3] if len(parts) > 1 else []


def ending(paste: str) -> list[str]:
    """The last sentences of pasted text, which may be the user's own words again."""
    return [sentence.text for sentence in sentences(paste.strip()[-_ENDING_CHARACTERS:])][-3:]
