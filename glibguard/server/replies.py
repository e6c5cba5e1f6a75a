"""What a client may see of a verdict, in the shapes of OpenAI's chat completions."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from glibguard.generation import FinishReason
from glibguard.server.bodies import ChatBody
from glibguard.server.settings import ServerSettings
from glibguard.text.structure import answer_start, tool_calls
from glibguard.verdict import Action, Calibrated, Verdict

Json = dict[str, Any]

_UNMEASURED = {"risk": 1.0, "signals": [], "calibrated": Calibrated.NONE.value}
_UNEXPLAINED = {"cause": "withheld", "reason": "The reply was withheld. To see why, ask without stop or max_tokens."}


def shown(verdict: Verdict, settings: ServerSettings, *, client_cuts: bool = False) -> Json:
    """The `glibguard` field. `client_cuts` is whether the client chose where the draft would end."""
    reveal = settings.reveal or settings.shadow
    data = verdict.to_dict(reveal=reveal)
    if client_cuts and verdict.withholds and not reveal:
        # These change when a cut lands inside the draft, which would confirm a guess at its text or its length.
        data |= _UNMEASURED | (_UNEXPLAINED if verdict.action is Action.ABSTAIN else {})
        data["claims"] = [claim | {"risk": None} for claim in data["claims"]]
    if not settings.details:
        data.pop("trace", None)
        for holder in (data, *data.get("spans", ())):
            (holder["posterior"] or {}).pop("clusters", None)
    return data | {"shadow": settings.shadow}


@dataclass(frozen=True)
class Completion:
    """The reply to one chat request, whole or in chunks."""

    body: ChatBody
    model: str
    settings: ServerSettings
    id: str = field(default_factory=lambda: f"chatcmpl-{uuid4().hex}")
    created: int = field(default_factory=lambda: int(time.time()))

    def whole(self, verdict: Verdict) -> Json:
        """A `chat.completion`."""
        choice = self._choice(verdict)
        return self._envelope("chat.completion", [choice]) | {
            "usage": self._usage(verdict),
            "glibguard": self._shown(verdict),
        }

    def chunk(self, delta: Json, **more: Any) -> Json:
        """A `chat.completion.chunk`."""
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None, **more}
        return self._envelope("chat.completion.chunk", [choice])

    def last_chunks(self, verdict: Verdict, sent: str) -> Iterator[Json]:
        """What is left of a stream, after the text `sent`. The verdict comes once, with the finish reason."""
        choice = self._choice(verdict)
        message = choice.pop("message")
        text = message["content"] or ""
        if text.startswith(sent) and text != sent:
            yield self.chunk({"content": text[len(sent) :]})
        for index, call in enumerate(message.get("tool_calls", ())):
            yield self.chunk({"tool_calls": [{"index": index, **call}]})
        yield self.chunk({}, **choice) | {"glibguard": self._shown(verdict)}
        if self.body.stream_options and self.body.stream_options.include_usage:
            yield self._envelope("chat.completion.chunk", []) | {"usage": self._usage(verdict)}

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {"id": self.id, "object": kind, "created": self.created, "model": self.model, "choices": choices}

    def _shown(self, verdict: Verdict) -> Json:
        return shown(verdict, self.settings, client_cuts=self.body.cuts)

    def _usage(self, verdict: Verdict) -> Json:
        usage = verdict.usage if self.settings.shadow else verdict.public_usage
        prompt, draft = usage.prompt_tokens, usage.draft_tokens
        return {"prompt_tokens": prompt, "completion_tokens": draft, "total_tokens": prompt + draft}

    def _choice(self, verdict: Verdict) -> Json:
        message: Json = {"role": "assistant", "content": verdict.text, "refusal": None}
        # An abstention ends like any reply: OpenAI's client raises on "length" and "content_filter" in `.parse()`.
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": FinishReason.STOP}
        if verdict.withholds and not self.settings.shadow:
            return choice
        message["content"] = verdict.draft
        if calls := self._calls(verdict):
            message |= {"content": None, "tool_calls": calls}
            choice["finish_reason"] = FinishReason.TOOL_CALLS
        elif verdict.finish_reason is not FinishReason.TOOL_CALLS:
            choice["finish_reason"] = verdict.finish_reason
        return choice | {"logprobs": _logprobs(verdict) if self.body.logprobs else None}

    def _calls(self, verdict: Verdict) -> list[Json]:
        if not self.body.offered:
            return []
        # An abstention carries no calls, yet shadow mode must serve them.
        calls = tool_calls(verdict.draft[answer_start(verdict.draft) :]) if verdict.withholds else verdict.tool_calls
        return [
            {
                "id": f"call_{uuid4().hex[:24]}",
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in (calls[:1] if self.body.parallel_tool_calls is False else calls)
        ]


def _logprobs(verdict: Verdict) -> Json | None:
    trace = verdict.trace.to_dict()
    if trace["logprob"] is None:
        return None
    # -9999 is OpenAI's stand-in for a value too low to give.
    content = [
        {"token": token, "logprob": -9999.0 if value is None else value, "bytes": [*token.encode()], "top_logprobs": []}
        for token, value in zip(trace["tokens"], trace["logprob"], strict=True)
    ]
    return {"content": content, "refusal": None}
