"""The turn that a conversation asks for, and the passages that its answer should rest on."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import reduce
from numbers import Integral, Real
from typing import Any, Protocol, TypeGuard
from uuid import UUID

from glibguard.errors import InputError
from glibguard.text.pastes import SplitMessage
from glibguard.text.rag import split_message, system_passage
from glibguard.turn.messages import Message, as_texts, images_in, last_asked
from glibguard.turn.messages import as_messages as as_messages

_EARLIER_CHARACTERS = 300
_OLDER_QUESTIONS = 16


@dataclass(frozen=True)
class Passage:
    """A text that an answer should rest on."""

    #: Its own id or its tool call's, and otherwise its index among those given or found.
    id: str | int
    text: str
    #: For a tool's result, the call, as in `weather({"city": "Oslo"})`. Offsets into `text` do not count it.
    title: str = ""


class Document(Protocol):
    """A LangChain document."""

    page_content: str


class Node(Protocol):
    """A LlamaIndex document, node or scored node."""

    def get_content(self) -> str:
        """Its text, without metadata."""


Source = str | Mapping[str, Any] | Passage | Document | tuple[Document, float] | Node
Context = Source | Sequence[Source] | None


class Intent(Enum):
    """What a turn wants written, which decides how much of the reply is checked."""

    #: Facts, or anything that is not clearly one of the others.
    ASK = auto()
    CHAT = auto()
    #: Small talk that may be met with an answer, since it brings an image or follows a withheld reply.
    UNCLEAR = auto()
    #: Fiction or code.
    INVENT = auto()
    #: Other writing, such as an email, a blurb or an opinion.
    WRITE = auto()
    REWRITE = auto()
    TRANSLATE = auto()

    @property
    def has_answer(self) -> bool:
        """Whether some span of the reply is its answer, with which samples can be compared."""
        return self in (Intent.ASK, Intent.UNCLEAR)

    @property
    def has_source(self) -> bool:
        """Whether the reply should say what the turn's context says, in other words."""
        return self in (Intent.REWRITE, Intent.TRANSLATE)


@dataclass(frozen=True)
class Asked:
    """A request as its caller gave it."""

    messages: tuple[Message, ...]
    #: What was passed as `context`. Passages that stand in the messages are not repeated here.
    context: tuple[Passage, ...] | None = None
    choices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Turn:
    """What is being asked."""

    #: With those of any messages just before it that have had no reply.
    question: str
    #: Passages that the answer should rest on. `None` means that none were meant, and `()` that none were found.
    context: tuple[str, ...] | None = None
    choices: tuple[str, ...] = ()
    #: The exchange before this one, which gives a follow-up its meaning. It is never support.
    earlier: str = ""
    #: The user's whole last message.
    message: str = ""
    #: The id and the title of each text in `context`. A turn may leave them out.
    passage_ids: tuple[str | int, ...] = ()
    passage_titles: tuple[str, ...] = ()
    #: All of the context comes from earlier turns, so the question may have moved on from it.
    inherited: bool = False
    #: All of the context is a user's text that nothing presents as a source, so it may be only what they believe.
    unmarked: bool = False
    #: The last question that had a reply, and that reply.
    last_question: str = ""
    last_reply: str = ""
    #: The user's latest questions before that one, in order.
    older_questions: tuple[str, ...] = ()
    #: As triage found it. It is `ASK` until then.
    intent: Intent = Intent.ASK
    #: The model sees an image, from this turn or an earlier one, so a claim may rest on that and not the passages.
    sees_image: bool = False
    #: An image has come since the last reply.
    brings_image: bool = False
    #: What the operator's system prompt says besides any passages. It is support, but makes no turn one with evidence.
    instructions: str = ""

    @property
    def passages(self) -> tuple[Passage, ...]:
        """The context, with ids and titles."""
        texts = self.context or ()
        ids = self.passage_ids if len(self.passage_ids) == len(texts) else range(len(texts))
        titles = self.passage_titles if len(self.passage_titles) == len(texts) else ("",) * len(texts)
        return tuple(map(Passage, ids, texts, titles, strict=True))

    @property
    def sources(self) -> tuple[Passage, ...]:
        """All that may support a claim: the passages, and after them the system prompt."""
        return (*self.passages, *[Passage("system", self.instructions)] * bool(self.instructions))

    @property
    def may_rest_on_memory(self) -> bool:
        """Whether the passages, if there are any, may leave a claim to the generator's own uncertainty."""
        return self.context is None or self.inherited or self.unmarked or self.sees_image

    def without_sources(self) -> Turn:
        """This turn as if it had neither passages nor a system prompt."""
        return replace(self, context=None, instructions="", inherited=False, unmarked=False)

    def with_passages(self, passages: Sequence[Passage]) -> Turn:
        """This turn with these as its context."""
        return replace(
            self,
            context=tuple(passage.text for passage in passages),
            passage_ids=tuple(passage.id for passage in passages),
            passage_titles=tuple(passage.title for passage in passages),
        )

    @property
    def in_context(self) -> str:
        """The question for a judge, after the end of the exchange before it, whose questions become statements."""
        earlier = self.earlier[-_EARLIER_CHARACTERS:].replace("?", ".").replace("？", ".")
        return f"{earlier}\n{self.question}" if earlier else self.question


