"""The default triage: give each sentence a role, and check less only when the roles leave no doubt."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice

import numpy as np

from glibguard.conversation import Intent, Passage, Turn
from glibguard.errors import JudgeError
from glibguard.models.loading import loading
from glibguard.text.pastes import holds_program
from glibguard.text.words import split_words
from glibguard.triage.features import Encoder
from glibguard.triage.roles import WEIGHTS, Head, Role
from glibguard.triage.sentences import (
    QUOTED,
    Sentence,
    afterword,
    clauses,
    quotations,
    sentences,
    with_quotations,
    without_quotations,
)

# Instructions past these limits are checked unread, which bounds the cost. Pasted text does not count.
MAX_SENTENCES = 24
MAX_SENTENCE_CHARACTERS = 500
MAX_CLAUSES = 10
_BATCH = 4
# A stream asks again about its turn and its sentences each time that it has grown.
_KEPT = 256
# No classifier can tell whether so few words entail their translation.
_TERM_WORDS = 2

# Probabilities, chosen on development prompts. A clause has lost its sentence, so it needs more.
_ASKS = 0.5
_CLAUSE_ASKS = 0.9
_SURE = 0.75
_LIKELY = 0.5

_COLONS = (":", "：")
_QUOTE_MARKS = "\"'`“”„«»「」‘’"

# Small talk on its own, but after "Shall I list the side effects?" it asks for them.
_ASSENT = re.compile(
    r"(?:(?:ok(?:ay)?|sure|yes|yeah|yep|please|alright|sounds good|go ahead"
    r"|ja|gerne?|s[ií]|vale|oui|да|好的?|はい)\W*){1,3}",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class _SentenceRoles:
    """What one sentence does. The numbers are probabilities."""

    asks: bool
    text: str = ""
    chat: float = 0.0
    style: float = 0.0
    #: It asks for fiction or code, for other writing, for a rewrite, or for a translation.
    invent: float = 0.0
    write: float = 0.0
    edit: float = 0.0
    translate: float = 0.0
    #: It works on a text that the user supplies.
    reworks: float = 0.0
    #: The text that follows it, if that is what it works on.
    paste: str = ""

    @property
    def task(self) -> float:
        return self.invent + self.write + self.edit + self.translate


def _own_words(turn: Turn) -> str:
    """The question, less any passages and instructions that a framework put round it."""
    message = turn.message.strip()
    # A bare last paragraph may be only the "Thanks!" under a long request, so the request is read too.
    unlabelled = message.endswith(f"\n\n{turn.question}") and not re.match(r"(?i)\W*context", message)
    return message if unlabelled else turn.question


def _intent(readings: Sequence[_SentenceRoles], *, grounded: bool) -> Intent:
    """What sentences that ask for no fact want between them. `grounded` means that the turn brings passages."""
    if all(reading.style > _SURE for reading in readings):
        return Intent.ASK
    if all(reading.chat + reading.style > _SURE for reading in readings):
        return Intent.CHAT
    # Beside a task, a statement is material for the task. Without one, it may be a quiz clue or a claim to verify.
    if not (any(r.task > _SURE for r in readings) or all(r.task + r.chat + r.style > _SURE for r in readings)):
        return Intent.ASK
    tasks = [reading for reading in readings if reading.task > _LIKELY]
    if reworking := [task for task in tasks if task.edit + task.translate > _LIKELY]:
        return Intent.TRANSLATE if any(task.translate > task.edit for task in reworking) else Intent.REWRITE
    if grounded:
        return Intent.ASK
    if not tasks:
        return Intent.WRITE if any(r.task - r.invent > 1 - _SURE for r in readings) else Intent.CHAT
    return Intent.INVENT if all(task.invent > _SURE * task.task for task in tasks) else Intent.WRITE


def _sources(turn: Turn, words: str, readings: Sequence[_SentenceRoles]) -> list[Passage]:
    """The text to rewrite or translate: what follows the instruction, or else what is quoted or stands beside it."""
    quoted, last = quotations(words), readings[-1]
    beside = [reading for reading in readings if reading.task + reading.style <= _LIKELY]
    if last.paste.strip():
        texts = [with_quotations(last.paste, quoted)]
    else:
        texts = [text.strip(_QUOTE_MARKS) for text in quoted]
        if any(reading.chat <= _LIKELY for reading in beside):
            texts.append(" ".join(reading.text.replace(QUOTED, "") for reading in beside))
    if not (source := "\n".join(texts).strip()):
        return []
    # Without a colon, as in 'Say it again without "very"', the text that is meant may be the last reply.
    is_announced = last.paste and last.text.endswith(_COLONS)
    return [
        Passage("source", source),
        *[Passage("last_reply", turn.last_reply)] * bool(turn.last_reply and not is_announced),
    ]


class EmbeddingTriage:
    """Classifies sentences with a small multilingual encoder, which loads on first use. Safe across threads."""

    def __init__(self) -> None:
        self._encoder = Encoder()
        self._classified = lru_cache(_KEPT)(self._classify)
        self._small_talk = lru_cache(_KEPT)(self._is_small_talk)

    def needs_check(self, turn: Turn) -> bool:
        """False for small talk, fiction and code; True when in doubt."""
        return self.classify(turn).intent not in (Intent.CHAT, Intent.INVENT)

    def classify(self, turn: Turn) -> Turn:
        """The turn with its `intent`, and with any text to rewrite or translate as the passage "source"."""
        return self._classified(turn)

    def is_small_talk(self, sentence: str) -> bool:
        """Whether a sentence of a reply is only a greeting, thanks or the like."""
        return self._small_talk(sentence)

    def _is_small_talk(self, sentence: str) -> bool:
        readings = self._read([sentence, *clauses(sentence[:MAX_SENTENCE_CHARACTERS])[:MAX_CLAUSES]])
        return all(not reading.asks and reading.chat > _SURE for reading in readings)

    def _classify(self, turn: Turn) -> Turn:
        if turn.choices or (turn.earlier.rstrip().endswith(("?", "？")) and _ASSENT.fullmatch(turn.question[:40])):
            return turn
        words, readings = _own_words(turn), []
        for reading in self._instructions(without_quotations(words)):
            if reading.asks:
                return turn
            readings.append(reading)
        grounded = turn.context is not None and not turn.inherited
        intent = _intent(readings, grounded=grounded)
        if not intent.has_source:
            return replace(turn, intent=intent)
        sources = _sources(turn, words, readings)
        looks_up = intent is Intent.TRANSLATE and sources and len(split_words(sources[0].text[:80])) <= _TERM_WORDS
        if not sources or looks_up or holds_program(words):
            # The text is among the passages, or else is an earlier reply, a word to look up, or code.
            return replace(turn, intent=intent if grounded else Intent.WRITE)
        passages = [*(turn.passages if grounded else ()), *sources]
        return replace(turn.with_passages(passages), intent=intent, inherited=False, unmarked=False)

    def _instructions(self, text: str) -> Iterator[_SentenceRoles]:
        """Read the user's own sentences, and pass over text that was pasted to be worked on."""
        remaining = sentences(text)
        for _ in range(MAX_SENTENCES // _BATCH):
            batch: list[Sentence] = list(islice(remaining, _BATCH))
            for sentence, reading in zip(batch, self._read(s.text for s in batch), strict=True):
                quotes_its_text = QUOTED in sentence.text or text.startswith(QUOTED, sentence.end)
                announced = sentence.text.endswith(_COLONS)
                hands_over = reading.reworks + announced * reading.write > _LIKELY
                if not (sentence.introduces and hands_over) or quotes_its_text:
                    yield reading
                else:
                    yield replace(reading, paste=text[sentence.end :])
                    ending = self._read(afterword(text[sentence.end :], announced=announced))
                    yield from (last for last in ending if last.asks)
                    return
        if next(remaining, None):
            yield _SentenceRoles(asks=True)

    def _read(self, texts: Iterable[str]) -> list[_SentenceRoles]:
        """Classify sentences and their clauses in one batch."""
        groups = [[text, *clauses(text[:MAX_SENTENCE_CHARACTERS])] for text in texts]
        readable = [g for g in groups if len(g[0]) <= MAX_SENTENCE_CHARACTERS and len(g) <= MAX_CLAUSES + 1]
        pieces = list(dict.fromkeys(piece for group in readable for piece in group))
        roles: np.ndarray = self._head.roles(pieces, self._encoder.embed(pieces)) if pieces else np.empty(0)
        if not np.isfinite(roles).all():
            raise JudgeError("The triage model returned NaN. Download it again, or set check_every_turn=True.")
        rows = dict(zip(pieces, roles, strict=True))

        def reading(sentence: str, *parts: str) -> _SentenceRoles:
            row = rows[sentence]
            asks = row[Role.FACT] > _ASKS or any(rows[part][Role.FACT] > _CLAUSE_ASKS for part in parts)
            return _SentenceRoles(
                asks,
                sentence,
                chat=row[Role.CHAT],
                style=row[Role.STYLE],
                invent=row[Role.CREATE] + row[Role.ADAPT],
                write=row[Role.WRITE],
                edit=row[Role.EDIT],
                translate=row[Role.TRANSLATE],
                reworks=row[Role.EDIT] + row[Role.TRANSLATE] + row[Role.ADAPT],
            )

        return [reading(*group) if group in readable else _SentenceRoles(asks=True) for group in groups]

    @cached_property
    def _head(self) -> Head:
        with loading("triage weights", WEIGHTS.name):
            return Head.load()
