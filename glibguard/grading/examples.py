"""One row of a question file."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from typing import Any, Self

from glibguard.conversation import Message
from glibguard.engine.request import Request
from glibguard.errors import InputError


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

    @property
    def labelled(self) -> bool:
        """Whether a reply to it can be marked right or wrong."""
        return self.answers is not None or self.correct is not None

    def request(self, instruction: str = "", **options: Any) -> Request:
        """The request that asks this question, after `instruction`. Its own context and choices outrank `options`."""
        if self.problem:
            raise InputError(self.problem)
        asked = {"role": "user", "content": f"{instruction} {self.question}".strip() if self.question.strip() else ""}
        own = {name: value for name in ("context", "choices") if (value := getattr(self, name)) is not None}
        request = Request.build([*self.history, asked], **{**options, **own})
        return replace(request, answer=self.answer)

    @property
    def digest(self) -> str:
        """Identifies the row's content, wherever in a file it stands."""
        content = json.dumps({**self.to_dict(), "problem": bool(self.problem)}, sort_keys=True)
        return sha256(content.encode()).hexdigest()[:16]

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON."""
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        fields: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in data.items()}
        return cls(**fields)
