"""The names, numbers and dates that a piece of writing adds to its request. Its wording is free."""

import re
from dataclasses import replace

from glibguard.conversation import Turn
from glibguard.locators.base import Location
from glibguard.locators.facts import find_facts
from glibguard.text.cues import is_request
from glibguard.text.discourse import new_words
from glibguard.text.questions import read_question
from glibguard.text.statements import Role, Statement
from glibguard.text.words import Kind, Word, split_words

#: A blank for the user to fill, such as "[Your Name]". It is neither a link nor a figure.
_BLANK = re.compile(r"\[[^\W\d][^\[\]\d\n]{0,40}\](?!\()")
_SALUTATION_WORDS = 5


def without_blanks(text: str) -> str:
    """The text with spaces in place of its blanks."""
    return _BLANK.sub(lambda found: " " * len(found[0]), text)


def is_salutation(source: str) -> bool:
    """Whether these characters open or sign a letter, as "Dear Ana," does."""
    return source.partition("\n")[0].rstrip().endswith(",") and len(split_words(source)) <= _SALUTATION_WORDS


def find_additions(turn: Turn, text: str, statement: Statement) -> list[Location]:
    """The statement's additions, placed in `text`."""
    source = without_blanks(text[statement.start : statement.end])
    words = [word for word in split_words(source) if word.kind is not Kind.FUNCTION]
    if not words:
        return []
    found = find_facts(turn, source, replace(statement, start=0, end=len(source), path=""))
    facts = [fact for fact in found if not fact.phrase]
    first = words[0]
    if first.kind is Kind.CAPITAL and not any(map(str.isalnum, source[: first.start])):
        opener = Location(first.start, first.end)
        if _answers(turn, source, first):
            facts = facts if facts and facts[0].start == first.start else [opener, *facts]
        elif statement.role is Role.SENTENCE:
            facts = [fact for fact in facts if fact.end != opener.end]
    if _is_title(turn, source, words) and statement.role in (Role.SENTENCE, Role.LEAD_IN):
        facts = [fact for fact in facts if any(map(str.isdigit, source[fact.start : fact.end]))]
    start, place = statement.start, (statement.start, statement.end)
    return [replace(fact, start=start + fact.start, end=start + fact.end, claim=place) for fact in facts]


def _answers(turn: Turn, source: str, first: Word) -> bool:
    """Whether the word that opens a sentence is a name, as it is when the rest mostly restates a question."""
    ask, rest = read_question(turn.question), new_words(source[first.end :])
    is_new = first.key not in ask.given and bool(new_words(source[: first.end]))
    return _holds_question(turn) and is_new and not is_request(source) and 2 * len(rest - ask.given) <= len(rest)


def _is_title(turn: Turn, source: str, words: list[Word]) -> bool:
    """Whether capitals are no sign of a name, as in a salutation or a subject line."""
    if source.rstrip().endswith(","):
        return is_salutation(source)
    plain = any(word.kind is Kind.PLAIN for word in words)
    return len(words) > 2 and not (plain or source.rstrip().endswith((".", "!")) or _holds_question(turn))


def _holds_question(turn: Turn) -> bool:
    return "?" in turn.question or "？" in turn.question or bool(read_question(turn.question).wants)
