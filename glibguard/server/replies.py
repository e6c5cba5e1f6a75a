"""What a client may see of a verdict, whichever API it speaks."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from glibguard.server.reply_options import AskBody, ToolOffer
from glibguard.server.settings import ServerSettings
from glibguard.text.structure import answer_start, opens_json, tool_calls
from glibguard.turn.generation import FinishReason, split_reasoning
from glibguard.turn.trace import Trace
from glibguard.verdict import Action, Calibrated, Usage, Verdict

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
        data["usage"] = asdict(_counted(verdict, client_cuts))
    if not settings.details:
        data.pop("trace", None)
        for holder in (data, *data.get("spans", ())):
            (holder["posterior"] or {}).pop("clusters", None)
    return data | {"shadow": settings.shadow}


def _counted(verdict: Verdict, client_cuts: bool) -> Usage:
    """An upstream server does not count the prompt of a draft that was stopped, which an earlier cut would prevent."""
    return Usage() if client_cuts and verdict.action is Action.ABSTAIN else verdict.public_usage


def headers_for(field: Json) -> dict[str, str]:
    """The gist of the `glibguard` field, for clients that drop it. Made from the field, they can say no more."""
    return {f"glibguard-{name}": str(field[name]) for name in ("action", "cause", "risk") if field[name] is not None}


@dataclass(frozen=True)
class ServedCall:
    """A tool call, with its arguments as JSON."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class ServedReply:
    """All that is served. It has text, a refusal or calls, and perhaps the reasoning that led to them."""

    #: The `glibguard` field.
    verdict: Json
    usage: Usage
    text: str | None = None
    #: It is never checked, so it is kept out of `text`.
    reasoning: str = ""
    refusal: str | None = None
    calls: tuple[ServedCall, ...] = ()
    #: An abstention ends like any reply: OpenAI's client raises on "length" and "content_filter" in `.parse()`.
    finish_reason: FinishReason = FinishReason.STOP
    #: The draft's, if all of it is served.
    trace: Trace | None = None

    @classmethod
    def of(cls, verdict: Verdict, body: AskBody, settings: ServerSettings) -> Self:
        """The reply to this request."""
        usage = verdict.usage if settings.shadow else _counted(verdict, body.cuts)
        field = shown(verdict, settings, client_cuts=body.cuts) | {"content_start": 0}
        reply, text = cls(field, usage), verdict.text
        if settings.shadow or not verdict.withholds:
            starts_thinking = verdict.transcript is not None and verdict.transcript.draft.starts_thinking
            reasoning, text = split_reasoning(verdict.draft, starts_thinking)
            # Claims are placed in the draft, which begins with the reasoning.
            reply.verdict["content_start"] = len(verdict.draft) - len(text)
            reply = replace(reply, trace=verdict.trace, reasoning=reasoning)
            if calls := _calls(verdict, body.offer):
                return replace(reply, calls=calls, finish_reason=FinishReason.TOOL_CALLS)
            if verdict.finish_reason is not FinishReason.TOOL_CALLS:
                reply = replace(reply, finish_reason=verdict.finish_reason)
        elif body.structured:
            return replace(reply, refusal=text)
        is_prose = not (body.structured or opens_json(text))
        if settings.flag_notice and verdict.action is Action.FLAG and is_prose and not settings.shadow:
            text += f"\n\n{settings.flag_notice}"
        return replace(reply, text=text)


def _calls(verdict: Verdict, offer: ToolOffer) -> tuple[ServedCall, ...]:
    if not offer.tools:
        return ()
    # An abstention carries no calls, yet shadow mode must serve them.
    calls = (
        tool_calls(verdict.draft[answer_start(verdict.draft) :], offer.tools)
        if verdict.withholds
        else verdict.tool_calls
    )
    return tuple(
        ServedCall(verdict.call_id(index), call.name, json.dumps(call.arguments))
        for index, call in enumerate(calls if offer.parallel else calls[:1])
    )
