"""Entailment from any MNLI checkpoint."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from glibguard.judges.base import Pair
from glibguard.judges.excerpts import around_answer, asking_part
from glibguard.judges.lexical import match
from glibguard.models.classifier import PairClassifier
from glibguard.text.languages import is_english

DEFAULT_NLI = "cross-encoder/nli-MiniLM2-L6-H768"
MULTILINGUAL_NLI = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"


class NLIJudge:
    """The probability that one answer entails the other, each read after the question. The model loads on first use.

    Small checkpoints often find that "1871" entails "1872", so different numbers or a negation count as no support. An
    English one also finds entailment between texts that it cannot read, so other languages get the lexical match unless
    `multilingual` is set. That defaults to whether the checkpoint's name has "xnli" or "multilingual" in it.
    """

    def __init__(
        self, model_name: str = DEFAULT_NLI, *, device: str | None = None, multilingual: bool | None = None
    ) -> None:
        self.name = f"nli:{model_name}"
        self.model_name = model_name
        named = any(sign in model_name.lower() for sign in ("xnli", "multilingual"))
        self._multilingual = named if multilingual is None else multilingual
        self.classifier = PairClassifier(model_name, device=device)

    def reads(self, question: str, pair: Pair) -> bool:
        """Whether the checkpoint knows the language of these answers."""
        return self._multilingual or all(is_english(f"{text} {question}") for text in pair)

    def support(self, question: str, pairs: Sequence[Pair]) -> Sequence[float]:
        asked = asking_part(question)
        matches = {pair: match(question, *pair) for pair in pairs}
        readable = [pair for pair, found in matches.items() if not found.conflict and self.reads(question, pair)]
        texts = [
            (f"{asked} {around_answer(question, a)}", f"{asked} {around_answer(question, b)}") for a, b in readable
        ]
        entailed = dict(zip(readable, self.probabilities(texts)[:, 0].tolist(), strict=True))
        return [entailed.get(pair, matches[pair].share) for pair in pairs]

    def probabilities(self, pairs: Sequence[Pair]) -> NDArray[np.float32]:
        """Entailment, neutral and contradiction for each premise and hypothesis, as [pairs, 3]."""
        return self.classifier.probabilities(pairs)
