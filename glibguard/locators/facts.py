"""Finding the names, numbers and dates that a piece adds to its turn."""

import re

from glibguard.claims.citations import without_marks
from glibguard.claims.pieces import Piece, Role
from glibguard.locators.base import Location
from glibguard.locators.candidates import find_candidates
from glibguard.text.addresses import find_addresses
from glibguard.text.questions import Wants, read_question
from glibguard.text.words import content_keys, reply_language, split_words
from glibguard.turn.conversation import Intent, Turn

_SHORT_VALUE = 5
# These are mostly pronouns and articles, and seldom counts.
_ARTICLES = ("one", "ein", "eine", "un", "una")
_TITLE = re.compile(r"\*\*[^*]{1,60}(?:\*\*:|:\*\*|\Z)|(?:[A-Z][\w-]* (?:and |of )?){0,3}[A-Z][\w-]*:")
# What follows one of these is one of several things that could have been named.
_ONE_OF_SEVERAL = re.compile(
    r"(?:\b(?:such as|like|includ\w+|for (?:example|instance),?|e\.g\.,?|and|or)|\w,)\W{1,3}\Z"
)


def find_facts(turn: Turn, text: str, piece: Piece) -> list[Location]:
    """The piece's new names, numbers, dates and addresses, and then all its new words as one phrase."""
    ask, place = read_question(turn.question), (piece.start, piece.end)
    source = without_marks(text[slice(*place)])
    lang = reply_language(source, turn.question)
    words = split_words(source, lang)
    if piece.path and len(words) <= _SHORT_VALUE:
        return [Location(*place, numeric=_has_digits(source))]
    if piece.role is Role.CODE:
        # Its names and numbers are the writer's own to choose.
        return [Location(*place, place, phrase=True)]
    listed = piece.role in (Role.ITEM, Role.STEP)
    facts: list[Location] = []
    candidates = list(find_candidates(source, (0, len(source)), words, ask.given)) if words else []
    # Writing answers for no phrase, so a name must count where it is all that a sentence adds to the user's words.
    restates = turn.intent is Intent.WRITE and len(content_keys(source, lang) & ask.given) > 1
    added = (candidates[-1].start, candidates[-1].end) if candidates and restates else None
    for found in candidates:
        # A lone capitalised word that opens a sentence is seldom a name, unless it is what a list was asked to give.
        opens = found.opens or (found.kind is Wants.NAME and _is_label(source, found.start, found.end, listed))
        unnamed = opens and (len(words) > 2 or source.startswith("**")) and not (listed and ask.examples)
        unnamed &= (found.start, found.end) != added
        start, end = place[0] + found.start, place[0] + found.end
        # German gives every noun a capital.
        noun = lang == "de" and found.kind is Wants.NAME and text[start:end].isalpha() and len(words) > 2
        if unnamed or noun or text[start:end].lower() in _ARTICLES:
            continue
        follows = _ONE_OF_SEVERAL.search(source[max(0, found.start - 16) : found.start])
        chosen = found.kind is Wants.NAME and bool(follows or (not facts and (listed or ask.examples)))
        if all((fact.start, fact.end) != (start, end) for fact in facts):
            phrase = found.kind is Wants.PHRASE
            numeric = found.kind is Wants.NUMBER and _has_digits(text[start:end])
            facts.append(Location(start, end, place, phrase=phrase, chosen=chosen, numeric=numeric))
    for address in find_addresses(source):
        given = (key for known in find_addresses(f"{turn.question} {turn.instructions}") for key in known.implied)
        if not address.bare and address.key not in given:
            start, end = place[0] + address.start, place[0] + address.end
            facts = [*(f for f in facts if f.phrase or f.end <= start or end <= f.start), Location(start, end, place)]
    return facts or [Location(*place, place, phrase=True)]


def _is_label(source: str, start: int, end: int, listed: bool) -> bool:
    """Whether capitals are only those of an item's title, or of the first word after a colon."""
    titled = listed and _TITLE.match(source)
    return bool(titled and end <= titled.end()) or (
        source.endswith((": ", ":** "), 0, start) and " " not in source[start:end] and source[end : end + 2].islower()
    )


def _has_digits(text: str) -> bool:
    return any(map(str.isdigit, text))
