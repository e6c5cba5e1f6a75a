"""From LangChain's messages and tools to the guard's."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, HumanMessage, SystemMessage, ToolMessage

from glibguard.errors import InputError
from glibguard.turn.images import ImageFile
from glibguard.turn.messages import Message

Tool = Mapping[str, Any]

_MUST_CALL = "Reply with a function call and nothing else."


def as_message(message: BaseMessage) -> Message:
    """A message without its metadata, so that a revealed draft in the history never returns to the model."""
    text: str | list[Mapping[str, Any]] = str(message.text)
    if isinstance(message, AIMessage):
        calls = [
            {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": call["args"]}}
            for call in message.tool_calls
        ]
        # Some models need the reasoning that led to a call along with its result.
        reasoning = "".join(b.get("reasoning", "") for b in message.content_blocks if b["type"] == "reasoning")
        given = {"tool_calls": calls, "reasoning_content": reasoning if calls else ""}
        return {"role": "assistant", "content": text, **{name: value for name, value in given.items() if value}}
    kinds = {block["type"] for block in message.content_blocks}
    if other := kinds - {"text", "image"}:
        raise InputError(f"The guard reads text and images, and a message holds {min(other)} content. Remove it.")
    if "image" in kinds:
        text = list(map(_part, message.content_blocks))
    if isinstance(message, ToolMessage):
        return {"role": "tool", "content": text, "tool_call_id": message.tool_call_id}
    if isinstance(message, HumanMessage | SystemMessage):
        return {"role": "user" if isinstance(message, HumanMessage) else "system", "content": text}
    return {"role": message.role if isinstance(message, ChatMessage) else message.type, "content": text}


def _part(block: Mapping[str, Any]) -> Mapping[str, Any]:
    """A block's `url` is never taken for a path, since an application may pass on what its users send."""
    if block["type"] == "text":
        return {"type": "text", "text": block["text"]}
    url = f"data:;base64,{block['base64']}" if block.get("base64") else block.get("url")
    return {"type": "image", "image": ImageFile.from_data_url(url)}


def retrieved(messages: Sequence[BaseMessage]) -> list[Document]:
    """The documents with ids that tools gave as their artifacts, as a retriever's tool does."""
    artifacts = [m.artifact for m in messages if isinstance(m, ToolMessage) and isinstance(m.artifact, list)]
    return [each for artifact in artifacts for each in artifact if isinstance(each, Document) and each.id]


def offer(tools: Sequence[Tool], choice: object) -> tuple[list[Tool], bool]:
    """The tools that a `tool_choice` leaves, and whether it asks for a call."""
    if choice in (None, False, "auto"):
        return list(tools), False
    if choice == "none":
        return [], False
    if tools and choice in (True, "any", "required"):
        return list(tools), True
    name = choice.get("function", choice).get("name") if isinstance(choice, Mapping) else choice
    if named := [tool for tool in tools if tool.get("function", tool).get("name") == name]:
        return named, True
    raise InputError(f"tool_choice {choice!r} names no bound tool. Use a tool's name, 'any', 'auto' or 'none'.")


def asking_for_call(messages: Sequence[Message]) -> list[Message]:
    """The messages with a demand for a call. Forcing the tokens would change the energies that judge them."""
    if messages and messages[0]["role"] == "system":
        return [{"role": "system", "content": f"{_MUST_CALL}\n{messages[0]['content']}"}, *messages[1:]]
    return [{"role": "system", "content": _MUST_CALL}, *messages]
