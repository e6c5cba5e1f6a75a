"""Recording turns, and `POST /v1/feedback`, which rates one."""

from pathlib import Path

from fastapi.responses import JSONResponse

from glibguard.errors import InputError
from glibguard.server.bodies import Body
from glibguard.server.errors import ApiError, log
from glibguard.server.exchange import ClientExchange
from glibguard.server.metrics import Metrics
from glibguard.server.settings import ServerSettings
from glibguard.storage.turn_log import NotRecordedError, RatedTooOftenError, Rating, TurnLog, UnknownTurnError
from glibguard.verdict import Verdict


class _FeedbackBody(Body):
    turn_id: str
    rating: Rating


class Feedback:
    """The server's log of turns, if the operator asked for one."""

    def __init__(self, settings: ServerSettings, metrics: Metrics) -> None:
        self._turns = None if settings.record is None else TurnLog(Path(settings.record), settings.max_record_bytes)
        self._shadow, self._metrics = settings.shadow, metrics
        self._reported: set[str] = set()

    def record(self, verdict: Verdict) -> bool:
        """Whether the turn was recorded, and so can be rated. It is served either way."""
        if self._turns is None:
            return False
        try:
            self._turns.record(verdict, shadow=self._shadow)
        except NotRecordedError as error:
            self._metrics.unrecorded.inc()
            self._report(error)
            return False
        return True

    async def rate(self, raw: bytes, exchange: ClientExchange) -> None:
        """Thumbs up or down for a recorded turn."""
        if self._turns is None:
            raise ApiError(404, "not_recording", "This server takes no ratings. Start it with --record FILE.")
        body = _FeedbackBody.parse(raw)
        try:
            self._turns.rate(body.turn_id, body.rating)
        except UnknownTurnError as error:
            raise ApiError(404, "turn_not_found", str(error), param="turn_id") from None
        except RatedTooOftenError as error:
            raise ApiError(409, "rated_too_often", str(error)) from None
        except NotRecordedError as error:
            self._report(error)
            raise ApiError(503, "not_recorded", "The rating could not be stored. See the server's log.") from None
        exchange.turn_id = body.turn_id
        await exchange.reply(JSONResponse({"object": "feedback", "turn_id": body.turn_id, "rating": body.rating}))

    def close(self) -> None:
        """Close the log."""
        try:
            if self._turns is not None:
                self._turns.close()
        except InputError as error:
            # On a full disk, the line that could not be written fails again here.
            log.error("The last turns may not be recorded. %s", error)

    def _report(self, error: NotRecordedError) -> None:
        if str(error) not in self._reported:
            self._reported.add(str(error))
            log.error("Not recorded. %s", error)
