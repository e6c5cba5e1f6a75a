"""From a draft to its claims, each with the spans on which its energies are pooled."""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace

from glibguard.conversation import Intent, Turn
from glibguard.locators.base import Location
from glibguard.locators.facts import find_facts
from glibguard.method.additions import find_additions
from glibguard.method.case import Case, OpenClaim, OpenSpan
from glibguard.method.replies import ParsedReply
from glibguard.method.risk import SpanKind
from glibguard.method.signals import signals_of
from glibguard.method.sources import asserts_nothing
from glibguard.text.arithmetic import calculations
from glibguard.text.questions import read_question
from glibguard.text.statements import Statement
from glibguard.text.words import content_keys

# In nats. Past this a fact is a guess, and more says nothing further about its neighbours.
_MOST_SURPRISE = 4.0
_NEARLY_GREEDY = 0.5


class WrittenReply(ParsedReply):
    """A reply that answers no question, so that "I don't know" in it is only part of the text."""

    @property
    def refuses(self) -> bool:
        return False


def open_claims(case: Case, is_small_talk: Callable[[str], bool], *, needs_answer: bool) -> list[OpenClaim]:
    """The draft's claims, rated from its one pass.

    Where the question leaves the reply free, as "Explain" or "List" do, no span is its answer, unless `needs_answer`.
    Nor is any in writing, a rewrite or a translation. Whether a statement is a claim never depends on later ones.
    """
    turn, parsed = case.request.turn, case.parsed
    free = read_question(turn.question).free and not (needs_answer or turn.choices)
    writes = turn.intent not in (Intent.ASK, Intent.CHAT)
    answers = () if writes or (free and not parsed.answers_last) else parsed.answers
    starts = [statement.start for statement in parsed.statements]
    held: dict[int, list[Location]] = {}
    for answer in answers:
        held.setdefault(max(0, bisect(starts, answer.end - 1) - 1), []).append(answer)

    claims = []
    for number, statement in enumerate(parsed.statements):
        if turn.intent is Intent.WRITE:
            added = find_additions(turn, case.draft.text, statement)
            spans = [_span(case, statement, fact, SpanKind.FACT) for fact in added]
        else:
            spans = _spans(case, turn, statement, held.get(number, ()))
        if not spans or asserts_nothing(turn, case.draft.text, statement, is_small_talk):
            continue
        working = calculations(statement.text)
        claims.append(OpenClaim(statement, spans, shows_working=bool(working)))
        claims[-1].miscalculated = not all(calculation.right for calculation in working)
    _share_doubt(case, claims)
    _link_repeats(case, [span for claim in claims for span in claim.spans])
    return claims


def _spans(case: Case, turn: Turn, statement: Statement, answers: Sequence[Location]) -> list[OpenSpan]:
    """The statement's answers, the other facts that it adds, and failing those its words."""
    facts = [] if statement.path and answers else find_facts(turn, case.draft.text, statement)
    pointed = [answer for answer in answers if not answer.prose]
    kinds = [(answer, SpanKind.ANSWER) for answer in answers]
    for fact in facts:
        if not any(
            fact.start < other.end and other.start < fact.end for other in (answers if fact.phrase else pointed)
        ):
            kinds.append((fact, SpanKind.PROSE if fact.phrase else SpanKind.FACT))
    return [_span(case, statement, place, kind) for place, kind in sorted(kinds, key=lambda pair: pair[0].start)]


def _span(case: Case, statement: Statement, location: Location, kind: SpanKind) -> OpenSpan:
    opening = statement is case.parsed.statements[0]
    greedy = case.request.answer is None and case.request.decoding.temperature < _NEARLY_GREEDY
    signals = signals_of(case.draft.trace, location, kind, opening=opening, start=case.parsed.start, greedy=greedy)
    if read_question(case.request.turn.question).calculation:
        # Its samples reason afresh, which is too dear to do for every answer.
        signals = replace(signals, thought_doubt=None)
    span = OpenSpan(location, signals, kind is SpanKind.ANSWER)
    span.rate(case.model)
    return span


def _share_doubt(case: Case, claims: Sequence[OpenClaim]) -> None:
    """A model that guesses at some facts of a subject knows the rest less well than their own tokens suggest."""
    total, count = 0.0, 0
    for claim in claims:
        facts = [(span, _surprise(span)) for span in claim.spans if not span.location.phrase]
        total, count = total + sum(surprise for _, surprise in facts), count + len(facts)
        for span, surprise in facts:
            # Its own place counts as a sure fact, so that one neighbour alone does not say too much.
            span.signals = replace(span.signals, nearby_surprise=max(0.0, total - surprise) / count)
            span.rate(case.model)


def _surprise(span: OpenSpan) -> float:
    logged = span.signals.span_surprise
    return 0.0 if logged is None else min(math.exp(logged), _MOST_SURPRISE)


def _link_repeats(case: Case, spans: Sequence[OpenSpan]) -> None:
    """Tie each name or number to the first span that has all of its words, as "Eliot" is tied to "George Eliot"."""
    first: dict[str, tuple[OpenSpan, frozenset[str]]] = {}
    for span in spans:
        if not span.location.phrase and (keys := content_keys(case.text_of(span))):
            earlier, its_keys = first.get(min(keys), (None, keys))
            span.repeats = earlier if keys <= its_keys and not span.answers else None
            for key in keys:
                first.setdefault(key, (span, keys))
