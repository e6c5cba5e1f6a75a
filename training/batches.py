"""From labelled replies to groups of examples, with the pieces and premises that the product builds."""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from glibguard.claims.pieces import Piece, split_pieces
from glibguard.text.blocks import plain
from glibguard.turn.conversation import Turn
from glibguard.verifiers.pairs import Pairs
from glibguard.verifiers.retrieval import Index
from training.labelled import Reply, Span

#: Whether a fault of each kind contradicts the passages. For other kinds it is not known.
_CONTRADICTS = dict.fromkeys(("swap", "condition", "negation", "verdict", "figure", "absent"), True) | dict.fromkeys(
    ("added", "offtopic"), False
)
#: Exact matches find these, and the encoder cannot.
_LEFT_TO_CODE = ("citation", "quotation")


@dataclass(frozen=True)
class Example:
    """A pair with its labels. A label that is `None` is not known."""

    first: str
    second: str
    wrong: bool
    contradicted: bool | None = None
    asserts_nothing: bool | None = None
    declines: bool | None = None
    #: The characters of `second` that are wrong.
    wrong_words: tuple[Span, ...] = ()


def _share(piece: Piece, spans: Sequence[Span]) -> float:
    return sum(max(0, min(end, piece.end) - max(start, piece.start)) for start, end in spans) / (
        piece.end - piece.start
    )


def is_wrong(piece: Piece, reply: Reply) -> bool:
    """Whether a fault lies in this piece. One that leaves words out has no length."""
    return any(
        piece.start <= start <= piece.end
        if start == end
        else reply.text[max(start, piece.start) : min(end, piece.end)].strip()
        for start, end in reply.wrong
    )


def _example(pairs: Pairs, reply: Reply, piece: Piece, budget: int, wrong: bool) -> Example:
    pair, words = pairs.of(piece, budget), []
    for start, end in reply.wrong:
        if text := plain(reply.text[max(start, piece.start) : min(end, piece.end)]):
            near = len(pair.second) - len(plain(reply.text[max(start, piece.start) : piece.end]))
            places = [found.span() for found in re.finditer(re.escape(text), pair.second)]
            words += sorted(places, key=lambda span: abs(span[0] - near))[:1]
    contradicted = _CONTRADICTS.get(reply.kind) if wrong else None
    return Example(pair.first, pair.second, wrong, contradicted, wrong_words=tuple(words))


def of_written(family: Sequence[Reply], pairs: Pairs, rng: random.Random, embed) -> Iterator[list[Example]]:
    """Each sound piece with its wrong twins, and a share of the pieces that have none."""
    sound, *faulty = family
    # Only some files mark the sentences that decline, and a reply about what is absent may hold one.
    marks_declines = any(reply.declines for reply in family) or all(reply.kind != "absent" for reply in faulty)

    def labelled(reply: Reply, piece: Piece, budget: int, pairs: Pairs = pairs) -> Example:
        wrong, declines = is_wrong(piece, reply), _share(piece, reply.declines) > 0.8
        idle = not wrong and _share(piece, reply.idle) > 0.8
        example = _example(pairs, reply, piece, budget, wrong)
        if not pairs.index.excerpts:
            example = replace(example, wrong=not (idle or declines), contradicted=None if idle or declines else False)
        known = declines or (marks_declines and not idle) or not reply.turn.context
        return replace(example, asserts_nothing=idle, declines=declines if known else None)

    pieces = split_pieces(sound.text)
    twins: list[list[tuple[Reply, Piece]]] = [[] for _ in pieces]
    for reply in faulty:
        changed = [p for p in split_pieces(reply.text) if is_wrong(p, reply) and all(p.text != q.text for q in pieces)]
        if changed and pieces and reply.kind not in _LEFT_TO_CODE:
            piece = max(changed, key=lambda p: _share(p, reply.wrong) * (p.end - p.start))
            twins[min(range(len(pieces)), key=lambda n: abs(pieces[n].start - piece.start))].append((reply, piece))
    for piece, wrong in zip(pieces, twins, strict=True):
        budget = rng.choice((450, 550, 550, 650, 700, 900))
        if wrong or not sound.turn.context or rng.random() < 0.5:
            yield [labelled(reply, one, budget) for reply, one in ((sound, piece), *wrong[:2])]
        if sound.turn.context and rng.random() < 0.06:
            # The same piece with no passages, or with none that bear on it, as in a reply from memory.
            turn = sound.turn.without_sources()
            if all(reply.kind != "absent" for reply in faulty):
                yield [labelled(sound, piece, budget, Pairs(turn, Index((), embed)))]


def in_company(families: Sequence[list[Reply]], rng: random.Random) -> Iterator[list[Reply]]:
    """Some questions after the exchange before them, and some beside a question that their passages cannot answer.

    Neither changes a label. Without them the encoder doubts any reply to a new subject, and any partial answer.
    """
    for before, family in zip([families[-1], *families], families, strict=False):
        turn, other, chance = family[0].turn, rng.choice(families)[0], rng.random()
        if chance < 0.4 and not turn.earlier:
            turn = replace(turn, earlier=f"{before[0].turn.question} {before[0].text}")
        elif chance < 0.7 and other.source != family[0].source:
            turn = replace(turn, question=" ".join(rng.sample([turn.question, other.turn.question], 2)))
        yield [replace(reply, turn=turn) for reply in family]


def of_public(replies: Sequence[Reply], rng: random.Random, embed) -> Iterator[list[Example]]:
    """The wrong pieces of one source's replies, each with a sound piece, and one more sound piece."""
    sound, wrong = [], []
    for reply in replies:
        pieces = split_pieces(reply.text)
        if reply.correct or reply.wrong or len(pieces) == 1:
            for piece in pieces:
                (wrong if is_wrong(piece, reply) or not (reply.correct or reply.wrong) else sound).append(
                    (reply, piece)
                )
    rng.shuffle(sound)
    built: dict[Turn, Pairs] = {}

    def example(reply: Reply, piece: Piece, is_wrong: bool) -> Example:
        pairs = built[reply.turn] = built.get(reply.turn) or Pairs(reply.turn, Index(reply.turn.sources, embed))
        found = _example(pairs, reply, piece, rng.choice((700, 900)), is_wrong)
        return replace(found, asserts_nothing=False, declines=False) if is_wrong else found

    for reply, piece in wrong:
        yield [*(example(*sound.pop(), False) for _ in sound[:1]), example(reply, piece, True)]
    for one in sound[: (len(replies) + 1) // 3]:
        yield [example(*one, False)]
