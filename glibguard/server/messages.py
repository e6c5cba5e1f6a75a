"""A conversation as clients send it."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, Json

from glibguard.server.bodies import Items, Part
from glibguard.turn.images import as_data_url, detail_in, is_image_part, source_in
from glibguard.turn.messages import Message

#: OpenAI sends them as a string of JSON, which is empty for none, and chat templates expect the object.
Arguments = Annotated[Json[dict[str, Any]], BeforeValidator(lambda given: "{}" if given in ("", None) else given)]


class _CalledFunction(Part):
    name: str
    arguments: Arguments


class _ToolCall(Part):
    """A vendor's own fields, such as Gemini's `extra_content`, go on as they are."""

    model_config = ConfigDict(extra="allow")

    # A stream's chunks have this, and a client may leave it in.
    index: Any = Field(default=None, exclude=True)
    id: str
    type: Literal["function"] = "function"
    function: _CalledFunction


class ChatMessage(Part):
    """The guard checks the role and the content, and says what it accepts."""

    role: str
    content: Any = None
    refusal: str | None = None
    reasoning_content: str | None = None
    name: str | None = None
    tool_calls: Items[_ToolCall] | None = None
    tool_call_id: str | None = None

    @property
    def plain(self) -> Message:
        """For the guard. An earlier refusal is what the assistant said, and no content is empty text."""
        content = (self.refusal or "") if self.content is None else self.content
        if isinstance(content, list):
            content = list(map(_part, content))
        return self.model_dump(exclude_none=True, exclude={"refusal"}) | {"content": content}


def _part(part: Any) -> Any:
    """An image goes on as a data URL or not at all, since the guard would open a path."""
    if is_image_part(part):
        return {"type": "image", "image": as_data_url(source_in(part)), "detail": detail_in(part)}
    return {"text": part["refusal"]} if isinstance(part, dict) and "refusal" in part else part
