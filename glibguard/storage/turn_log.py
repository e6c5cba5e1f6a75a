"""A deployment's turns and their ratings, in a journal that `eval` and `calibrate` read as a question file."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from glibguard.errors import GlibGuardError, InputError
from glibguard.storage import journal
from glibguard.turn.messages import in_parts
from glibguard.verdict import Verdict

FORMAT = "glibguard-turns"
MOST_RATINGS = 5

Rating = Literal["up", "down"]


class UnknownTurnError(InputError):
    """The log holds no turn with that id."""


class RatedTooOftenError(InputError):
    """The turn has had its `MOST_RATINGS`."""


class NotRecordedError(GlibGuardError):
    """The log is full, or could not be written."""


class TurnLog:
    """An open log, safe to share between threads. It takes no turn past `max_bytes`, and few ratings for each."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._max_bytes, self._lock, self._broken = max_bytes, threading.Lock(), False
        self._ratings: dict[str, tuple[str, ...]] = {}
        with ExitStack() as stack:
            self._file = stack.enter_context(journal.writing(path, FORMAT, private=True))
            for entry in _entries(self._file):
                self._note(entry)
            self._opened = stack.pop_all()

    def record(self, verdict: Verdict, *, shadow: bool = False) -> None:
        """Write a turn with the text that was served, which in `shadow` mode is the draft.

        A draft that was served whole is kept with its energies and samples, so that a replay gives it the same risk.
        """
        assert verdict.request is not None
        asked, passages = verdict.request, verdict.request.context
        entry: dict[str, Any] = {
            "messages": list(map(in_parts, asked.messages)),
            "context": passages and [{"id": p.id if isinstance(p.id, str) else None, "text": p.text} for p in passages],
            "choices": asked.choices or None,
            "text": verdict.draft if shadow else verdict.text,
            "withheld": verdict.withholds and not shadow,
            "fell_back": verdict.earlier is not None,
            "model": verdict.model,
            "action": verdict.action.value,
            "cause": verdict.cause.value,
            "risk": verdict.risk,
        }
        if verdict.transcript and _can_be_labelled(entry):
            entry["transcript"] = verdict.transcript.to_dict()
        with self._lock:
            if self._file.size >= self._max_bytes:
                raise NotRecordedError(f"{self._file.path} is full. Move it away and restart, or raise its limit.")
            self._append(verdict.turn_id, entry)

    def rate(self, turn_id: str, rating: Rating) -> None:
        """Rate a recorded turn. The last rating stands, and one that changes nothing is not written."""
        with self._lock:
            if (given := self._ratings.get(turn_id)) is None:
                raise UnknownTurnError("No recorded turn has that turn_id. Send the one from this server's reply.")
            if given[-1:] == (rating,):
                return
            if len(given) >= MOST_RATINGS:
                raise RatedTooOftenError(f"A turn can be rated {MOST_RATINGS} times. Its last rating stands.")
            self._append(turn_id, {"rating": rating})

    def close(self) -> None:
        """Write the file to the disk, and unlock it."""
        with self._lock:
            self._broken = True
            self._opened.close()

    def _append(self, turn_id: str, fields: journal.Entry) -> None:
        entry = {"turn_id": turn_id, "time": datetime.now(UTC).isoformat(timespec="seconds"), **fields}
        if self._broken:
            raise NotRecordedError(f"{self._file.path} can no longer be written. Free some space and restart.")
        try:
            self._file.append([entry])
        except TypeError, ValueError:
            raise NotRecordedError("A message holds a value that JSON lacks, such as NaN.") from None
        except OSError as error:
            # Part of the line may have been written, and only as the last line is that harmless.
            self._broken = True
            raise NotRecordedError(f"Cannot write {self._file.path}: {error.strerror}.") from None
        self._note(entry)

    def _note(self, entry: journal.Entry) -> None:
        given = self._ratings.get(entry["turn_id"], ())
        self._ratings[entry["turn_id"]] = (*given, entry["rating"]) if "rating" in entry else given


def is_turn_log(path: Path) -> bool:
    """Whether this is a log of turns, whatever its name."""
    return bool(journal.header_of(path, FORMAT))


def read_ratings(path: Path) -> dict[str, bool]:
    """For each turn that was rated, whether its last rating is thumbs up."""
    with journal.reading(path, FORMAT) as file:
        return {entry["turn_id"]: entry["rating"] == "up" for entry in _entries(file) if "rating" in entry}


def read_turns(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each turn's line number, and the turn as a row of a question file, with any `transcript`.

    A turn that no rating could label is a question with no answer.
    """
    ratings = read_ratings(path)
    with journal.reading(path, FORMAT) as file:
        for number, entry in enumerate(_entries(file), 2):
            if "rating" in entry:
                continue
            row = {"id": entry["turn_id"], **{name: entry.get(name) for name in ("messages", "context", "choices")}}
            if _can_be_labelled(entry):
                row |= {"answer": entry.get("text"), "correct": ratings.get(entry["turn_id"])}
                row["transcript"] = entry.get("transcript")
            yield number, row


def _can_be_labelled(turn: journal.Entry) -> bool:
    """A rating labels a reply only if that was the first model's whole draft, and was checked."""
    is_whole = turn.get("withheld") is False and not turn.get("fell_back")
    return is_whole and turn.get("risk") is not None and bool(str(turn.get("text") or "").strip())


def _entries(file: journal.Journal) -> Iterator[journal.Entry]:
    for number, entry in enumerate(file.entries(), 2):
        if not isinstance(entry.get("turn_id"), str) or entry.get("rating", "up") not in ("up", "down"):
            raise InputError(f"Line {number} of {file.path} is neither a turn nor a rating. Delete it.")
        yield entry
