"""Verifying a rewrite or a translation against its source, and telling which statements need none."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from glibguard.conversation import Intent, Passage, Turn
from glibguard.engine.request import Request
from glibguard.method.additions import find_additions, is_salutation, without_blanks
from glibguard.method.case import Finding
from glibguard.method.protocols import Verifies
from glibguard.text.cues import asks, is_personal
from glibguard.text.discourse import new_words
from glibguard.text.lexicon import NO, YES
from glibguard.text.questions import read_question
from glibguard.text.statements import Role, Statement
from glibguard.text.words import fold, split_sentences, split_words

#: As much as the verifier reads whole, which it must where no shared word can guide it.
_WINDOW_CHARACTERS = 580
#: Signs of doubt in a claim's words, which say nothing of one in another language.
_WORDING = ("new_name", "new_words", "scattered", "misread_flag")
_GREETING_WORDS, _LEAD_IN_WORDS = 4, 8
#: The quotation that ends a sentence such as 'In French, that is "Où est la gare ?"'.
_PRESENTED = re.compile(r'["“«„]([^"“”«»„]+)["”»“]\.?\Z')
# The semicolon is the Greek one.
_QUESTION_MARKS = ("?", "？", "؟", ";")


def asserts_nothing(turn: Turn, draft: str, statement: Statement, is_small_talk: Callable[[str], bool]) -> bool:
    """Whether it is only a pleasantry, a letter's frame, or a rewrite's question or lead-in."""
    if turn.composes and turn.intent is Intent.ASK:
        return _frames_a_letter(draft, statement, is_small_talk) and not find_additions(turn, draft, statement)
    if turn.intent is not Intent.CHAT and not turn.intent.has_source:
        return False
    text, leads = without_blanks(statement.text).strip(), statement.role is Role.LEAD_IN
    if turn.intent is Intent.TRANSLATE:
        # Every word of a translation is new, and German has capitals in "Guten Morgen".
        is_short = len(split_words(text)) <= (_LEAD_IN_WORDS if leads else _GREETING_WORDS)
        return is_short and not any(map(str.isdigit, text)) and (leads or is_small_talk(text))
    if find_additions(turn, draft, statement):
        return False
    if turn.intent is Intent.REWRITE:
        if leads or _is_question(text) or is_salutation(without_blanks(draft[statement.start : statement.end])):
            return True
        said, given = new_words(text), read_question(turn.question).given
        # "I am glad to accept the offer" sounds like small talk, but not if the source speaks of an offer.
        if said & given:
            return text.startswith("I ") and said <= given and _only_asks(turn)
    return fold(text).strip(".!。！") not in YES | NO and is_small_talk(text)


def _frames_a_letter(draft: str, statement: Statement, is_small_talk: Callable[[str], bool]) -> bool:
    """Whether it is a salutation, a sign-off or a blank. A friendly sentence may still promise something."""
    text = without_blanks(draft[statement.start : statement.end]).strip()
    words = len(split_words(text))
    greets = is_salutation(text) and (words == 1 or is_small_talk(text))
    return statement.role is Role.SENTENCE and (greets or not words)


def verify_rewrite(
    verifier: Verifies, request: Request, draft: str, statements: Sequence[Statement]
) -> Sequence[Finding | None]:
    """What the source says of each statement. The instruction is left out, since no statement answers it."""
    turn = request.turn
    worded = [_presented(turn, draft, statement) for statement in statements]
    if turn.intent is Intent.TRANSLATE:
        findings: Sequence[Finding | None] = list(_translated(verifier, request, worded))
    else:
        findings = verifier.verify(replace(request, turn=replace(turn, question="", earlier="")), worded)
    if not _only_asks(turn):
        return findings
    # A classifier takes a question for support of its likely answer, so an answer gets no passage at all.
    nothing = replace(request, turn=Turn("", context=()))
    return [
        verifier.verify(nothing, [statement])[0] if _answers(turn, draft, statement) else finding
        for statement, finding in zip(worded, findings, strict=True)
    ]


def _presented(turn: Turn, draft: str, statement: Statement) -> Statement:
    """The statement without words that only present a quotation."""
    found = _PRESENTED.search(draft, statement.start, statement.end)
    if not found or any('"' in source or "“" in source for source in turn.context or ()):
        return statement
    before = replace(statement, end=found.start())
    return statement if find_additions(turn, draft, before) else replace(statement, text=found[1].strip())


def _is_question(text: str) -> bool:
    return text.rstrip('"”» ').endswith(_QUESTION_MARKS) or asks(text)


def _only_asks(turn: Turn) -> bool:
    """Whether the source is nothing but questions. "Can you send it?" is none, and "Please send it" is true to it."""
    source = (turn.context or ("",))[0]
    if not 0 < len(source) <= _WINDOW_CHARACTERS:
        return False
    sentences = [source[start:end] for start, end in split_sentences(source)]
    return all(sentence.endswith(_QUESTION_MARKS) and asks(sentence) for sentence in sentences)


def _answers(turn: Turn, draft: str, statement: Statement) -> bool:
    """Whether a statement that is made from a question answers it. "I was wondering why" need not."""
    if turn.intent is Intent.TRANSLATE:
        return not _is_question(statement.text)
    return not is_personal(statement.text, "") or bool(find_additions(turn, draft, statement))


def _translated(verifier: Verifies, request: Request, statements: Sequence[Statement]) -> Iterator[Finding | None]:
    """A translation keeps its source's order, so each statement is read beside the last one's place and the next."""
    windows = [window for passage in request.turn.passages for window in _windows(passage)] or [(0, Passage(0, ""))]

    def finding(statement: Statement, offset: int, window: Passage) -> Finding | None:
        turn = Turn("", intent=Intent.TRANSLATE).with_passages([window])
        (found,) = verifier.verify(replace(request, turn=turn), [statement])
        return found and replace(
            found,
            signals={name: value for name, value in found.signals.items() if name not in _WORDING},
            evidence=tuple(replace(e, start=e.start + offset, end=e.end + offset) for e in found.evidence),
        )

    at = 0
    for statement in statements:
        near = {n: finding(statement, *windows[n]) for n in range(at, min(at + 2, len(windows)))}
        entailed = {n: found.entailed if found else 0.0 for n, found in near.items()}
        best = max(entailed, key=entailed.__getitem__)
        yield near[best]
        # Where both places hold it, the translation has reached the part that they share.
        at = max((n for n, chance in entailed.items() if chance > 0.5), default=at)


def _windows(passage: Passage) -> Iterator[tuple[int, Passage]]:
    """Runs of whole sentences, each with its offset. One starts about halfway through the one before it."""
    pieces = []
    for start, end in split_sentences(passage.text):
        lines = textwrap.wrap(passage.text[start:end], _WINDOW_CHARACTERS, expand_tabs=False, drop_whitespace=False)
        for line in lines:
            pieces.append((start, start := start + len(line)))
    first = last = 0
    while last < len(pieces):
        last += 1
        while pieces[last - 1][1] - pieces[first][0] > _WINDOW_CHARACTERS:
            first += 1
        while last < len(pieces) and pieces[last][1] - pieces[first][0] <= _WINDOW_CHARACTERS:
            last += 1
        yield pieces[first][0], replace(passage, text=passage.text[pieces[first][0] : pieces[last - 1][1]])
        first = (first + last + 1) // 2
