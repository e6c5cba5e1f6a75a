"""Comparing answers by their normalised words and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from glibguard.conversation import Turn
from glibguard.judges.base import Pair
from glibguard.locators.base import Location
from glibguard.locators.heuristic import HeuristicLocator
from glibguard.text.questions import read_question
from glibguard.text.words import Kind, Word, reply_language, split_words


@dataclass(frozen=True)
class Match:
    """How much of one text's answer another text holds."""

    share: float
    #: The words settle it. Otherwise the texts may say one thing in different words.
    conclusive: bool
    #: The texts give different numbers or labels, or one denies the other.
    conflict: bool = False


_CONFLICT = Match(0.0, conclusive=True, conflict=True)


# A draft is compared with each sample in both directions.
@lru_cache(maxsize=64)
def answer_words(question: str, text: str) -> tuple[Location | None, Sequence[Word]]:
    """The text's answer, and those of its words that the question did not supply."""
    found = next((place for place in HeuristicLocator().locate(Turn(question), text) if not place.aside), None)
    words = split_words(text, reply_language(text, question))
    inside = [word for word in words if found is None or found.start <= word.start < found.end]
    content = [word for word in inside if word.kind is not Kind.FUNCTION]
    given = read_question(question).given
    return found, [word for word in content if word.key not in given] or content or inside


def match(question: str, evidence: str, claim: str) -> Match:
    """Look for `claim`'s answer in `evidence`."""
    (theirs, offered), (ours, wanted) = answer_words(question, evidence), answer_words(question, claim)
    if not wanted or not offered:
        return _CONFLICT
    if ours and theirs and ours.value is not None and theirs.value is not None:
        return Match(1.0, True) if ours.value == theirs.value else _CONFLICT
    if evidence == claim:
        return Match(1.0, True)
    if ours is None and theirs is not None and not read_question(question).polar:
        # Repeating the question is no answer, though any reply to it holds the same words.
        return Match(0.0, True)
    words = split_words(evidence, reply_language(evidence, question))
    present = {word.key for word in words}
    denied = present - {word.key for word in words if not word.negated}
    held = [word for word in wanted if word.key in present]
    if held and (held[0].key in denied) != held[0].negated:
        return _CONFLICT
    stated = {word.key for word in split_words(claim, reply_language(claim, question))}
    missing, rival = [w for w in wanted if w.key not in present], [w for w in offered if w.key not in stated]
    # Scripts without capitals give no sign of a name, so their words are held to the same standard as one.
    exact = all(word.kind is not Kind.PLAIN or not claim[word.start].islower() for word in wanted)
    if _has_number(missing) and (exact or _has_number(rival)):
        return _CONFLICT
    share = len(held) / len(wanted)
    conclusive = not missing or (share > 0.5 and not exact) or all(word.kind is not Kind.PLAIN for word in wanted)
    # "John Adams" is less like "John Tyler" than like "John".
    return Match(share / 2 if exact and missing and rival else share, conclusive)


def _has_number(words: Sequence[Word]) -> bool:
    return any(word.kind is Kind.NUMBER for word in words)


class LexicalJudge:
    """The share of an answer's words that the other text holds. Another number or a negation counts as none."""

    name = "lexical"

    def support(self, question: str, pairs: Sequence[Pair]) -> Sequence[float]:
        return [match(question, *pair).share for pair in pairs]
