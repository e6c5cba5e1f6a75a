"""One choice of a chat completion, gathered whole or from chunks, as a `Generation`."""

import codecs
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any

from glibguard.backends.remote.alignment import Anchor, align
from glibguard.backends.remote.logprobs import LEAST_TEMPERATURE, Scale, Step, fits, trace_of
from glibguard.text.structure import answer_start
from glibguard.turn.generation import END_THINK, THINK, FinishReason, Generation
from glibguard.turn.messages import REASONING_FIELDS, carrying_id
from glibguard.turn.trace import Trace

_FINISH_REASONS = {
    **{reason.value: reason for reason in FinishReason},
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence"), FinishReason.STOP),
    **dict.fromkeys(("max_tokens", "model_length", "repetition"), FinishReason.LENGTH),
    **dict.fromkeys(("function_call", "tool_use"), FinishReason.TOOL_CALLS),
}
#: Parts of the finish reasons that vendors give for a filter. Gemini adds its own, as in "content_filter: RECITATION".
_FILTERED = ("filter", "refusal", "safety", "recitation", "blocklist", "prohibited", "spii", "sensitive", "guardrail")
#: Any field of a message or a call that is not listed here, such as Gemini's signature, goes back with the calls.
_MESSAGE_FIELDS = {"role", "content", "refusal", "tool_calls", "function_call", "annotations", *REASONING_FIELDS}
_CALL_FIELDS = {"id", "type", "function", "index"}
_JSON_WORD = re.compile(r'[^\s"{}\[\]:,]+')


