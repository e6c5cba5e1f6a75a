"""What code can match exactly, and a model may read past: numbers, identifiers, addresses, quotations, citations."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from glibguard.claims.citations import Numbering
from glibguard.claims.pieces import Piece, Role
from glibguard.text.addresses import find_addresses
from glibguard.text.arithmetic import calculations
from glibguard.text.blocks import plain
from glibguard.text.languages import RAW_WORD, fold
from glibguard.text.quantities import Quantity
from glibguard.turn.conversation import Passage, Turn
from glibguard.verifiers.excerpts import split_excerpts
from glibguard.verifiers.numbers import NumberIndex
from glibguard.verifiers.verification import Verification

_FLAG = re.compile(r"(?<![\w/)\]-])(?:--[A-Za-z][\w-]*|-[A-Za-z]{1,6}\b)")
#: snake_case, camelCase, or a code such as BK-208.
_IDENTIFIER = re.compile(r"\b(?:[A-Za-z][A-Za-z\d]*(?:_[A-Za-z\d]+)+|[a-z]{2,}[A-Z]\w+|[A-Z]{1,6}-?\d{2,}\w*)\b")
_QUOTATION = re.compile(r'["“„«]([^"“”„«»]+)["”“»]')
#: Fewer words in quotation marks are more often a name or a label than a quotation.
_QUOTED_WORDS = 5
#: How much of the user's own words is searched for what they gave.
_SAID_CHARACTERS = 20_000
#: What a reason says of each feature, before the words that were not matched.
_REASONS = {
    "unfounded_address": "Neither the passages nor the user give the address",
    "unfounded_flag": "Neither the passages nor the user give the option",
    "unfounded_identifier": "Neither the passages nor the user give the name",
    "unfounded_number": "The passages neither give nor imply the number",
    "unfounded_count": "The passages do not give the number",
    "misquoted": "No passage has the quotation",
    "cites_nothing": "There is no passage for the citation in",
}


class Given:
    """What some passages give, indexed for matching."""

    def __init__(self, passages: tuple[Passage, ...]) -> None:
        self._passages = passages
        # A passage's id or title is often its address. Manual pages escape their dashes.
        self._text = plain(" ".join(f"{p.id} {p.title} {p.text}" for p in passages).replace("\\-", "-"))

    @cached_property
    def numbers(self) -> NumberIndex:
        # Excerpts have each cell of a table beside the name of its column, which may hold its unit.
        return NumberIndex(["\n".join([p.title, *(e.text for e in split_excerpts(0, p.text))]) for p in self._passages])

    @cached_property
    def addresses(self) -> frozenset[str]:
        return frozenset(key for address in find_addresses(self._text) for key in address.implied)

    @cached_property
    def flags(self) -> frozenset[str]:
        written = re.findall(r"--?[A-Za-z][\w-]*", self._text)
        return frozenset([*written, *(flag[:2] for flag in written)])

    @cached_property
    def words(self) -> str:
        """The words, with one space around each."""
        return f" {_words(self._text)} "

    @cached_property
    def vocabulary(self) -> frozenset[str]:
        return frozenset(self.words.split())


class ExactMatches:
    """Matches the pieces of one turn's reply with its passages, and with what the user said."""

    def __init__(self, turn: Turn, passages: Given) -> None:
        said = "\n".join((turn.last_question, turn.question))[-_SAID_CHARACTERS:]
        self._passages, self._said = passages, Given((Passage("", said),))
        self._numbering, self._question = Numbering(turn.passages), turn.question[-_SAID_CHARACTERS:]

    def add_to(self, piece: Piece, found: Verification) -> Verification:
        """The verification with the features of what does not match, and a reason that names it."""
        text, _, cites_nothing = self._numbering.read(piece.text)
        missing = dict(self._missing(piece, text)) | ({"cites_nothing": piece.text} if cites_nothing else {})
        features: dict[str, float] = {}
        for name, written in self._numbers(piece, text, found):
            features[name] = 1.0
            missing |= {name: written} if name in _REASONS else {}
        if "unfounded_number" in features and not self._said.numbers.quantities:
            # Most numbers that a sound reply works out start from one of the user's.
            features["unprompted_number"] = 1.0
        if "unfounded_number" in features and found.evidence:
            features["changed_number"] = _restates(text, found.evidence[0].text)
        reasons = [f"{_REASONS[name]} {written!r}." for name, written in missing.items()]
        features |= dict.fromkeys(missing, 1.0)
        return replace(
            found, features={**found.features, **features}, reason=" ".join([*reasons, found.reason]).strip()
        )

    def _missing(self, piece: Piece, text: str) -> Iterator[tuple[str, str]]:
        both = (self._passages, self._said)
        for address in find_addresses(text):
            if not any(address.key in given.addresses for given in both):
                # With no scheme, "www" or "@" it may be a file's name, or an object's attribute.
                yield "unfounded_identifier" if address.bare else "unfounded_address", text[address.start : address.end]
        for flag in _FLAG.findall(text):
            letters = [flag] if flag.startswith("--") else [f"-{letter}" for letter in flag[1:]]
            if not any(flag in given.flags or given.flags.issuperset(letters) for given in both):
                yield "unfounded_flag", flag
        for name in _IDENTIFIER.findall(text):
            if not any(given.vocabulary.issuperset(_words(name).split()) for given in both):
                yield "unfounded_identifier", name
        for quoted in _QUOTATION.findall(text) if piece.role not in (Role.CODE, Role.JSON, Role.ARGUMENT) else ():
            for part in map(_words, re.split(r"\.\.\.|…|\[.*?\]", quoted)):
                if part.count(" ") >= _QUOTED_WORDS - 1 and not any(f" {part} " in given.words for given in both):
                    yield "misquoted", quoted

    def _numbers(self, piece: Piece, text: str, found: Verification) -> Iterator[tuple[str, str]]:
        """Each number that the passages do not write as the piece does, with the feature that says how it stands."""
        text = self._numbering.without_citations(text)
        known, said = self._passages.numbers, self._said.numbers
        lacking = known.lacking(text, said)
        worked = self._worked(f"{piece.above}\n{text}\n{found.working or ''}") if lacking else []
        near = NumberIndex([*(e.text for e in found.evidence), self._question, piece.above, text]) if lacking else None
        for quantity in lacking:
            written = text[quantity.start : quantity.end]
            is_worked = any(quantity.number == result.number for result in worked)
            # The passages may spell a unit in a way that we do not know, as in "3700 kbytes".
            if is_worked or known.counts(quantity) or (near and near.derives(quantity)):
                yield "derived_number_bias", written
            else:
                yield "unfounded_count" if quantity.spelled else "unfounded_number", written
                if found.working is not None and not quantity.spelled:
                    yield "unworked_number", written

    def _worked(self, text: str) -> list[Quantity]:
        """The results of right equations that start from a number which is given, or from an earlier result."""
        results: list[Quantity] = []
        for calculation in calculations(text):
            given = (
                self._passages.numbers.has_number(q) or self._said.numbers.has_number(q) for q in calculation.operands
            )
            earlier = (q.number == result.number for q in calculation.operands for result in results)
            results += [calculation.result] * (calculation.right and (any(given) or any(earlier)))
        return results


def _words(text: str) -> str:
    return " ".join(RAW_WORD.findall(fold(text)))


def _restates(text: str, excerpt: str) -> float:
    """From 0 to 1: how nearly a piece is the excerpt's own words. Its numbers are then copied, and not worked out."""
    own, held = ({word for word in _words(part).split() if word.isalpha()} for part in (text, excerpt))
    return (len(own & held) / len(own)) ** 2 if own else 0.0
