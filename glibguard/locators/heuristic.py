"""Finding what a reply adds to its question, without a model."""

import re
from collections.abc import Sequence
from itertools import pairwise

from glibguard.claims.citations import without_marks
from glibguard.locators.base import Location
from glibguard.locators.candidates import Candidate, find_candidates
from glibguard.text.lexicon import NEGATIONS, NO, YES
from glibguard.text.questions import ParsedQuestion, Wants, read_question
from glibguard.text.words import Kind, Word, content_keys, fold, reply_language, split_sentences, split_words
from glibguard.turn.conversation import Turn

_FINAL_RESULT = re.compile(r"\\boxed\{|####|\banswer(?: is|:)", re.IGNORECASE)
_PREAMBLE = re.compile(
    r"^(?:#|here(?:'s| is| are)\b|(?:that's |what )?an? (?:\w+ )question|(?:great|good) question)|:\W{0,4}$|\?$"
)


class HeuristicLocator:
    """The default: names, numbers, dates, yes or no, the result of a calculation, or else the new phrase."""

    name = "heuristic"

    def locate(self, turn: Turn, reply: str) -> Sequence[Location]:
        ask, language = read_question(turn.question), reply_language(reply, turn.question)
        reply = without_marks(reply)
        # The word after a fence names the code's language.
        words = [word for word in split_words(reply, language) if not reply.endswith("```", 0, word.start)]
        if not words:
            return []
        if ask.calculation and (result := _final_result(reply, words, ask)):
            return [result]
        sentences = _sentences(reply, words)
        # What the last exchange said is only the subject of a follow-up, unless nothing else is new.
        candidates: list[Candidate] = []
        for given in (ask.given | content_keys(turn.earlier, language), ask.given, ask.given - ask.offered):
            candidates = candidates or [m for sentence in sentences for m in find_candidates(reply, *sentence, given)]
        polar = ask.polar or (not ask.wants and not ask.offered and reply.lstrip().startswith(("Yes,", "Yes.", "No,")))
        stating = _stating(reply, candidates)
        answers = _polar_answer(reply, *sentences[0]) if polar else _answers(reply, stating or candidates, ask)
        return sorted(answers, key=lambda location: location.start)


def _sentences(reply: str, words: Sequence[Word]) -> list[tuple[tuple[int, int], list[Word]]]:
    found, at = [], 0
    for start, end in split_sentences(reply):
        part = []
        while at < len(words) and words[at].start < end:
            part += [words[at]] * (words[at].start >= start)
            at += 1
        found += [((start, end), part)] * bool(part)
    return found or [((0, len(reply)), list(words))]


def _final_result(reply: str, words: Sequence[Word], ask: ParsedQuestion) -> Location | None:
    """The number that worked arithmetic arrives at. Its claim is all the working, where any mistake would be."""
    numbers = [word for word in words if word.kind is Kind.NUMBER]
    if not numbers:
        return None
    marked = [cue.end() for cue in _FINAL_RESULT.finditer(reply, 0, numbers[-1].start)]
    start = marked[-1] if marked else max(s for s, _ in [(0, 0), *split_sentences(reply)] if s <= numbers[-1].start)
    equals = reply.rfind("=", start, numbers[-1].start)
    last = [word for word in numbers if word.start >= max(start, equals)]
    if marked or equals >= 0:
        return Location(last[0].start, last[0].end, (0, last[0].end), value=last[0].key)
    # A closing sentence often repeats the question's numbers around the result, and may count other things too.
    new = [word for word in last if word.key not in ask.given]
    counted = [word for word, following in pairwise(words) if word in new and following.key in ask.counted]
    word = (counted or new or last[::-1])[-1]
    return Location(word.start, word.end, (0, word.end), value=word.key, vague=word.key in ask.given)


def _polar_answer(reply: str, sentence: tuple[int, int], words: Sequence[Word]) -> list[Location]:
    """Yes or no, said outright or by affirming or denying the question's words."""
    opening = fold(reply[words[0].start : words[0].end])
    if opening in YES | NO:
        return [Location(words[0].start, words[0].end, value="yes" if opening in YES else "no")]
    denies = any(word.key in NEGATIONS or word.negated for word in words)
    return [Location(words[0].start, words[-1].end, sentence, phrase=True, value="no" if denies else None)]


def _answers(reply: str, stating: Sequence[Candidate], ask: ParsedQuestion) -> list[Location]:
    """For each thing asked, the first candidate of its kind."""
    if not stating:
        return []
    first = [m for m in stating if m.sentence == stating[0].sentence]
    answers: list[Location] = []
    for wants in ask.wants or (None,):
        if wants is None:
            suited = [m for m in first if m.kind is Wants.NAME and m.prominent] or first[-1:]
        else:
            suited = [m for m in stating if m.suits(wants)]
            suited = [m for m in suited if m.sentence == suited[0].sentence]
            counting = [m for m in suited if wants is Wants.NUMBER and ask.counted & _next_keys(reply, m.end)]
            # A script without capitals gives no sign of a name.
            suited = suited or [m for m in first[-1:] if wants is Wants.NAME and _is_caseless(reply[m.start : m.end])]
            suited = counting or [m for m in suited if m.prominent] or suited
        m = suited[0] if suited else first[-1]
        if all((other.start, other.end) != (m.start, m.end) for other in answers):
            slot, phrase = wants.name if wants else "", m.kind is Wants.PHRASE
            answers.append(Location(m.start, m.end, m.sentence, vague=not suited, phrase=phrase, slot=slot))
    return answers


def _next_keys(reply: str, at: int) -> frozenset[str]:
    """The keys of the two words after a place."""
    return content_keys(" ".join(reply[at : at + 40].split()[:2]))


def _is_caseless(text: str) -> bool:
    return text.lower() == text.upper() and any(map(str.isalpha, text))


def _stating(reply: str, candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates outside headings, lead-ins and questions."""
    phrased = {m.sentence for m in candidates if m.kind is Wants.PHRASE}
    idle = {sentence for sentence in phrased if _PREAMBLE.search(fold(reply[slice(*sentence)]))}
    return [m for m in candidates if m.sentence not in idle]
