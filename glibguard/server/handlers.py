"""The two routes that call the guard."""

from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from fastapi.responses import JSONResponse

from glibguard.engine.streaming import VerdictEvent
from glibguard.guard import GuardedGenerator
from glibguard.server.bodies import ChatBody, CheckBody
from glibguard.server.exchange import Exchange
from glibguard.server.metrics import Metrics
from glibguard.server.replies import Completion, shown
from glibguard.server.settings import ServerSettings
from glibguard.verdict import Verdict


@dataclass(frozen=True)
class Handlers:
    """They keep nothing between requests, so any replica can answer any of them."""

    guard: GuardedGenerator
    model: str
    settings: ServerSettings
    metrics: Metrics

    async def chat(self, raw: bytes, exchange: Exchange) -> Verdict:
        """`POST /v1/chat/completions`."""
        body = ChatBody.parse(raw)
        completion, options = Completion(body, self.model, self.settings), body.options(self.settings.max_tokens)
        if body.stream:
            verdict = await self._stream(completion, options, exchange)
        else:
            verdict = await self.guard.aask(body.prompt, **options)
            await exchange.reply(JSONResponse(completion.whole(verdict)))
        if self.settings.shadow and verdict.withholds:
            self.metrics.shadowed.inc()
        return verdict

    async def check(self, raw: bytes, exchange: Exchange) -> Verdict:
        """`POST /v1/check`."""
        body = CheckBody.parse(raw)
        verdict = await self.guard.acheck(body.prompt, body.answer, **body.options(self.settings.max_tokens))
        reply = {"object": "check", "model": self.model, "glibguard": shown(verdict, self.settings)}
        await exchange.reply(JSONResponse(reply))
        return verdict

    async def _stream(self, completion: Completion, options: dict[str, Any], exchange: Exchange) -> Verdict:
        async def send(chunk: dict[str, Any]) -> None:
            if not exchange.streaming:
                await exchange.event(completion.chunk({"role": "assistant", "content": ""}))
            await exchange.event(chunk)

        body, sent = completion.body, ""
        if body.tools:
            # Any text may turn out to be a call, so none goes early.
            verdict = await self.guard.aask(body.prompt, **options)
        else:
            events = self.guard.astream(body.prompt, live=not self.guard.policy.can_withhold, **options)
            async with aclosing(events):
                async for event in events:
                    if isinstance(event, VerdictEvent):
                        verdict = event.verdict
                    # Shadow mode serves the draft, which text from a check need not be.
                    elif event.text and (event.trace is not None or not self.settings.shadow):
                        sent += event.text
                        await send(completion.chunk({"content": event.text}))
        for chunk in completion.last_chunks(verdict, sent):
            await send(chunk)
        await exchange.end()
        return verdict
