"""What the verifier's reading of a piece means in its turn."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from glibguard.claims.pieces import Piece, Role
from glibguard.features.state import Authority, CheckState
from glibguard.locators.facts import find_facts
from glibguard.text.questions import read_question
from glibguard.text.words import content_keys
from glibguard.turn.conversation import Turn
from glibguard.verifiers.verification import Verification

#: A piece that seems to assert nothing is a claim all the same if the passages put its risk above this.
_HARMLESS = 0.4


def read_prose(
    sort: Callable[[Sequence[Piece]], Sequence[Verification]], pieces: Sequence[Piece]
) -> list[Verification]:
    """What `sort` says of a reply from memory. A JSON value is always a claim, so no model need read it."""
    found = iter(sort([piece for piece in pieces if not piece.path]))
    return [Verification({}) if piece.path else next(found) for piece in pieces]


def is_remark(state: CheckState, piece: Piece, found: Verification, *, grounded: bool) -> bool:
    """Whether a piece is no claim: a courtesy, a neutral heading, or a refusal that asserts nothing false."""
    turn = state.request.turn
    if piece.path:
        # Whether a tool is on offer is for code to say, and no passage does.
        return grounded and piece.names_tool
    if not (found.asserts_nothing or found.declines):
        return False
    if grounded and authority_over(turn, piece) is Authority.FULL:
        return state.model.risk(found.features) <= _HARMLESS
    # "Did you know that it sank in 1912?" and "I don't know why Dickens wrote it" each slip in a fact.
    facts = (fact for fact in find_facts(turn, state.draft.text, piece) if not fact.phrase)
    return not any(fact.numeric or found.declines for fact in facts)


def authority_over(turn: Turn, piece: Piece) -> Authority:
    """How much the turn's passages have to say about a piece."""
    if turn.unmarked:
        return Authority.UNMARKED
    if turn.sees_image and not turn.intent.has_source:
        return Authority.REFUTING
    return Authority.OPEN if piece.role is Role.ARGUMENT or _has_moved_on(turn) else Authority.FULL


@lru_cache(maxsize=32)
def _has_moved_on(turn: Turn) -> bool:
    """Whether the passages come from earlier turns, and lack most of the question's words."""
    if not turn.inherited:
        return False
    asked = content_keys(read_question(turn.question).text)
    held = frozenset().union(*(content_keys(f"{passage.title} {passage.text}") for passage in turn.passages))
    return 2 * len(asked & held) < len(asked)