def as_choices(choices: Sequence[str] | None) -> tuple[str, ...]:
    """The labels of a closed question, or none for an open one."""
    labels = () if choices is None else as_texts(choices, "choices")
    if choices is not None and (len(set(labels)) < 2 or not all(label.strip() for label in labels)):
        raise InputError("choices must hold at least two different, non-empty strings, such as ['yes', 'no'].")
    return labels


def as_passages(context: object) -> tuple[Passage, ...] | None:
    """A `context` argument without its blank passages. `None` stays `None`, which differs from having none left."""
    if context is None:
        return None
    passages = [_passage(index, source) for index, source in enumerate(context if _is_list(context) else [context])]
    as_texts([passage.text for passage in passages], "context")
    as_texts([passage.id for passage in passages if isinstance(passage.id, str)], "A passage's id")
    return tuple(passage for passage in passages if passage.text.strip())


def row_contexts(context: Any, rows: int) -> Sequence[Context]:
    """A context for each row of a batch: its own, from a list of lists and `None`s, or else the one that all share."""
    if not _is_list(context) or not any(own is None or _is_list(own) for own in context):
        return [context] * rows
    if not all(own is None or _is_list(own) for own in context):
        raise InputError("context mixes passages with lists. Give each prompt a list or None, as in [['a'], None].")
    if len(context) != rows:
        raise InputError(
            f"context has {len(context)} entries for {rows} prompts. Give each prompt a list of passages or None, or "
            "pass one flat list for all of them."
        )
    return context


def _is_list(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes) and not _is_scored(value)


def _is_scored(value: object) -> bool:
    """Whether this is a document and its score, as LangChain's vector stores return them."""
    is_pair = isinstance(value, tuple) and len(value) == 2
    return is_pair and hasattr(value[0], "page_content") and isinstance(value[1], Real)  # type: ignore[index]


def _passage(index: int, source: Any) -> Passage:
    source = source[0] if _is_scored(source) else source
    if isinstance(source, Mapping):
        name, text = source.get("id"), source.get("text")
    elif isinstance(source, Passage):
        name, text = source.id, source.text
    elif hasattr(source, "page_content"):
        name, text = getattr(source, "id", None), source.page_content
    elif hasattr(source, "get_content"):
        name, text = getattr(source, "node_id", None), source.get_content()
    else:
        name, text = None, source
    if not isinstance(text, str):
        raise InputError(
            f"context must be a string, a mapping such as {{'id': 'faq.md', 'text': '...'}}, a LangChain or LlamaIndex "
            f"document, or a list of those. Passage {index} is {type(source).__name__}, with no such text."
        )
    if not isinstance(name, str | Integral | UUID | None):
        raise InputError(f"The id of passage {index} must be a string or a whole number, not {type(name).__name__}.")
    name = index if name is None else int(name) if isinstance(name, Integral) else str(name)
    return Passage(name, text, source.title if isinstance(source, Passage) else "")


