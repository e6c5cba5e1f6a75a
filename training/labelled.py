"""Labelled replies, from our written examples and from public data sets. training/README.md has the format."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path

from glibguard.turn.conversation import Passage, Turn, read_turn

EXAMPLES = Path(__file__).with_name("examples")
#: Written sets whose `place` is below this are never trained on. The risk is fitted on them.
HELD_OUT = 0.06
_SECTION = re.compile(r"^--- (passage|question|reply):? *(.*)\n", re.MULTILINE)
_FAULT = re.compile(r"⟦([^⟦⟧⇒]*?) ?⇒ ?([^⟦⟧⇒]*?) ?⇒ *(\w+) *⟧")
_SPEAKER = re.compile(r"^(User|Assistant): ", re.MULTILINE)

Span = tuple[int, int]


@dataclass(frozen=True)
class Reply:
    """A reply with the characters that are wrong, that assert nothing, and that only decline to answer."""

    #: Replies with the same source are never parted by a split.
    source: str
    turn: Turn
    text: str
    correct: bool = True
    wrong: tuple[Span, ...] = ()
    idle: tuple[Span, ...] = ()
    declines: tuple[Span, ...] = ()
    #: The kind of its fault, if that is known.
    kind: str = ""


def place(source: str) -> float:
    """A fixed number from 0 to 1 for each source, by which data is split."""
    return int(hashlib.sha256(source.encode()).hexdigest()[:8], 16) / 16**8


def read_written(path: Path) -> list[list[Reply]]:
    """For each question: the sound reply, and then one reply for each of its faults."""
    families = []
    for text in f"\n{path.read_text(encoding='utf-8')}".split("\n=== set: ")[1:]:
        name, _, body = text.partition("\n")
        parts = _SECTION.split(body)[1:]
        passages, turn = [], None
        for section, label, content in zip(parts[::3], parts[1::3], map(str.strip, parts[2::3]), strict=True):
            if section == "question":
                turn = read_turn(_messages(content), passages)
            elif section == "reply":
                faults = range(len(_FAULT.findall(content)))
                families.append([_variant(name.strip(), turn, content, fault) for fault in (None, *faults)])
            else:
                call, arrow, result = content.partition(" -> ")
                is_call = label.startswith("tool:") and arrow
                passages.append(Passage(label, result, call) if is_call else Passage(label, content))
    return families


def _messages(question: str) -> list[dict[str, str]]:
    first, *turns = _SPEAKER.split(question)
    spoken = [("user", first)] * bool(first.strip()) + list(zip(turns[::2], turns[1::2], strict=True))
    return [{"role": role.lower(), "content": content.strip()} for role, content in spoken]


def _variant(source: str, turn: Turn, marked: str, fault: int | None) -> Reply:
    """The reply with the wrong side of this fault, and the right side of every other."""
    faults = list(_FAULT.finditer(marked))
    chosen = None if fault is None else faults[fault]
    marked = _FAULT.sub(lambda f: f"⟦{f[2]}⟧" if chosen and f.start() == chosen.start() else f[1], marked)
    text, opened, spans = "", {}, {"⟧": [], "⟩": [], "⟫": []}
    for character in marked:
        if character in "⟦⟨⟪":
            opened["⟧⟩⟫"["⟦⟨⟪".index(character)]] = len(text)
        elif character in spans:
            spans[character].append((opened.pop(character), len(text)))
        else:
            text += character
    if opened or "⇒" in text:
        raise ValueError(f"A mark in the set {source} is not closed, or a fault has not three parts.")
    return Reply(source, turn, text, chosen is None, *map(tuple, spans.values()), chosen[3] if chosen else "")


def read_rows(path: Path) -> list[Reply]:
    """The replies of a data set in JSON Lines, as `glibguard eval` takes them."""
    replies = []
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        *messages, last = row.get("messages") or [
            {"role": "user", "content": row["question"] or "Summarise the text."},
            {"content": row["answer"]},
        ]
        spans = (tuple(map(tuple, row.get(name) or ())) for name in ("wrong_spans", "no_claim_spans"))
        turn, source = read_turn(messages, row.get("context")), row.get("conversation", row["id"])
        replies.append(Reply(source, turn, last["content"], row["correct"], *spans, kind=row.get("kind", "")))
    return replies
