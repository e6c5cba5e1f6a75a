"""Comparing answers by sentence embeddings."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
lazy from sentence_transformers import SentenceTransformer

from glibguard.judges.base import Pair
from glibguard.judges.lexical import answer_words, match
from glibguard.models.loading import SmallModel
from glibguard.text.languages import is_english

DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


class EmbeddingJudge:
    """Cosine similarity of the located answers, scaled so that `threshold` gives 0.5. The model loads on first use.

    Embeddings barely tell "1871" from "1872" or "Paris" from "not Paris", so a conflict of that kind counts as none.
    Unless the model's name has "multilingual" in it, other languages than English get the lexical match.
    """

    def __init__(
        self, model_name: str = DEFAULT_EMBEDDER, *, threshold: float = 0.7, device: str | None = None
    ) -> None:
        self.name = f"embedding:{model_name}@{threshold}"
        self._model_name, self._threshold = model_name, threshold
        self._model = SmallModel("embedding judge", model_name, partial(_load, device=device))

    def support(self, question: str, pairs: Sequence[Pair]) -> Sequence[float]:
        texts = list(dict.fromkeys(text for pair in pairs for text in pair))
        vectors = dict(zip(texts, self._embed([_answer(question, text) for text in texts]), strict=True))
        scores = []
        for a, b in pairs:
            found = match(question, a, b)
            readable = "multilingual" in self._model_name or all(is_english(f"{t} {question}") for t in (a, b))
            similar = float(np.interp(vectors[a] @ vectors[b], (2 * self._threshold - 1, 1.0), (0.0, 1.0)))
            scores.append(similar if readable and not found.conflict else found.share)
        return scores

    def _embed(self, texts: list[str]) -> Any:
        with self._model.held() as model:
            return model.encode(texts, normalize_embeddings=True, show_progress_bar=False)


def _load(name: str, device: str | None) -> Any:
    return SentenceTransformer(name, device=device)


def _answer(question: str, text: str) -> str:
    found, _ = answer_words(question, text)
    return text[found.start : found.end] if found else text
