"""Each family's control tokens for reasoning and tool calls, and the one markup that they are all decoded to.

Whatever the model, a draft's text is `<think>reasoning</think>`, its reply, and `<tool_call>call</tool_call>`.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass

from glibguard.turn.generation import END_THINK, THINK

CALL, END_CALL = "<tool_call>", "</tool_call>"


@dataclass(frozen=True)
class ReasoningFormat:
    """How a family of models opens and closes its reasoning, in its own tokens."""

    #: Opens a thought, as the model's first tokens.
    opening: str
    #: Ends a thought, after which the model may answer or call a tool.
    closing: str
    #: In families whose messages each start with a header, the token that opens one.
    header: str = ""
    #: In those families, the rest of an answer's header.
    answering: str = ""


THINK_TAGS = ReasoningFormat(THINK, f"\n{END_THINK}\n\n")
#: By a token that only that family has.
_FAMILIES = {
    "<|channel|>": ReasoningFormat(
        "<|channel|>analysis<|message|>", "<|end|><|start|>assistant", "<|start|>", "<|channel|>final<|message|>"
    ),
    "<|eom|>": ReasoningFormat(" to=self<|message|>", "<|eom|><|start|>assistant", "<|start|>", " to=user<|message|>"),
    "<|content_thinking|>": ReasoningFormat(
        "<|content_thinking|>", "<|end_message|><|message_model|>", "<|message_model|>", "<|content_text|>"
    ),
    "<|channel>": ReasoningFormat("<|channel>thought\n", "<channel|>"),
    "[THINK]": ReasoningFormat("[THINK]", "[/THINK]"),
}

#: The text that each family's control tokens are decoded to.
_DECODED = {
    **dict.fromkeys(("[THINK]", "<|channel>"), THINK),
    **dict.fromkeys(("[/THINK]", "<channel|>"), END_THINK),
    **dict.fromkeys(("[TOOL_CALLS]", "<|tool_call>", "<|tool_call|>", "<|tool_call_start|>", "<|python_tag|>"), CALL),
    **dict.fromkeys(("<tool_call|>", "<|/tool_call|>", "<|tool_call_end|>"), END_CALL),
    **{"<｜tool▁call▁begin｜>": CALL, "<｜tool▁sep｜>": " ", "<｜tool▁call▁end｜>": END_CALL, "｜DSML｜": "dsml:"},
    **dict.fromkeys(("[ARGS]", "[CALL_ID]", "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>"), ""),
}
#: Markup that is read as it is written, and must not be dropped where a tokenizer calls it special.
_KEPT_TAGS = ("think", "tool_call", "function", "function_calls", "param", "parameter", "arg_key", "arg_value")
_KEPT = frozenset(start + name + end for start in ("<", "</") for name in _KEPT_TAGS for end in (">", "=", ""))
# Gemma 4 puts this around a string, and escapes nothing in it.
_QUOTE = '<|"|>'
_HEADER_STARTS = ("<|start|>", "<|channel|>", "<|message_model|>")
_HEADER_ENDS = ("<|message|>", "<|content_thinking|>", "<|content_text|>", "<|content_invoke_tool_json|>")
_MESSAGE_ENDS = ("<|end|>", "<|eom|>", "<|eot|>", "<|call|>", "<|end_message|>")
_RECIPIENT = re.compile(r"\bto=(?:functions\.)?([\w.-]+)")


def reasoning_format(tokens: Collection[str]) -> ReasoningFormat:
    """The family of a tokenizer that has these added tokens."""
    known = (family for mark, family in _FAMILIES.items() if mark in tokens)
    return next((family for family in known if not family.header or family.header in tokens), THINK_TAGS)


def is_markup(token: str, reasoning: ReasoningFormat, *, special: bool) -> bool:
    """Whether an added token goes to `OutputParser.mark`."""
    framing = (*_HEADER_STARTS, *_HEADER_ENDS, *_MESSAGE_ENDS, "<|constrain|>") if reasoning.header else ()
    return token in (*_DECODED, _QUOTE, *framing) or (special and token in _KEPT)


class OutputParser:
    """Gives the text that each piece of one reply adds. A message's header adds none."""

    def __init__(self, in_header: bool = False) -> None:
        self._header: str | None = "" if in_header else None
        #: What will close the message that is being written.
        self._closer = ""
        #: What will set the next message of text apart from the last.
        self._gap = ""
        #: The rest of the line is a channel's name or a call's id, and no part of the reply.
        self._in_label = False
        self._in_string = False

    @property
    def in_header(self) -> bool:
        """Whether it is still unknown what the next message is."""
        return self._header is not None

    def text(self, piece: str) -> str:
        """For ordinary text."""
        if self._header is not None:
            self._header += piece
            return ""
        if self._in_label:
            _, ended, piece = piece.partition("\n")
            self._in_label = not ended
        return json.dumps(piece, ensure_ascii=False)[1:-1] if self._in_string else piece

    def mark(self, token: str) -> str:
        """For a control token."""
        self._in_label = token in ("<|channel>", "[CALL_ID]")
        if token == _QUOTE:
            self._in_string = not self._in_string
            return '"'
        if token in _HEADER_ENDS:
            header, self._header = f"{self._header or ''} {token}", None
            opener, self._closer = _message(header)
            if not opener:
                opener, self._gap = self._gap, "\n\n"
            return opener
        if token in (*_HEADER_STARTS, *_MESSAGE_ENDS, "<|constrain|>"):
            closer, self._closer, self._header = self._closer, "", f"{self._header or ''} "
            return closer
        return self.text(_DECODED.get(token, token)) if self._in_string else _DECODED.get(token, token)


def _message(header: str) -> tuple[str, str]:
    """What stands before and after a message that has this header."""
    recipient = found[1] if (found := _RECIPIENT.search(header)) else None
    if recipient not in (None, "self", "user") or "<|content_invoke" in header:
        return CALL + (recipient or ""), END_CALL
    thinks = recipient == "self" or "analysis" in header or "<|content_thinking|>" in header
    return (THINK, END_THINK) if thinks else ("", "")
