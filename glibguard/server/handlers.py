"""The routes that call the guard."""

from collections.abc import Iterable
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from fastapi.responses import JSONResponse

from glibguard.guard import GuardedGenerator
from glibguard.runtime.streaming import ReasoningSplitter, VerdictEvent
from glibguard.server.apis.base import Api
from glibguard.server.apis.check import CheckBody
from glibguard.server.bodies import Body
from glibguard.server.documents import DocumentRoutes
from glibguard.server.exchange import ClientExchange
from glibguard.server.feedback import Feedback
from glibguard.server.metrics import Metrics
from glibguard.server.replies import Json, ServedReply, headers_for, shown
from glibguard.server.settings import ServerSettings
from glibguard.verdict import Verdict


@dataclass(frozen=True)
class Handlers:
    """No reply depends on an earlier request, so any replica can answer any of them."""

    guard: GuardedGenerator
    model: str
    settings: ServerSettings
    metrics: Metrics
    feedback: Feedback
    documents: DocumentRoutes

    async def ask(self, kind: type[Api], raw: bytes, exchange: ClientExchange) -> Verdict:
        """A guarded reply, in one of OpenAI's APIs."""
        api = kind(raw, self.model, exchange.turn_id)
        body, options = api.body, api.body.options(self.settings.max_tokens)
        await self.documents.ground(body.prompt, options)
        options |= {"whole_draft": self.settings.shadow or self.settings.reveal, "turn_id": exchange.turn_id}
        _label(exchange, body)
        # Text is held while it may turn out to be a call or a refusal.
        splitter = ReasoningSplitter()
        if body.stream and not (body.offer.tools or body.structured):
            verdict = await self._stream(api, options, exchange, splitter)
        else:
            verdict = await self.guard.aask(body.prompt, **options)
        reply = ServedReply.of(verdict, body, self.settings)
        reply.verdict["recorded"] = self.feedback.record(verdict)
        api.model = verdict.model or self.model
        exchange.headers |= headers_for(reply.verdict)
        if body.stream:
            await _send(api, api.more(*splitter.rest(reply.reasoning, reply.text or "")), exchange)
            await _send(api, api.closing(reply), exchange)
            await exchange.end()
        else:
            await exchange.reply(JSONResponse(api.whole(reply)))
        if self.settings.shadow and verdict.withholds:
            self.metrics.shadowed.inc()
        return verdict

    async def check(self, raw: bytes, exchange: ClientExchange) -> Verdict:
        """The verdict on an answer that was written elsewhere."""
        body = CheckBody.parse(raw)
        _label(exchange, body)
        options = body.options(self.settings.max_tokens)
        await self.documents.ground(body.prompt, options)
        verdict = await self.guard.acheck(body.prompt, body.answer, turn_id=exchange.turn_id, **options)
        field = shown(verdict, self.settings)
        exchange.headers |= headers_for(field)
        await exchange.reply(JSONResponse({"object": "check", "model": self.model, "glibguard": field}))
        return verdict

    async def _stream(
        self, api: Api, options: dict[str, Any], exchange: ClientExchange, splitter: ReasoningSplitter
    ) -> Verdict:
        """Stream what the guard releases."""
        events = self.guard.astream(api.body.prompt, live=self.guard.streams_live, **options)
        async with aclosing(events):
            async for event in events:
                if isinstance(event, VerdictEvent):
                    verdict = event.verdict
                # Shadow mode serves the draft, which text from a check need not be.
                elif event.text and (event.trace is not None or not self.settings.shadow):
                    await _send(api, api.more(*splitter.add(event)), exchange)
        return verdict


def _label(exchange: ClientExchange, body: Body) -> None:
    """Leave the client's own labels where `on_verdict` can read them."""
    for name in ("user", "metadata"):
        setattr(exchange.request.state, name, (body.model_extra or {}).get(name))


async def _send(api: Api, events: Iterable[Json], exchange: ClientExchange) -> None:
    for each in (events,) if exchange.streaming else (api.opening(), events):
        for event in each:
            await exchange.event(event)
