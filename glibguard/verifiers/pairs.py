"""What the cross-encoder reads for a piece. Training builds its examples with this code too."""

from dataclasses import dataclass

from glibguard.claims.citations import Numbering
from glibguard.claims.pieces import Piece
from glibguard.text.blocks import plain
from glibguard.turn.conversation import Turn
from glibguard.verifiers.retrieval import Index, Premise, terms

#: How many characters of the passages are read for one piece.
PREMISE_CHARACTERS = 700
_QUESTION_CHARACTERS, _EARLIER_CHARACTERS = 360, 160


@dataclass(frozen=True)
class Pair:
    """A piece in its place."""

    premise: Premise
    #: The premise, the earlier exchange, the question and the reply above the piece.
    first: str
    #: The piece, after its list's lead-in and without its citations.
    second: str
    #: The places of the passages that it cites, and whether it cites one that does not exist.
    cited: frozenset[int]
    cites_nothing: bool


class Pairs:
    """Builds the pairs of one turn."""

    def __init__(self, turn: Turn, index: Index) -> None:
        """`index` holds the turn's sources."""
        self.index = index
        self._numbering = Numbering(turn.passages)
        self._question = _shortened(turn.question, _QUESTION_CHARACTERS)
        self._earlier = _shortened(turn.earlier, _EARLIER_CHARACTERS)
        self._said_before = terms(turn.last_reply)

    def of(self, piece: Piece, budget: int = PREMISE_CHARACTERS, *, only_cited: bool = False) -> Pair:
        """The pair for one piece, with about `budget` characters of the passages, or of those that it cites."""
        text, cited, cites_nothing = self._numbering.read(piece.text)
        lead, above = (self._numbering.read(part)[0] for part in (piece.lead, piece.above))
        second = f"{lead.rstrip(':：')}: {text}" if lead else text
        topic = " ".join((self._earlier, self._question, lead or above)).strip()
        premise = self.index.premise(text, topic, budget, cited if only_cited else ())
        # The encoder would take the assistant's own words for evidence, so a piece that repeats them is read without.
        own = terms(text)
        earlier = "" if 2 * len(own & self._said_before) > len(own) else self._earlier
        labelled = (("Earlier", earlier), ("Question", self._question), ("Answer so far", above))
        first = " ".join([premise.text, *(f"{label}: {part}" for label, part in labelled if part)]).strip()
        return Pair(premise, first, second, cited, cites_nothing)


def _shortened(text: str, most: int) -> str:
    """A long message says what it wants at its start or at its end."""
    return plain(text if len(text) <= most else f"{text[: most // 3]} ... {text[-most * 2 // 3 :]}")
