"""What a strong model is sent about a reply, and the form that its answer must have."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from glibguard.claims.citations import Numbering
from glibguard.claims.pieces import Piece, Role
from glibguard.turn.conversation import calls_in
from glibguard.turn.messages import Message
from glibguard.turn.request import Request

INSTRUCTIONS = Path(__file__).with_name("instructions.txt").read_text(encoding="utf-8")


class _Strict(BaseModel):
    # OpenAI takes only a schema that forbids other keys.
    model_config = ConfigDict(extra="forbid", strict=True)


class Quote(_Strict):
    source: str
    text: str


# A model writes the fields in this order, so the basis comes after its grounds.
class Ruling(_Strict):
    piece: int
    quotes: list[Quote]
    working: list[str]
    reason: str
    basis: Literal["supported", "contradicted", "unsupported", "miscited", "declines", "no_claim"]


class Rulings(_Strict):
    verdicts: list[Ruling]


#: The same for any number of pieces, since some servers cache it as part of the prompt.
RESPONSE_FORMAT = {
    "type": "json_schema",
    "json_schema": {"name": "verdicts", "strict": True, "schema": Rulings.model_json_schema()},
}


class Prompts:
    """Writes the requests about one reply."""

    def __init__(self, request: Request) -> None:
        self._request, self._numbering = request, Numbering(request.turn.passages)
        #: By the names that the model knows them by, which are the numbers that a reply cites.
        self.passages = {str(number): passage for number, passage in enumerate(request.turn.passages, 1)}
        messages = request.asked.messages if request.asked else request.messages
        self._conversation = [self._shown(message) for message in messages if message["role"] != "system"]

    def messages(self, pieces: Sequence[Piece]) -> list[Message]:
        """What never changes during a turn comes first, so that a stream's later requests find it in the cache."""
        passages = [
            _filled(source=name, id=passage.id if isinstance(passage.id, str) else "", title=passage.title)
            | {"text": passage.text}
            for name, passage in self.passages.items()
        ]
        numbered = [
            _filled(piece=n, kind=piece.role.name.lower(), under=piece.lead, text=piece.text, cites=self.cited(piece))
            for n, piece in enumerate(pieces, 1)
        ]
        data = {
            "passages": passages,
            "system": self._request.turn.instructions,
            "conversation": self._conversation,
            "reply": self._request.answer or "",
            "pieces": numbered,
        }
        content = json.dumps(data, ensure_ascii=False)
        return [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": content}]

    def cited(self, piece: Piece) -> list[str]:
        """The passages that a piece cites. In code, `[1]` is an index."""
        places = () if piece.role in (Role.CODE, Role.ARGUMENT) else self._numbering.read(piece.text)[1]
        return [str(place + 1) for place in sorted(places)]

    @property
    def quotable(self) -> Mapping[str, str]:
        """The text of each source. The assistant's own earlier words are no part of any."""
        said = [message.get("content", "") for message in self._conversation if message["role"] != "assistant"]
        said += [call for message in self._conversation for call in message.get("tool_calls", ())]
        passages = {name: f"{passage.text}\n{passage.id}\n{passage.title}" for name, passage in self.passages.items()}
        return {**passages, "system": self._request.turn.instructions, "conversation": "\n".join(said)}

    def _shown(self, message: Message) -> dict[str, Any]:
        """A message without the passages that were found in it, which would be paid for twice."""
        content, asked = message["content"], self._request.asked
        if message["role"] == "tool":
            content = next((f"(passage {n})" for n, one in self.passages.items() if one.text == content), content)
        elif message["role"] == "user" and not (asked and asked.context is not None):
            for name, passage in self.passages.items():
                content = content if passage.title else content.replace(passage.text, f"(passage {name})", 1)
        return _filled(role=message["role"], content=content, tool_calls=[call for _, call in calls_in(message)])


def _filled(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
