"""Incremental detokenization."""

from collections.abc import Sequence
from typing import Self

from glibguard.backends.local.output_parser import OutputParser
from glibguard.backends.local.tokens import Codec

# Enough for a character of four bytes, and one before it.
_CONTEXT_TOKENS = 8


class Detokenizer:
    """The text that each generated token adds, found without tokenising anything again."""

    def __init__(self, codec: Codec, ids: Sequence[int] = (), prompt: Sequence[int] = ()) -> None:
        self._codec, self._parser = codec, OutputParser(codec.opens_header(prompt))
        #: Whether the latest token was part of a message's header.
        self.was_header = False
        self.ids: list[int] = []
        self.tokens: list[str] = []
        self.text = ""
        # Tokenizers decode a token differently at the start of a text, so each is decoded after its predecessor.
        self._recent: list[int] = []
        #: How many of the recent tokens have had their text written.
        self._written = 0
        for token in ids:
            self.push(token)

    @classmethod
    def after(cls, codec: Codec, earlier: Sequence[int], prompt: Sequence[int] = ()) -> Self:
        """An empty one, whose first token is decoded as it would be after these."""
        self = cls(codec, earlier if codec.markup else earlier[-_CONTEXT_TOKENS:], prompt)
        self.ids, self.tokens, self.text = [], [], ""
        return self

    def push(self, token: int, *, silent: bool = False) -> None:
        """Add a token. A `silent` one, such as an end-of-sequence token, adds no text."""
        mark, in_header = self._codec.markup.get(token), self._parser.in_header
        if silent or mark:
            self.flush()
        self.ids.append(token)
        self.tokens.append("")
        self._recent.append(token)
        if silent:
            self._written = len(self._recent)
        elif mark:
            self._write(self._parser.mark(mark))
        elif (added := self._unwritten()) and not added.endswith("\ufffd"):
            self._write(self._parser.text(added))
        self.was_header = in_header or self._parser.in_header

    def flush(self) -> None:
        """Write out a character that was left unfinished."""
        if self.tokens and self._written < len(self._recent):
            self._write(self._parser.text(self._unwritten()))

    def truncate(self, length: int) -> None:
        """Drop the text past `length` characters, keeping its tokens."""
        self.text, self._written, start = self.text[:length], len(self._recent), 0
        for i, token in enumerate(self.tokens):
            self.tokens[i], start = token[: max(0, length - start)], start + len(token)

    def _unwritten(self) -> str:
        before = self._codec.decode(self._recent[: self._written])
        return self._codec.decode(self._recent)[len(before) :]

    def _write(self, added: str) -> None:
        self.tokens[-1] = added
        self.text += added
        self._recent = self._recent[self._written :]
        self._written = len(self._recent)
