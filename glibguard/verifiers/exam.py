"""A short exam that says whether a server's model reads well enough to be the verifier."""

import json
import logging
import threading
from dataclasses import replace
from pathlib import Path
from time import monotonic

from glibguard.backends.base import cancellation
from glibguard.claims.pieces import split_pieces
from glibguard.errors import JudgeError
from glibguard.turn.request import Request
from glibguard.verifiers.verification import OutageError, Reader

PAPER = json.loads(Path(__file__).with_name("exam.json").read_text(encoding="utf-8"))
#: It may doubt this many sound sentences, and must catch every fault.
_FALSE_ALARMS = 1
#: The wait after an outage. It doubles each time, so that a server too slow for the exam holds up few turns.
_FIRST_WAIT_SECONDS = 30.0
_POLL_SECONDS = 0.05

_log = logging.getLogger("glibguard")


class Exam:
    """One candidate's exam. It is safe to share between threads."""

    def __init__(self, candidate: Reader) -> None:
        self.candidate = candidate
        #: `None` until the candidate has answered.
        self.passed: bool | None = None
        self._lock = threading.Lock()
        self._due, self._wait = 0.0, _FIRST_WAIT_SECONDS

    def settle(self, cancelled: threading.Event) -> None:
        """Set the exam if it is due, or wait for the thread that is setting it."""
        while self.passed is None and monotonic() >= self._due:
            if cancelled.is_set():
                raise cancellation()
            if self._lock.acquire(timeout=_POLL_SECONDS):
                try:
                    if self.passed is None and monotonic() >= self._due:
                        self._set(cancelled)
                finally:
                    self._lock.release()

    def _set(self, cancelled: threading.Event) -> None:
        try:
            self.passed = passes(self.candidate, cancelled)
        except OutageError as error:
            self._due, self._wait = monotonic() + self._wait, 2 * self._wait
            _log.warning("The verifier's exam is put off, and the local verifier reads meanwhile. %s", error)
            return
        except JudgeError:
            self.passed = False
        _log.info("The server's model %s the verifier's exam.", "passed" if self.passed else "failed")


def passes(reader: Reader, cancelled: threading.Event) -> bool:
    """Whether the reader tells the exam's faults from its sound sentences. It is asked once."""
    labels, sentences = zip(*PAPER["reply"], strict=True)
    reply = " ".join(sentences)
    request = Request.for_answer(PAPER["question"], reply, context=PAPER["passages"])
    found = reader.read(replace(request, cancelled=cancelled), split_pieces(reply))
    marks = [(label, bool(one.features["judge_wrong"])) for label, one in zip(labels, found, strict=True)]
    return ("wrong", False) not in marks and marks.count(("sound", True)) <= _FALSE_ALARMS