def read_turn(messages: Sequence[Message], context: Context = None, choices: tuple[str, ...] = ()) -> Turn:
    """Find the question in the last user message. Without `context`, also find the passages in the conversation."""
    last = last_asked(messages)
    message, parts = messages[last]["content"], _user_parts(messages)
    given = as_passages(context)
    found = dict(_found(messages, parts))
    unmarked = {index for index, part in parts.items() if part.unmarked}
    asked = {index: part.question for index, part in parts.items()}
    if given is not None or found.keys() - unmarked:
        # Among real passages, unmarked text would support claims as they do. It stays part of its question.
        asked |= {index: messages[index]["content"].strip() for index in unmarked}
        found = {index: passage for index, passage in found.items() if index not in unmarked}
    replies = [index for index in range(last) if messages[index]["role"] == "assistant"]
    replied = max(replies, default=-1)
    answered = max((index for index in asked if index < replied), default=-1)
    before = max((index for index in replies if index < answered), default=-1)
    spoken = [index for index in range(replied + 1) if messages[index]["role"] in ("user", "assistant")][-2:]

    def questions(after: int, until: int) -> str:
        return "\n".join(text for index, text in asked.items() if after < index <= until and text)

    turn = Turn(
        questions(replied, last),
        choices=choices,
        earlier=" ".join(asked.get(index, str(messages[index]["content"])) for index in spoken),
        message=message,
        last_question=questions(before, answered),
        last_reply=messages[replied]["content"] if replies else "",
        older_questions=tuple(text for index, text in asked.items() if index <= before)[-_OLDER_QUESTIONS:],
        sees_image=bool(images_in(messages)),
        brings_image=bool(images_in(messages[replied + 1 :])),
        instructions="\n\n".join(message["content"] for message in messages if message["role"] == "system"),
    )
    if given is not None:
        return turn.with_passages(given)

    filled = {index: passage for index, passage in found.items() if passage.text.strip()}
    start = min(index for index in asked if index > replied)
    own = {index for index in found if index >= start or messages[index]["role"] == "system"}
    if not filled and not own:
        return turn
    # Frameworks send the same passage again with each turn.
    distinct = {(passage.title, passage.text): passage for passage in filled.values()}.values()
    numbered = [replace(passage, id=passage.id or index) for index, passage in enumerate(distinct)]
    in_system = [passage.text for index, passage in filled.items() if messages[index]["role"] == "system"]
    return replace(
        turn.with_passages(numbered),
        instructions=reduce(lambda rest, text: rest.replace(text, ""), in_system, turn.instructions).strip(),
        inherited=bool(filled) and own.isdisjoint(filled),
        unmarked=bool(filled) and filled.keys() <= unmarked,
    )


def _user_parts(messages: Sequence[Message]) -> dict[int, SplitMessage]:
    last = last_asked(messages)
    return {
        index: split_message(message["content"], needs_question=index == last)
        for index, message in enumerate(messages)
        if message["role"] == "user"
    }


def _found(messages: Sequence[Message], parts: Mapping[int, SplitMessage]) -> Iterator[tuple[int, Passage]]:
    """The passage in each message that has one, by the message's index. Only a tool's result has an id so far."""
    calls: dict[str, str] = {}
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            calls.update(calls_in(message))
        elif message["role"] == "tool":
            name = str(message.get("tool_call_id") or "")
            yield index, Passage(name, message["content"], calls.get(name, ""))
        elif (text := parts[index].passage if index in parts else system_passage(message["content"])) is not None:
            yield index, Passage("", text)


def calls_in(message: Message) -> Iterator[tuple[str, str]]:
    """The id of each tool call in a message, with its name and arguments."""
    listed = message.get("tool_calls")
    for call in listed if _is_list(listed) else ():
        if isinstance(call, Mapping) and isinstance(function := call.get("function"), Mapping):
            given = function.get("arguments", "")
            given = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=str)
            yield str(call.get("id") or ""), f"{function.get('name')}({given})"
