"""How far supplied passages support a claim."""

from collections import Counter
from collections.abc import Sequence

from glibguard.judges.excerpts import around_answer, asking_part
from glibguard.judges.nli import NLIJudge
from glibguard.text.words import Kind, content_keys, language, split_sentences, split_words

#: Below this, a claim counts as unsupported.
SUPPORTED = 0.4

_PREMISE_SENTENCES = 2
_PIECE_CHARACTERS = 500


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
        self._rarity = {key: 1 / count for key, count in Counter(k for keys in self._keys for k in keys).items()}
        self._asked = content_keys(asking_part(question), self._tongue)
        self._relevance = [self._overlap(self._asked, keys) for keys in self._keys]

    def support(self, answer: str, claim: str, *, thorough: bool = True) -> float:
        """From 0 to 1: whether the answer's words stand where the passages treat the question, and whether the
        passages entail the claim. Entailment needs an NLI pass, which is skipped unless `thorough`."""
        if not self._sentences:
            return 0.0
        words = [word for word in split_words(answer, self._tongue) if word.kind is not Kind.FUNCTION]
        words = [word for word in words if word.key not in self._asked]
        exact = [word.key in self._rarity for word in words if word.kind is not Kind.PLAIN]
        if exact and len(exact) == len(words) and not any(exact):
            return 0.0
        wanted, stated = {word.key for word in words}, content_keys(claim, self._tongue)
        # An aside is not about the question, so its own sentence says where to look.
        relevance = self._relevance if thorough else [self._overlap(stated, keys) for keys in self._keys]
        best = max(relevance)
        placed = max(
            (len(wanted & keys) / len(wanted) if wanted else len(stated & keys) / max(1, len(stated)))
            * (relevant / best if best else 1.0)
            for keys, relevant in zip(self._keys, relevance, strict=True)
        )
        if not thorough or self._nli is None:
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
        return sum(self._rarity[key] for key in sorted(ours & theirs))
