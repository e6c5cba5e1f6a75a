"""From a draft's pieces to its claims, each with the spans on which its energies are pooled."""

import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace

from glibguard.claims.pieces import Piece, Role
from glibguard.features.evidence import authority_over, is_remark
from glibguard.features.logits import signals_of
from glibguard.features.state import CheckState, ScoredClaim, ScoredSpan
from glibguard.locators.base import Location
from glibguard.locators.facts import find_facts
from glibguard.risk.model import SpanKind
from glibguard.text.arithmetic import calculations
from glibguard.text.questions import read_question
from glibguard.text.words import content_keys
from glibguard.turn.conversation import Intent

# In nats. Past this a fact is a guess, and more says nothing further about its neighbours.
_MOST_SURPRISAL = 4.0
_NEARLY_GREEDY = 0.5


def with_claims(state: CheckState, *, grounded: bool, needs_answer: bool) -> CheckState:
    """The state with its claims, and the features that their one pass gives. `grounded` means that passages were read.

    Where the question leaves the reply free, as "Explain" or "List" do, no span is its answer, unless `needs_answer`.
    Nor is any in small talk, writing, a rewrite or a translation.
    """
    turn, parsed = state.request.turn, state.parsed
    pieces = [p for p, found in state.pieces.items() if not is_remark(state, p, found, grounded=grounded)]
    if not (pieces or grounded or declines(state)) and turn.intent is Intent.ASK:
        # The reply gives no answer that the verifier can see, which is no reason to serve it unchecked.
        pieces = list(state.pieces)
    free = read_question(turn.question).free and not (needs_answer or turn.choices)
    answers = parsed.answers if turn.intent.has_answer and (parsed.answers_last or not free) else ()
    starts = [piece.start for piece in pieces]
    held: dict[int, list[Location]] = {}
    for answer in answers:
        held.setdefault(max(0, bisect(starts, answer.end - 1) - 1), []).append(answer)

    claims: list[ScoredClaim] = []
    for number, piece in enumerate(pieces):
        working = [] if piece.role is Role.CODE else calculations(piece.text)
        wrong = not all(calculation.right for calculation in working)
        spans = [
            _span(state, place, kind, opening=not number, miscalculated=wrong)
            for place, kind in _places(state, piece, held.get(number, ()), grounded=grounded)
        ]
        if spans:
            found = state.pieces[piece] if grounded else None
            claims.append(ScoredClaim(piece, tuple(spans), found, authority_over(turn, piece), bool(working)))
    return _with_repeats(_with_nearby_surprisal(replace(state, claims=tuple(claims))))


def declines(state: CheckState) -> bool:
    """Whether any piece only says that the answer is not known."""
    return any(found.declines for found in state.pieces.values())


def _places(
    state: CheckState, piece: Piece, answers: Sequence[Location], *, grounded: bool
) -> list[tuple[Location, SpanKind]]:
    """The piece's answers, the other facts that it adds, and failing those its words."""
    turn = state.request.turn
    facts = [] if piece.path and answers else find_facts(turn, state.draft.text, piece)
    if not grounded and turn.intent is Intent.WRITE:
        # Writing is free in its wording, and answers only for its names and numbers.
        facts = [fact for fact in facts if not fact.phrase]
    pointed = [answer for answer in answers if not answer.prose]
    places = [(answer, SpanKind.ANSWER) for answer in answers]
    for fact in facts:
        if not any(fact.start < o.end and o.start < fact.end for o in (answers if fact.phrase else pointed)):
            places.append((fact, SpanKind.PROSE if fact.phrase else SpanKind.FACT))
    return sorted(places, key=lambda place: place[0].start)


def _span(state: CheckState, location: Location, kind: SpanKind, *, opening: bool, miscalculated: bool) -> ScoredSpan:
    own = state.request.answer is None
    greedy = own and not state.draft.sampled and state.request.decoding.temperature < _NEARLY_GREEDY
    signals = signals_of(state.draft.trace, location, kind, opening=opening, start=state.parsed.start, greedy=greedy)
    if read_question(state.request.turn.question).calculation:
        # Its samples reason afresh, which is too dear to do for every answer.
        signals = replace(signals, thought_entropy=None)
    signals = replace(signals, miscalculated=miscalculated, pointed=own and not location.phrase)
    return ScoredSpan(location, signals, kind is SpanKind.ANSWER)


def _with_nearby_surprisal(state: CheckState) -> CheckState:
    """A model that guesses at some facts of a subject knows the rest less well than their own tokens suggest."""
    total, count, changed = 0.0, 0, []
    for claim in state.claims:
        facts = [(span, _surprisal(span)) for span in claim.spans if not span.location.phrase]
        total, count = total + sum(surprisal for _, surprisal in facts), count + len(facts)
        for span, surprisal in facts:
            # Count this fact as zero in the mean, so that a single unsure neighbour weighs only half.
            signals = replace(span.signals, nearby_surprisal=max(0.0, total - surprisal) / count)
            changed.append(replace(span, signals=signals))
    return state.with_spans(changed)


def _surprisal(span: ScoredSpan) -> float:
    logged = span.signals.span_surprisal
    return 0.0 if logged is None else min(math.exp(logged), _MOST_SURPRISAL)


def _with_repeats(state: CheckState) -> CheckState:
    """Tie each name or number to the first span that has all of its words, as "Eliot" is tied to "George Eliot"."""
    first: dict[str, tuple[Location, frozenset[str]]] = {}
    changed = []
    for span in state.spans:
        if not span.location.phrase and (keys := content_keys(state.text_of(span))):
            earlier, its_keys = first.get(min(keys), (None, keys))
            changed += [replace(span, repeats=earlier)] * (keys <= its_keys and not span.answers)
            for key in keys:
                first.setdefault(key, (span.location, keys))
    return state.with_spans(changed)
