"""Comparing answers by their normalised words and numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from glibguard.judges.base import Pair
from glibguard.locators.base import Location
from glibguard.locators.heuristic import HeuristicLocator
from glibguard.text.quantities.implications import implied_values
from glibguard.text.questions import read_question
from glibguard.text.words import Kind, Word, reply_language, split_words
from glibguard.turn.conversation import Turn


@dataclass(frozen=True)
class Match:
    """How much of one text's answer another text holds."""

    share: float
    #: The words settle it. Otherwise the texts may say one thing in different words.
    conclusive: bool
    #: The texts give different numbers, units or labels, or one denies the other.
    conflict: bool = False


_CONFLICT = Match(0.0, conclusive=True, conflict=True)


# A draft is compared with each sample in both directions.
@lru_cache(maxsize=64)
def answer_words(question: str, text: str) -> tuple[Location | None, Sequence[Word]]:
    """The text's answer, and those of its words that the question did not supply."""
    found = next(iter(HeuristicLocator().locate(Turn(question), text)), None)
    words = split_words(text, reply_language(text, question))
    start, end = (found.start, found.end) if found else (0, len(text))
    # An answer that is located on a unit, such as the "C" of "5 °C", takes in its number.
    start = next((word.quantity.start for word in words if word.start == start and word.quantity), start)
    inside = [word for word in words if start <= word.start < end]
    content = [word for word in inside if word.kind is not Kind.FUNCTION]
    given = read_question(question).given
    return found, [word for word in content if word.key not in given] or content or inside


def match(question: str, evidence: str, claim: str) -> Match:
    """Look for `claim`'s answer in `evidence`."""
    (theirs, offered), (ours, wanted) = answer_words(question, evidence), answer_words(question, claim)
    if not wanted or not offered:
        return _CONFLICT
    if ours and theirs and ours.value is not None and theirs.value is not None:
        same = _given(wanted, offered) or (ours.value == theirs.value and not _other_unit(wanted, offered))
        return Match(1.0, True) if same else _CONFLICT
    if evidence == claim:
        return Match(1.0, True)
    if ours is None and theirs is not None and not read_question(question).polar:
        # Repeating the question is no answer, though any reply to it holds the same words.
        return Match(0.0, True)
    words = split_words(evidence, reply_language(evidence, question))
    stated = split_words(claim, reply_language(claim, question))
    given, returned = set(_given(wanted, words)), set(_given(offered, stated))
    if _other_unit([word for word in wanted if word not in given], words):
        return _CONFLICT
    present, known = {word.key for word in words}, {word.key for word in stated}
    held = [word for word in wanted if word in given or word.key in present]
    if held:
        echoes = [word for word in words if word.key == held[0].key] or _given(words, held[:1])
        if echoes and all(word.negated for word in echoes) != held[0].negated:
            return _CONFLICT
    missing = [word for word in wanted if word not in given and word.key not in present]
    rival = [word for word in offered if word not in returned and word.key not in known]
    # Scripts without capitals give no sign of a name, so their words are held to the same standard as one.
    exact = all(word.kind is not Kind.PLAIN or not claim[word.start].islower() for word in wanted)
    if _has_number(missing) and (exact or _has_number(rival)):
        return _CONFLICT
    share = len(held) / len(wanted)
    conclusive = not missing or (share > 0.5 and not exact) or all(word.kind is not Kind.PLAIN for word in wanted)
    # "John Adams" is less like "John Tyler" than like "John".
    return Match(share / 2 if exact and missing and rival else share, conclusive)


def _given(wanted: Sequence[Word], words: Sequence[Word]) -> list[Word]:
    """Those of `wanted` that are part of a quantity which `words` give, in whatever unit or notation."""
    values = {value for word in words if word.quantity for value in implied_values(word.quantity) if _is_value(word)}
    return [
        word for word in wanted if word.quantity and _is_value(word) and not values.isdisjoint(word.quantity.values)
    ]


def _is_value(word: Word) -> bool:
    return word.quantity is not None and (not word.quantity.vague or bool(word.quantity.units))


def _other_unit(wanted: Sequence[Word], words: Sequence[Word]) -> bool:
    """Whether `words` hold a wanted number only as part of another value: 5 grams for 5 mg, 9 am for 9 pm."""
    quantities = {word.quantity for word in wanted if word.quantity and word.quantity.units}
    values = {value for quantity in quantities for value in implied_values(quantity)}
    fitting = {
        w.key for w in words if not w.quantity or not w.quantity.units or not values.isdisjoint(w.quantity.values)
    }
    others = {word.key for word in words if word.kind is Kind.NUMBER} - fitting
    return any(word.key in others and word.quantity in quantities for word in wanted)


def _has_number(words: Sequence[Word]) -> bool:
    return any(word.kind is Kind.NUMBER for word in words)


class LexicalJudge:
    """The share of an answer's words that the other text holds. Another number or a negation counts as none."""

    name = "lexical"

    def support(self, question: str, pairs: Sequence[Pair]) -> Sequence[float]:
        return [match(question, *pair).share for pair in pairs]
