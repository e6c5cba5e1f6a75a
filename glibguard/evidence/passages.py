"""How far supplied passages support a claim."""

from collections.abc import Sequence

from glibguard.judges.excerpts import around_answer, asking_part
from glibguard.judges.nli import NLIJudge
from glibguard.text.words import Kind, content_keys, language, split_sentences, split_words

#: Below this, a claim counts as unsupported.
SUPPORTED = 0.4

_PREMISE_SENTENCES = 2
_PIECE_CHARACTERS = 500
_SENTENCES_PER_WORD = 32


class Passages:
    """A turn's context, indexed by sentence."""

    def __init__(self, question: str, passages: Sequence[str], nli: NLIJudge | None) -> None:
        self._question, self._nli = question, nli
        self._tongue = language(f"{question} {' '.join(passage[:500] for passage in passages[:4])}")
        # A sentence too long for the judge's window is read in overlapping pieces.
        self._sentences = [
            passage[at : min(end, at + _PIECE_CHARACTERS)]
            for passage in passages
            for start, end in split_sentences(passage)
            for at in range(start, max(start + 1, end - _PIECE_CHARACTERS // 2), _PIECE_CHARACTERS // 2)
        ]
        self._keys = [content_keys(sentence, self._tongue) for sentence in self._sentences]
        self._holding: dict[str, list[frozenset[str]]] = {}
        for keys in self._keys:
            for key in keys:
                self._holding.setdefault(key, []).append(keys)
        self._asked = content_keys(asking_part(question), self._tongue)
        self._relevance = [self._overlap(self._asked, keys) for keys in self._keys]

    def mentions(self, text: str) -> float:
        """From 0 to 1: the largest share of the text's words that one sentence holds. It costs no NLI pass."""
        wanted = content_keys(text, self._tongue)
        near = (keys for key in wanted for keys in self._holding.get(key, [])[:_SENTENCES_PER_WORD])
        return max((len(wanted & keys) / len(wanted) for keys in near), default=0.0)

    def support(self, answer: str, claim: str) -> float:
        """From 0 to 1: whether the answer's words stand where the passages treat the question, and whether the
        passages entail the claim."""
        words = [word for word in split_words(answer, self._tongue) if word.kind is not Kind.FUNCTION]
        words = [word for word in words if word.key not in self._asked]
        # No entailment makes up for a name or a number that the passages never give.
        invented = words and all(word.kind is not Kind.PLAIN and word.key not in self._holding for word in words)
        if invented or not self._sentences:
            return 0.0
        wanted, stated = {word.key for word in words}, content_keys(claim, self._tongue)
        sought, best = wanted or stated or self._asked, max(self._relevance)
        placed = max(
            len(sought & keys) / max(1, len(sought)) * (relevant / best if best else 1.0)
            for keys, relevant in zip(self._keys, self._relevance, strict=True)
        )
        if self._nli is None:
            return placed
        ranked = sorted(range(len(self._keys)), key=lambda i: -self._overlap(stated | self._asked, self._keys[i]))
        premise = " ".join(self._sentences[i] for i in sorted(ranked[:_PREMISE_SENTENCES]))
        if not self._nli.reads(self._question, (premise, claim)):
            return placed
        # A bare "Paris" or "Yes" states nothing without its question.
        hypothesis = around_answer(self._question, claim)
        if not stated & self._asked and len(stated) <= len(wanted):
            hypothesis = f"{asking_part(self._question)} {hypothesis}"
        entailed, _, contradicted = self._nli.probabilities([(premise, hypothesis)])[0].tolist()
        return float(placed * (1 - contradicted) + entailed) / 2

    def _overlap(self, ours: frozenset[str], theirs: frozenset[str]) -> float:
        return sum(1 / len(self._holding[key]) for key in sorted(ours & theirs))
