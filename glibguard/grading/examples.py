"""One row of a question file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, Self

from glibguard.errors import InputError
from glibguard.turn.generation import Generation
from glibguard.turn.images import ImageFile
from glibguard.turn.messages import Message, as_history, in_parts
from glibguard.turn.request import Request
from glibguard.turn.transcript import Transcript

#: Fields that the first run files lack. They are left out when unset, so that those files' digests still match.
_OPTIONAL = ("wrong_spans", "passage_ids", "tool_messages", "pictures", "transcript")
_MESSAGES = ("history", "tool_messages")


@dataclass(frozen=True)
class Example:
    """A question, with gold answers or a logged answer where there are any."""

    id: str
    question: str
    #: The messages before the question: a system prompt and earlier turns.
    history: tuple[Message, ...] = ()
    context: tuple[str, ...] | None = None
    choices: tuple[str, ...] | None = None
    #: Accepted answers. `()` marks an unanswerable question, and `None` one with no gold answers.
    answers: tuple[str, ...] | None = None
    #: A logged answer to score in place of a draft, and whether it was right.
    answer: str | None = None
    correct: bool | None = None
    #: Names the conversation that this turn belongs to.
    conversation: str | None = None
    #: Why this row of the file cannot be used. Such rows are counted, never dropped.
    problem: str | None = None
    #: The start and end, in characters, of each wrong part of `answer`. `()` marks none, and `None` is unlabelled.
    wrong_spans: tuple[tuple[int, int], ...] | None = None
    #: The id of each passage in `context`, where any has one.
    passage_ids: tuple[str | None, ...] | None = None
    #: The tool calls and results between the question and its answer.
    tool_messages: tuple[Message, ...] | None = None
    #: The question's images, each with the character of the question that it stands before.
    pictures: tuple[tuple[int, ImageFile], ...] | None = None
    #: How `answer` was written, if it is a server's recorded turn.
    transcript: Transcript | None = None

    def __post_init__(self) -> None:
        if self.passage_ids is not None and len(self.passage_ids) != len(self.context or ()):
            raise InputError("passage_ids must hold one id, or None, for each passage of the context.")
        if self.wrong_spans is None or self.answer is None:
            return
        object.__setattr__(self, "wrong_spans", as_spans(self.wrong_spans, self.answer))
        if self.correct is None:
            object.__setattr__(self, "correct", not self.wrong_spans)
        elif self.correct and self.wrong_spans:
            raise InputError("The answer is marked `correct`, but has `wrong_spans`. Change one of them.")

    @property
    def passages(self) -> tuple[str | Mapping[str, str], ...] | None:
        """The context as a guard takes it: each passage is its text, or its `id` and `text`."""
        if self.context is None or self.passage_ids is None:
            return self.context
        named = zip(self.passage_ids, self.context, strict=True)
        return tuple(text if name is None else {"id": name, "text": text} for name, text in named)

    def messages(self, instruction: str = "") -> list[Message]:
        """The conversation up to the answer, with `instruction` before the question."""
        text = f"{instruction} {self.question}".strip() if self.question.strip() else ""
        asked: dict[str, Any] = {"role": "user", "content": text}
        if self.pictures:
            # Those that come first stay before the instruction, where models have seen them in training.
            moved = len(text) - len(self.question.rstrip())
            asked["pictures"] = tuple((at and max(0, at + moved), image) for at, image in self.pictures)
        return [*self.history, asked, *(self.tool_messages or ())]

    @property
    def labelled(self) -> bool:
        """Whether a reply to it can be marked right or wrong."""
        return self.answers is not None or self.correct is not None

    def request(self, instruction: str = "", **options: Any) -> Request:
        """The request that asks this question, after `instruction`. Its own context and choices outrank `options`."""
        if self.problem:
            raise InputError(self.problem)
        given = {"context": self.passages, "choices": self.choices}
        own = {name: value for name, value in given.items() if value is not None}
        request = Request.build(self.messages(instruction), **{**options, **own})
        return replace(request, answer=self.answer)

    def require_writer(self, identity: Mapping[str, str]) -> None:
        """Refuse to take a recorded turn's energies for another model's."""
        if self.transcript and (model := self.transcript.model) != identity["model"]:
            raise InputError(f"The turn was written by {model}, not {identity['model']}. Pass --model {model}.")

    def as_written(self, request: Request, draft: Generation) -> tuple[Request, Generation]:
        """The request and the draft to judge. A recorded turn has its own, with the energies that its server saw."""
        if self.transcript is None:
            return request, draft
        decoding = replace(request.decoding, **self.transcript.options)
        return replace(request, answer=None, decoding=decoding), self.transcript.draft

    @property
    def digest(self) -> str:
        """Identifies the row's content, wherever in a file it stands."""
        content = json.dumps({**self.to_dict(), "problem": bool(self.problem)}, sort_keys=True)
        return sha256(content.encode()).hexdigest()[:16]

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON, in which an image is just its digest."""
        fields: dict[str, Any] = vars(self) | ({"wrong_spans": None} if self.answer is None else {})
        fields |= {name: tuple(map(in_parts, fields[name])) for name in _MESSAGES if fields[name]}
        fields["pictures"] = [(at, image.sha256) for at, image in self.pictures] if self.pictures else None
        fields["transcript"] = self.transcript and self.transcript.to_dict()
        return {name: value for name, value in fields.items() if value is not None or name not in _OPTIONAL}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in data.items()}
        for name in _MESSAGES:
            if any(isinstance(message["content"], list) for message in fields.get(name) or ()):
                fields[name] = as_history(fields[name])
        if fields.get("pictures"):
            fields["pictures"] = tuple((at, ImageFile(digest)) for at, digest in fields["pictures"])
        if fields.get("transcript"):
            fields["transcript"] = Transcript.from_dict(fields["transcript"])
        return cls(**fields)


def as_spans(spans: object, answer: str) -> tuple[tuple[int, int], ...]:
    """Validate `wrong_spans` against the answer that they mark."""
    if not isinstance(spans, list | tuple) or not all(
        isinstance(span, list | tuple) and list(map(type, span)) == [int, int] for span in spans
    ):
        raise InputError("`wrong_spans` must be a list of [start, end] pairs of whole numbers, such as [[0, 12]].")
    for start, end in spans:
        if not 0 <= start < end <= len(answer):
            raise InputError(
                f"The wrong span [{start}, {end}] is empty or lies outside the answer's {len(answer)} characters. "
                "Count characters from 0, and end after the last one."
            )
    return tuple((start, end) for start, end in spans)