class Choice:
    """Raises the errors that `errors.parsing` catches if what it is given has the wrong shape.

    `temperature` is the one after which the server took its log-probabilities.
    """

    def __init__(self, temperature: float = 1) -> None:
        #: Each token's text, and its log-probabilities.
        self.pieces: list[str] = []
        self.steps: list[Step] = []
        #: False once a token is known to lack its log-probability.
        self.scored = temperature >= LEAST_TEMPERATURE
        #: The log-probabilities of the first token's candidates, best first, as they were sent.
        self.first_candidates: list[float] = []
        #: How many of the tokens are known, from the order of the chunks, to be reasoning.
        self.reasoning_pieces = 0
        self.prompt_tokens = self.reported_tokens = 0
        #: The field in which its reasoning came.
        self.reasoning_name: str | None = None
        self.fingerprint: str | None = None
        self._temperature = temperature
        self._has_reasoned = self._in_think_block = False
        self._tail = ""
        self._ids: list[int] = []
        self._parts: list[str] = []
        self._thinking = self._refused = False
        self._reasoning = self._length = 0
        self._calls: list[Mapping[str, Any]] = []
        self._unknown: dict[str, Any] = {}
        self._finish: str | None = None
        self._from_llama_cpp = False
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    @property
    def filtered(self) -> bool:
        """Whether the server has refused or filtered it."""
        return self._refused or any(word in (self._finish or "") for word in _FILTERED)

    @property
    def finished(self) -> bool:
        """Whether the server has said why it ended."""
        return self._finish is not None

    @property
    def hit_limit(self) -> bool:
        """Whether it ended at its token limit."""
        return _FINISH_REASONS.get(str(self._finish)) is FinishReason.LENGTH

    @property
    def reasoned(self) -> bool:
        """Whether the model reasoned, in view or out of it."""
        return self._has_reasoned or self._is_all_reasoning

    @property
    def _is_all_reasoning(self) -> bool:
        """Whether it reached its limit with nothing to show, as only hidden reasoning does."""
        return self.hit_limit and not (self._length or self._calls)

    def add(self, choice: Mapping[str, Any]) -> str:
        """Take a whole choice or a chunk of one. Returns the text that it adds, tool calls aside."""
        message = _flattened(choice.get("message") or choice.get("delta") or {})
        self._finish = (choice.get("finish_reason") or "").lower() or self._finish
        self._calls += message.get("tool_calls") or ()
        self._unknown |= _others(message, _MESSAGE_FIELDS)
        self._ids += map(int, choice.get("token_ids") or ())
        self._refused |= bool(message.get("refusal"))
        for entry in (choice.get("logprobs") or {}).get("content") or ():
            self._add_token(entry)

        count = len(self._parts)
        name = next(filter(message.get, REASONING_FIELDS), None)
        if name and (self._thinking or not self._length):
            self.reasoning_name, thought = name, message[name]
            self._write(thought if self._thinking else THINK + thought)
            self._thinking, self._reasoning = True, self._length
        if content := message.get("content") or message.get("refusal"):
            self._stop_thinking()
            self._write(content)
        added = "".join(self._parts[count:])
        self._follow_think_block(added)
        return added

    def add_usage(self, usage: Mapping[str, Any] | None) -> None:
        """Take the counts of a completion, after its choice."""
        usage = usage or {}
        self.prompt_tokens = int(usage.get("prompt_tokens") or self.prompt_tokens)
        self._has_reasoned |= bool((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
        self.reported_tokens = int(usage.get("completion_tokens") or self.reported_tokens)
        if self._from_llama_cpp and self.reported_tokens > len(self.pieces):
            # Of a character's tokens it reports only the last, which is near certain whatever the first was.
            self.scored &= all(piece.isascii() for piece in self.pieces)

    def generation(self, scale: Scale, limit: int) -> Generation:
        """The finished reply, of at most `limit` tokens after its reasoning.

        Its trace is empty unless tokens account for all its text, and then it cannot be cut.
        """
        reason = FinishReason.CONTENT_FILTER if self.filtered else _FINISH_REASONS[str(self._finish)]
        text, anchors = (THINK + END_THINK, []) if self._is_all_reasoning and not self.filtered else self._text()
        has_trace = self.scored and fits(self.steps, scale) and not (self.filtered or self._is_all_reasoning)
        tokens = align(self.pieces, text, anchors) if has_trace else None
        written = Generation(text, Trace(), reason, self.prompt_tokens, call_ids=self._call_ids())
        if tokens is None:
            return replace(written, reported_tokens=self.reported_tokens)
        if start := answer_start(text):
            limit += max(self.reasoning_pieces, sum(end <= start for end in accumulate(map(len, tokens))))
        if len(tokens) > limit and not self._calls:
            tokens, reason = tokens[:limit], FinishReason.LENGTH
        trace = trace_of(self.steps, scale, tokens, self._ids if len(self._ids) == len(self.steps) else None)
        return replace(written, text="".join(tokens), trace=trace, finish_reason=reason)

    def _call_ids(self) -> tuple[str, ...]:
        return tuple(
            carrying_id(call.get("id"), _others(call, _CALL_FIELDS), {} if number else self._unknown)
            for number, call in enumerate(self._calls)
        )

    def _follow_think_block(self, added: str) -> None:
        seen = self._tail + added
        self._tail = seen[-len(END_THINK) :]
        if len(seen) == self._length and seen.lstrip().startswith(THINK):
            self._has_reasoned = self._in_think_block = True
        self._in_think_block &= END_THINK not in seen
        if self._in_think_block:
            self.reasoning_pieces = len(self.pieces)

    def _add_token(self, entry: Mapping[str, Any]) -> None:
        raw = entry.get("bytes")
        self.pieces.append(self._decoder.decode(bytes(list(raw))) if raw else entry["token"] or "")
        if entry.get("id") is not None:
            self._ids.append(int(entry["id"]))
            self._from_llama_cpp = True
        try:
            best = [value for top in entry.get("top_logprobs") or () if (value := top["logprob"]) is not None]
            if not self.steps:
                self.first_candidates = sorted(best, reverse=True)
            self.steps.append(Step.untempered(entry["logprob"], best, self._temperature))
        except ValueError, TypeError, KeyError:
            self.scored = False

    def _write(self, text: str) -> None:
        # Refuses a lone surrogate, and anything that is not a string.
        text.encode()
        self._parts.append(text)
        self._length += len(text)

    def _stop_thinking(self) -> None:
        if self._thinking:
            self._thinking = False
            self._write(END_THINK)

    def _text(self) -> tuple[str, list[Anchor]]:
        """The text, with reasoning and tool calls in the markup that a local model would write."""
        self._stop_thinking()
        anchors = [Anchor(len(THINK), self._reasoning, optional=True)] if self._reasoning else []
        anchors.append(Anchor(self._reasoning and self._reasoning + len(END_THINK), self._length))
        for call in (each["function"] for each in self._calls):
            arguments = call.get("arguments") or "{}"
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False)
            for markup, value in (('<tool_call>{"name": ', json.dumps(call["name"])), (', "arguments": ', arguments)):
                self._write(markup)
                anchors += [
                    Anchor(self._length + m.start(), self._length + m.end()) for m in _JSON_WORD.finditer(value)
                ]
                self._write(value)
            self._write("}</tool_call>")
        return "".join(self._parts), anchors


def _others(fields: Mapping[str, Any], known: set[str]) -> dict[str, Any]:
    """The fields that we do not know, unless they are empty."""
    return {
        name: value
        for name, value in fields.items()
        if name not in known and (any(value.values()) if isinstance(value, dict) else value)
    }


def _flattened(message: Mapping[str, Any]) -> Mapping[str, Any]:
    """The message with its content as text. Mistral and others send parts, some of which may be reasoning."""
    if not isinstance(parts := message.get("content"), list):
        return message

    def joined(kind: str) -> str:
        texts = (part[kind] for part in parts if part["type"] == kind)
        return "".join(text if isinstance(text, str) else "".join(each["text"] for each in text) for text in texts)

    found = {"reasoning_content": joined("thinking"), "refusal": joined("refusal")}
    return {**message, "content": joined("text"), **{name: text for name, text in found.items() if text}}


def _without_echo(choice: Mapping[str, Any], echo: str) -> Mapping[str, Any]:
    """A choice without the server's copy of the text that it continues, which would seem to agree with the draft."""
    if not echo or read_choices({"choices": [choice]})[0].filtered:
        return choice
    content = (choice["message"]["content"] or "").lstrip()
    for start in (echo.lstrip(), echo.strip()):
        if content.startswith(start):
            return {**choice, "message": {"content": content[len(start) :]}}
    raise ValueError("the prefix was not echoed")


def read_choices(completion: Mapping[str, Any], temperature: float = 1, echo: str = "") -> list[Choice]:
    """The choices of a whole completion, of which there is at least one."""
    choices, usage, count = [], completion.get("usage") or {}, len(completion["choices"])
    for number, data in enumerate(sorted(completion["choices"], key=lambda data: data.get("index") or 0)):
        choice = Choice(temperature)
        choice.add(_without_echo(data, echo))
        choice.add_usage(usage if count == 1 else {**usage, "completion_tokens": None})
        # Only the total is known, so the choices take even shares of it.
        choice.reported_tokens = (int(usage.get("completion_tokens") or 0) + number) // count
        choice.fingerprint = completion.get("system_fingerprint")
        choices.append(choice)
    if not choices:
        raise ValueError("no choices")
    return choices
