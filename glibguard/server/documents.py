"""The operator's documents and a visitor's: `POST /v1/documents` reads a file, and `POST /v1/passages` chooses."""

import asyncio
import binascii
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Annotated, Any

from fastapi.responses import JSONResponse
from pydantic import Field

from glibguard.documents.files import read_file
from glibguard.documents.selection import Documents, choose
from glibguard.errors import InputError
from glibguard.guard import GuardedGenerator
from glibguard.server.bodies import Body, Context, Items, bad
from glibguard.server.exchange import ClientExchange
from glibguard.server.messages import ChatMessage
from glibguard.server.settings import ServerSettings
from glibguard.turn.conversation import Passage, as_passages, read_turn
from glibguard.turn.messages import MAX_CHARACTERS, Prompt, as_messages

_SETS_KEPT = 8
#: The most that a character takes in JSON, as "\u00e9" does.
_BYTES_A_CHARACTER = 6


class _FileBody(Body):
    name: Annotated[str, Field(min_length=1, max_length=255)]
    #: The file, in base64.
    data: str


class _QuestionBody(Body):
    messages: Items[ChatMessage]
    documents: Context = None


class DocumentRoutes:
    """A visitor's documents come with each question, so any replica can answer. Only their index is cached."""

    def __init__(self, guard: GuardedGenerator, own: Documents | None, settings: ServerSettings) -> None:
        self._guard, self._own, self._settings = guard, [own] if own else [], settings
        self._visitors = lru_cache(_SETS_KEPT)(Documents)
        # Visitors' files wait for one thread, so that they cannot take the machine from the model.
        self._worker = ThreadPoolExecutor(1, "glibguard-documents")
        #: The most bytes in the body of each route.
        self.file_limit = settings.max_body_bytes + settings.max_document_bytes * 4 // 3
        self.question_limit = settings.max_body_bytes + MAX_CHARACTERS * _BYTES_A_CHARACTER

    @property
    def card(self) -> dict[str, Any]:
        """What the chat page needs to know."""
        limits = {"max_document_bytes": self._settings.max_document_bytes, "max_document_characters": MAX_CHARACTERS}
        return limits | {"has_documents": bool(self._own)}

    async def read(self, raw: bytes, exchange: ClientExchange) -> None:
        """A file's passages. The file is not kept."""
        await exchange.reply(await asyncio.wrap_future(self._worker.submit(self._read, raw)))

    async def passages(self, raw: bytes, exchange: ClientExchange) -> None:
        """The `context` for a conversation, from the client's documents and the operator's."""
        body = await asyncio.to_thread(_QuestionBody.parse, raw)
        worker = self._worker if body.documents else None
        await exchange.reply(await asyncio.get_running_loop().run_in_executor(worker, self._choose, body))

    async def ground(self, prompt: Prompt, options: dict[str, Any]) -> None:
        """Give the operator's documents to a request that brings no passages of its own."""
        if self._own and options["context"] is None:
            options["context"] = await asyncio.to_thread(self._context, prompt)

    def _context(self, prompt: Prompt) -> tuple[Passage, ...] | None:
        messages = as_messages(prompt)
        if not read_turn(messages).may_rest_on_memory:
            return None
        return choose(self._own, messages, self._guard, self._settings.context_tokens)[0]

    def _read(self, raw: bytes) -> JSONResponse:
        body = _FileBody.parse(raw)
        try:
            data = b64decode(body.data, validate=True)
        except binascii.Error, ValueError:
            raise bad("data", "data must be the file in base64, with no line breaks.") from None
        result = read_file(body.name, data, max_bytes=self._settings.max_document_bytes)
        if sum(len(passage.text) for passage in result.passages) > MAX_CHARACTERS:
            raise InputError(f"{body.name} is over the limit of {MAX_CHARACTERS:,} characters. Add a part of it.")
        return JSONResponse({"object": "document", "passages": _plain(result.passages), "problems": result.problems})

    def _choose(self, body: _QuestionBody) -> JSONResponse:
        given = as_passages(body.model_dump(include={"documents"})["documents"])
        sets = [*self._own, self._visitors(given)] if given else self._own
        prompt = [message.plain for message in body.messages]
        passages, whole = choose(sets, prompt, self._guard, self._settings.context_tokens)
        return JSONResponse({"object": "passages", "passages": _plain(passages), "whole": whole})


def _plain(passages: tuple[Passage, ...]) -> list[dict[str, Any]]:
    return [{"id": passage.id, "text": passage.text} for passage in passages]
