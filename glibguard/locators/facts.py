"""Finding the names, numbers and dates that a statement adds to its turn."""

import re

from glibguard.conversation import Turn
from glibguard.locators.base import Location
from glibguard.locators.candidates import find_candidates
from glibguard.text.discourse import CITATION
from glibguard.text.questions import Wants, read_question
from glibguard.text.statements import Role, Statement
from glibguard.text.words import reply_language, split_words

_SHORT_VALUE = 5
# What follows one of these is one of several things that could have been named.
_ONE_OF_SEVERAL = re.compile(
    r"(?:\b(?:such as|like|includ\w+|for (?:example|instance),?|e\.g\.,?|and|or)|\w,)\W{1,3}\Z"
)


def find_facts(turn: Turn, text: str, statement: Statement) -> list[Location]:
    """The statement's new names, numbers and dates, and then all its new words as one phrase."""
    ask, place = read_question(turn.question), (statement.start, statement.end)
    if statement.path and len(statement.text.split()) <= _SHORT_VALUE:
        return [Location(*place)]
    source = CITATION.sub(lambda found: " " * len(found[0]), text[slice(*place)])
    words = split_words(source, reply_language(source, turn.question))
    candidates = list(find_candidates(source, (0, len(source)), words, ask.given, ask)) if words else []
    listed = statement.role in (Role.ITEM, Role.STEP)
    facts: list[Location] = []
    for found in candidates:
        phrase = found.kind is Wants.PHRASE
        # A lone capitalised word that opens a sentence is seldom a name, unless it is all that an item says.
        if found.quoted or source[found.start : found.end] == "one" or (found.opens and len(words) > 2):
            continue
        follows = found.kind is Wants.NAME and _ONE_OF_SEVERAL.search(source[max(0, found.start - 16) : found.start])
        chosen = bool(follows) or (not facts and found.kind is not Wants.NUMBER and (listed or ask.examples))
        facts.append(Location(place[0] + found.start, place[0] + found.end, place, phrase=phrase, chosen=chosen))
    if (
        facts
        and facts[-1].phrase
        and any((fact.start, fact.end) == (facts[-1].start, facts[-1].end) for fact in facts[:-1])
    ):
        return facts[:-1]
    return facts or [Location(*place, place, phrase=True)]
