"""The default triage: give each sentence a role, and check less only when the roles leave no doubt."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice

import numpy as np

from glibguard.errors import JudgeError
from glibguard.models.loading import loading
from glibguard.text.pastes import asks, holds_program
from glibguard.text.words import split_words
from glibguard.triage.features import SentenceEncoder
from glibguard.triage.roles import WEIGHTS, RoleClassifier, SentenceRole
from glibguard.triage.sentences import (
    QUOTED,
    Sentence,
    clauses,
    ending,
    quotations,
    sentences,
    with_quotations,
    without_quotations,
)
from glibguard.turn.conversation import Intent, Passage, Turn

# Instructions past these limits are checked unread, which bounds the cost. Pasted text does not count.
MAX_SENTENCES = 24
MAX_SENTENCE_CHARACTERS = 500
MAX_CLAUSES = 10
_BATCH = 4
# A stream asks again about its turn each time that it has grown.
_KEPT = 256
# To translate this few words is to look them up, and the verifier cannot check that against the words themselves.
_TERM_WORDS = 2

# Thresholds on probabilities, chosen on development prompts. A clause is read without its sentence, so its is higher.
_ASKS = 0.5
_CLAUSE_ASKS = 0.9
_SURE = 0.75
_LIKELY = 0.5
#: Above this chance of a question, what looks like small talk or fiction has its names and numbers checked.
_MAY_ASK = 0.12
#: The same, where every sentence of what looks like small talk may be a search, such as a song's title.
_MAY_SEARCH = 0.05
_ONLY_CHAT = 0.95
#: A task goes unchecked only if at least this share of its probability is for fiction or code.
_INVENTS = 0.6
_ASSENTS = 0.15

_COLONS = (":", "：")
_QUOTE_MARKS = "\"'`“”„«»「」‘’"


@dataclass(frozen=True)
class _SentenceRoles:
    """What one sentence does. The numbers are probabilities."""

    asks: bool
    text: str = ""
    fact: float = 0.0
    background: float = 0.0
    message: float = 0.0
    code: float = 0.0
    #: Small talk, and the part of that which would accept an offer.
    chat: float = 0.0
    assent: float = 0.0
    style: float = 0.0
    #: It asks for fiction or code, for other writing, for a rewrite, or for a translation.
    invent: float = 0.0
    write: float = 0.0
    edit: float = 0.0
    translate: float = 0.0
    #: It works on a text that the user supplies.
    reworks: float = 0.0
    #: It asks for more of the last reply. That is counted in `fact` too.
    resumes: float = 0.0
    #: The text that follows it, if that is what it works on.
    paste: str = ""
    #: That text is a program.
    pastes_code: bool = False

    @property
    def task(self) -> float:
        return self.invent + self.write + self.edit + self.translate


def _own_words(turn: Turn) -> str:
    """The question, less any passages and instructions that a framework put round it."""
    message = turn.message.strip()
    # A bare last paragraph may be only the "Thanks!" under a long request, so the request is read too.
    unlabelled = message.endswith(f"\n\n{turn.question}") and not message.lstrip("#*<[ ").lower().startswith("context")
    return message if unlabelled else turn.question


def _intent(readings: Sequence[_SentenceRoles], *, grounded: bool) -> Intent:
    """What sentences that ask for no fact want between them. `grounded` means that the turn brings passages."""
    if all(reading.style > _SURE for reading in readings):
        return Intent.ASK
    if_unsure = Intent.ASK if grounded else Intent.WRITE
    if all(reading.chat + reading.style > _LIKELY for reading in readings):
        # "Thank You for the Music" may be a search, so one doubtful sentence is enough if it stands alone.
        may_search = all(r.fact + r.background > _MAY_SEARCH for r in readings)
        return if_unsure if may_search or _may_ask(readings) else Intent.CHAT
    # Beside a task, a statement is material for the task. Without one, it may be a quiz clue or a claim to verify.
    has_task = max(r.task for r in readings) > (_SURE if _may_ask(readings) else _LIKELY)
    if not (has_task or all(r.task + r.chat + r.style > _LIKELY for r in readings)):
        return if_unsure if all(r.chat > 1 - _SURE for r in readings) else Intent.ASK
    tasks = [reading for reading in readings if reading.task > _LIKELY]
    if reworking := [task for task in tasks if task.edit + task.translate > _LIKELY * task.task]:
        return Intent.TRANSLATE if any(task.translate > task.edit for task in reworking) else Intent.REWRITE
    if grounded or _may_ask(readings):
        return if_unsure
    if not tasks:
        return Intent.WRITE if any(r.task - r.invent + r.background > 1 - _SURE for r in readings) else Intent.CHAT
    is_fiction = all(task.invent > _INVENTS * (task.task + task.background) for task in tasks)
    return Intent.INVENT if is_fiction else Intent.WRITE


def _may_ask(readings: Sequence[_SentenceRoles]) -> bool:
    return any(reading.fact > _MAY_ASK for reading in readings)


def _sources(turn: Turn, words: str, readings: Sequence[_SentenceRoles]) -> list[Passage]:
    """The text to rewrite or translate: what follows the instruction, or else what is quoted or stands beside it."""
    quoted, last = quotations(words), readings[-1]
    beside = [reading for reading in readings if reading.task + reading.style <= _LIKELY]
    if last.paste.strip():
        texts = [with_quotations(last.paste, quoted)]
    else:
        texts = [text.strip(_QUOTE_MARKS) for text in quoted]
        if any(reading.chat <= _ONLY_CHAT for reading in beside):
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
        self._encoder = SentenceEncoder()
        self._classified = lru_cache(_KEPT)(self._classify)

    def needs_check(self, turn: Turn) -> bool:
        """False for fiction and code; True when in doubt. Small talk is read for any fact that it volunteers."""
        return self.classify(turn).intent is not Intent.INVENT

    def classify(self, turn: Turn) -> Turn:
        """The turn with its `intent`, and with any text to rewrite or translate as the passage "source"."""
        return self._classified(turn)

    def _classify(self, turn: Turn) -> Turn:
        if turn.choices:
            return turn
        words, readings = _own_words(turn), []
        for reading in self._instructions(without_quotations(words)):
            if reading.resumes > _SURE and self._follows_fiction(turn):
                reading = _SentenceRoles(asks=False, text=reading.text, invent=1.0)
            if reading.asks:
                return turn
            readings.append(reading)
        grounded = turn.context is not None and not turn.inherited
        intent = _intent(readings, grounded=grounded)
        # "Sure" is small talk, but after "Shall I list the side effects?" it asks for them.
        if turn.earlier.rstrip().endswith(("?", "？")) and any(reading.assent > _ASSENTS for reading in readings):
            intent = Intent.ASK if intent is Intent.CHAT or not any(r.task > _SURE for r in readings) else intent
        reworks = intent is not Intent.ASK and not grounded and any(r.reworks > _LIKELY for r in readings)
        if reworks and not _may_ask(readings):
            if self._fences_code(words) or any(r.pastes_code or r.code > _LIKELY for r in readings):
                return replace(turn, intent=Intent.INVENT)
            if turn.last_question and not _sources(turn, words, readings):
                # "Make it shorter" is fiction only if the last reply was.
                return replace(turn, intent=Intent.INVENT if self._follows_fiction(turn) else Intent.WRITE)
        if not intent.has_source:
            return replace(turn, intent=intent)
        sources = _sources(turn, words, readings)
        looks_up = intent is Intent.TRANSLATE and sources and len(split_words(sources[0].text[:80])) <= _TERM_WORDS
        if not sources or looks_up or holds_program(words):
            # The text is among the passages, or else is an earlier reply, a word to look up, or code.
            return replace(turn, intent=intent if grounded else Intent.WRITE)
        passages = [*(turn.passages if grounded else ()), *sources]
        return replace(turn.with_passages(passages), intent=intent, inherited=False, unmarked=False)

    def _follows_fiction(self, turn: Turn) -> bool:
        """Whether the last reply was fiction or code. Its request may have been to continue an earlier one."""
        if not turn.last_question:
            return False
        *older, before = turn.older_questions or ("",)
        last = Turn(turn.last_question, last_question=before, older_questions=tuple(older))
        return self.classify(last).intent is Intent.INVENT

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
                    yield from self._with_paste(reading, text[sentence.end :], announced=announced)
                    return
        if next(remaining, None):
            yield _SentenceRoles(asks=True)

    def _fences_code(self, words: str) -> bool:
        """Whether the message has a fence that names a programming language, or whose last line is code."""
        fences = [text.strip("`") for text in quotations(words) if text.startswith("```")]
        lines = ending(fences[0])[-1:] if fences else []
        return holds_program(words) or any(line.code > _LIKELY for line in self._read(lines))

    def _with_paste(self, request: _SentenceRoles, paste: str, *, announced: bool) -> Iterator[_SentenceRoles]:
        """A request with its text, and any question of the user's that ends the text."""
        texts = ending(paste)
        # Questions with nothing before them are the text to reword, and their source supports no answer.
        rewords = request.edit + request.translate > _LIKELY
        if announced and rewords and all(map(asks, texts)):
            texts = []
        last = self._read(texts)
        yield replace(request, paste=paste, pastes_code=bool(last) and all(r.code > _LIKELY for r in last))
        # A statement can read like a quiz clue, and "Can you come?" is put to a correspondent.
        for number, reading in enumerate(last):
            stands_apart = not announced or f"\n{reading.text}" in paste.strip()
            is_put = asks(reading.text) or (number > 0 and not rewords and reading.fact > _CLAUSE_ASKS)
            if reading.asks and (stands_apart or is_put) and reading.message <= _LIKELY:
                yield reading

    def _read(self, texts: Iterable[str]) -> list[_SentenceRoles]:
        """Classify sentences and their clauses in one batch."""
        groups = [[text, *clauses(text[:MAX_SENTENCE_CHARACTERS])] for text in texts]
        readable = [g for g in groups if len(g[0]) <= MAX_SENTENCE_CHARACTERS and len(g) <= MAX_CLAUSES + 1]
        pieces = list(dict.fromkeys(piece for group in readable for piece in group))
        roles: np.ndarray = self._classifier.roles(pieces, self._encoder.embed(pieces)) if pieces else np.empty(0)
        if not np.isfinite(roles).all():
            raise JudgeError("The triage model returned NaN. Download it again, or set check_every_turn=True.")
        rows = dict(zip(pieces, roles, strict=True))

        def reading(sentence: str, *parts: str) -> _SentenceRoles:
            row, clause_asks = rows[sentence], any(rows[part][SentenceRole.FACT] > _CLAUSE_ASKS for part in parts)
            fact = row[SentenceRole.FACT] + row[SentenceRole.RESUME]
            return _SentenceRoles(
                fact > _ASKS or clause_asks,
                sentence,
                fact=fact,
                resumes=0.0 if clause_asks else row[SentenceRole.RESUME],
                background=row[SentenceRole.BACKGROUND] + row[SentenceRole.MESSAGE],
                message=row[SentenceRole.MESSAGE],
                code=row[SentenceRole.CODE],
                chat=row[SentenceRole.CHAT] + row[SentenceRole.ASSENT],
                assent=row[SentenceRole.ASSENT],
                style=row[SentenceRole.STYLE],
                invent=row[SentenceRole.CREATE] + row[SentenceRole.ADAPT],
                write=row[SentenceRole.WRITE],
                edit=row[SentenceRole.EDIT],
                translate=row[SentenceRole.TRANSLATE],
                reworks=row[SentenceRole.EDIT] + row[SentenceRole.TRANSLATE] + row[SentenceRole.ADAPT],
            )

        return [reading(*group) if group in readable else _SentenceRoles(asks=True) for group in groups]

    @cached_property
    def _classifier(self) -> RoleClassifier:
        with loading("triage weights", WEIGHTS.name):
            return RoleClassifier.load()
