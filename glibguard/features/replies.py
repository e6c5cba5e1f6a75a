"""Reading a generation: its answer, and whether it got as far as its answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from glibguard.claims.pieces import Piece, Role, split_pieces
from glibguard.errors import JudgeError
from glibguard.locators.base import Location, Locator
from glibguard.locators.choices import ChoiceLocator, lettered_options
from glibguard.locators.heuristic import HeuristicLocator
from glibguard.text.calls import MARKUP
from glibguard.text.languages import RAW_WORD
from glibguard.text.lexicon import FUNCTION_WORDS, NO, YES
from glibguard.text.questions import read_question
from glibguard.text.structure import answer_start, blanked, json_documents, json_values, opens_json
from glibguard.text.words import first_word, split_sentences, split_words
from glibguard.turn.conversation import Turn
from glibguard.turn.generation import FinishReason, Generation

# A JSON string with more words than this is prose, which two replies can phrase differently.
_EXACT_WORDS = 3
_GOES_ON = re.compile(r"\w\W+\w+\W|[.!?。]\s*\w")
_FOLLOWED = re.compile(r"\W+\w+\W+\w+\W")


@dataclass(frozen=True)
class ParsedReply:
    """A generation's answers, placed in its whole text. There are none only if it says nothing."""

    turn: Turn
    text: str
    #: Where the reply begins, after any reasoning.
    start: int
    answers: tuple[Location, ...] = ()
    #: The token limit came before the answer was complete.
    cut: bool = False
    #: The answer is only known at the very end, as in JSON or a calculation.
    answers_last: bool = False

    @property
    def reply(self) -> str:
        """The text without its reasoning."""
        return self.text[self.start :]

    def claim(self, location: Location) -> str:
        """What a judge should read for this location."""
        return self.text[slice(*location.claim or (location.start, location.end))]

    def counterpart(self, location: Location) -> Location | None:
        """Our answer to the same part of the question as another reply's `location`."""
        if self.cut or not self.answers:
            return None
        return next((ours for ours in self.answers if ours.slot == location.slot), self.answers[0])


def read(
    turn: Turn, generation: Generation, locator: Locator | None = None, remarks: Sequence[Piece] = ()
) -> ParsedReply:
    """Locate a generation's answers, outside the pieces that are only `remarks`.

    JSON and closed labels need no `locator`, which defaults to the heuristic.
    """
    text, limited = generation.text, generation.finish_reason is FinishReason.LENGTH
    start = answer_start(text, generation.starts_thinking)
    reply = text[start:]
    if first_word(reply) is None:
        return ParsedReply(turn, text, start, cut=limited and (start > 0 or not text))

    values, prose = _json_locations(reply)
    prose = blanked(prose, [(piece.start - start, piece.end - start) for piece in remarks])
    if turn.choices or lettered_options(turn.question):
        locator = ChoiceLocator()
    found = values or (locator or HeuristicLocator()).locate(turn, prose)
    if not all(0 <= place.start < place.end <= len(reply) for place in found):
        raise JudgeError("The locator gave a span outside the reply. Return characters of the text that it was given.")
    answers = [place for place in found if first_word(reply[place.start : place.end]) is not None]
    if not answers:
        words = split_words(prose) or split_words(reply)
        answers = [Location(words[0].start, words[-1].end, (0, len(reply)), vague=True)]

    answers_last = bool(values or MARKUP.search(reply)) or opens_json(reply) or read_question(turn.question).calculation
    unfinished = any(place.vague or not reply[place.end :].strip() for place in answers)
    cut = limited and not values and (answers_last or unfinished)
    return ParsedReply(turn, text, start, tuple(_shifted(place, start) for place in answers), cut, answers_last)


# A sample that starts early is read again when its wave is asked for, and samples often begin alike.
@lru_cache(maxsize=256)
def has_answered(turn: Turn, starts_thinking: bool, slots: int, text: str) -> bool:
    """Whether a sample that has got as far as `text` has given its `slots` answers, so that it can stop."""
    # This runs at every token, and most replies spend most of theirs restating the question.
    restated = _restated(turn.question)
    new = next((word for word in RAW_WORD.finditer(text) if word[0].lower() not in restated), None)
    if new is None or not _GOES_ON.search(text, new.end()):
        return False
    parsed = read(turn, Generation(text, starts_thinking=starts_thinking))
    if len(parsed.answers) < slots or parsed.answers_last or any(place.vague for place in parsed.answers):
        return False
    last = parsed.answers[-1]
    if last.value is not None or not last.phrase:
        return bool(_FOLLOWED.match(text, last.end)) and (bool(last.slot) or not _introduces(parsed, last))
    return _sentence_over(parsed, last) and not _introduces(parsed, last)


@lru_cache(maxsize=256)
def _restated(question: str) -> frozenset[str]:
    return frozenset(RAW_WORD.findall(question.lower())) | FUNCTION_WORDS["en"] - YES - NO


def _sentence_over(parsed: ParsedReply, location: Location) -> bool:
    return parsed.start + split_sentences(parsed.reply)[-1][0] >= location.end


def _introduces(parsed: ParsedReply, location: Location) -> bool:
    return parsed.claim(location).rstrip("* ").endswith(":")


def _json_locations(reply: str) -> tuple[list[Location], str]:
    """The values of a reply that is JSON or calls a tool, and the text in which to look for the answer otherwise."""
    values = json_values(reply)
    pieces = split_pieces(reply) if values else []
    # A lead-in such as "Here it is:" leaves the answer to the values.
    if any(not p.path and p.role is not Role.LEAD_IN for p in pieces) and all(
        p.role is not Role.ARGUMENT for p in pieces
    ):
        return [], blanked(reply, json_documents(reply))
    locations = []
    for value in values:
        keys = [word.key for word in split_words(reply[value.start : value.end])]
        exact = " ".join(keys) if len(keys) <= _EXACT_WORDS else None
        locations.append(Location(value.start, value.end, slot=value.path, value=exact))
    return locations, reply


def _shifted(location: Location, by: int) -> Location:
    claim = location.claim and (location.claim[0] + by, location.claim[1] + by)
    return replace(location, start=location.start + by, end=location.end + by, claim=claim)
