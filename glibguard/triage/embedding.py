"""The default triage: give each sentence a role, and skip the check only when the roles leave no doubt."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from glibguard.conversation import Turn
from glibguard.errors import JudgeError
from glibguard.models.loading import loading
from glibguard.triage.features import Encoder
from glibguard.triage.roles import WEIGHTS, Head, Role
from glibguard.triage.sentences import QUOTED, Sentence, afterword, clauses, sentences, without_quotations

# Instructions past these limits are checked unread, which bounds the cost. Pasted text does not count.
MAX_SENTENCES = 24
MAX_SENTENCE_CHARACTERS = 500
MAX_CLAUSES = 10
_BATCH = 4

# Probabilities, chosen on development prompts. A clause has lost its sentence, so it needs more.
_ASKS = 0.5
_CLAUSE_ASKS = 0.9
_SURE = 0.75

# Small talk on its own, but after "Shall I list the side effects?" it asks for them.
_ASSENT = re.compile(
    r"(?:(?:ok(?:ay)?|sure|yes|yeah|yep|please|alright|sounds good|go ahead"
    r"|ja|gerne?|s[ií]|vale|oui|да|好的?|はい)\W*){1,3}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _Reading:
    """What one sentence does. The numbers are probabilities."""

    asks: bool
    chat: float = 0.0
    create: float = 0.0
    edit: float = 0.0
    style: float = 0.0


def _own_words(turn: Turn) -> str:
    """The message, less any passages and instructions that a framework put round the question."""
    message = turn.message.strip()
    # A bare last paragraph may be only the "Thanks!" under a long request, so the request is read too.
    unlabelled = message.endswith(f"\n\n{turn.question}") and not re.match(r"(?i)\W*context", message)
    return message if message and (turn.context is None or unlabelled) else turn.question


class EmbeddingTriage:
    """Classifies sentences with a small multilingual encoder, which loads on first use. Safe across threads."""

    def __init__(self) -> None:
        self._encoder = Encoder()

    def needs_check(self, turn: Turn) -> bool:
        """False for small talk, creative work, rewriting, translation, code and opinions; True when in doubt."""
        if turn.choices or (turn.earlier.rstrip().endswith(("?", "？")) and _ASSENT.fullmatch(turn.question[:40])):
            return True
        readings = []
        for reading in self._instructions(without_quotations(_own_words(turn))):
            if reading.asks:
                return True
            readings.append(reading)
        if all(reading.style > _SURE for reading in readings):
            return True
        if turn.context is not None and not turn.inherited:
            return not all(reading.chat + reading.style > _SURE for reading in readings)
        # Beside a task, a statement is material for the task. Without one, it may be a quiz clue or a claim to verify.
        has_task = any(reading.create + reading.edit > _SURE for reading in readings)
        return not (has_task or all(r.chat + r.create + r.edit + r.style > _SURE for r in readings))

    def _instructions(self, text: str) -> Iterator[_Reading]:
        """Read the user's own sentences, and pass over text that was pasted to be edited."""
        remaining = sentences(text)
        for _ in range(MAX_SENTENCES // _BATCH):
            batch: list[Sentence] = list(islice(remaining, _BATCH))
            for sentence, reading in zip(batch, self._read(s.text for s in batch), strict=True):
                yield reading
                quotes_its_text = QUOTED in sentence.text or text.startswith(QUOTED, sentence.end)
                if sentence.introduces and reading.edit > _ASKS and not quotes_its_text:
                    announced = sentence.text.endswith((":", "："))
                    yield from self._read(afterword(text[sentence.end :], announced=announced))
                    return
        if next(remaining, None):
            yield _Reading(asks=True)

    def _read(self, texts: Iterable[str]) -> list[_Reading]:
        """Classify sentences and their clauses in one batch."""
        groups = [[text, *clauses(text[:MAX_SENTENCE_CHARACTERS])] for text in texts]
        readable = [g for g in groups if len(g[0]) <= MAX_SENTENCE_CHARACTERS and len(g) <= MAX_CLAUSES + 1]
        pieces = list(dict.fromkeys(piece for group in readable for piece in group))
        roles: np.ndarray = self._head.roles(pieces, self._encoder.embed(pieces)) if pieces else np.empty(0)
        if not np.isfinite(roles).all():
            raise JudgeError("The triage model returned NaN. Download it again, or set check_every_turn=True.")
        rows = dict(zip(pieces, roles, strict=True))

        def reading(sentence: str, *parts: str) -> _Reading:
            row = rows[sentence]
            asks = row[Role.FACT] > _ASKS or any(rows[part][Role.FACT] > _CLAUSE_ASKS for part in parts)
            return _Reading(asks, row[Role.CHAT], row[Role.CREATE], row[Role.EDIT], row[Role.STYLE])

        return [reading(*group) if group in readable else _Reading(asks=True) for group in groups]

    @cached_property
    def _head(self) -> Head:
        with loading("triage weights", WEIGHTS.name):
            return Head.load()
