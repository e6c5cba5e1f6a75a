"""Entailment from any MNLI checkpoint."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from glibguard.errors import InputError
from glibguard.judges.base import Pair
from glibguard.judges.excerpts import around_answer, asking_part
from glibguard.judges.lexical import match
from glibguard.models.loading import best_device, loading
from glibguard.text.words import is_english

DEFAULT_NLI = "cross-encoder/nli-MiniLM2-L6-H768"
MULTILINGUAL_NLI = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"

_CACHED_PAIRS = 20_000
_BATCH = 16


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
        self.model_name, self._device = model_name, device
        named = any(sign in model_name.lower() for sign in ("xnli", "multilingual"))
        self._multilingual = named if multilingual is None else multilingual
        self._lock = threading.Lock()
        self._loaded: tuple[Any, Any, list[int]] | None = None
        self._cache: OrderedDict[Pair, NDArray[np.float32]] = OrderedDict()

    def reads(self, question: str, pair: Pair) -> bool:
        """Whether the checkpoint knows the language of these answers."""
        return self._multilingual or all(is_english(text, question) for text in pair)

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
        with self._lock:
            # Sorting by length keeps padding out of the batches.
            new = sorted({pair for pair in pairs if pair not in self._cache}, key=lambda p: (len(p[0] + p[1]), p))
            for start in range(0, len(new), _BATCH):
                batch = new[start : start + _BATCH]
                self._cache.update(zip(batch, self._classify(batch), strict=True))
            result = np.array([self._cache[pair] for pair in pairs], dtype=np.float32).reshape(-1, 3)
            while len(self._cache) > _CACHED_PAIRS:
                self._cache.popitem(last=False)
        return result

    def _classify(self, pairs: Sequence[Pair]) -> NDArray[np.float32]:
        import torch

        model, tokenizer, order = self._loaded = self._loaded or self._load()
        premises, hypotheses = map(list, zip(*pairs, strict=True))
        window = min(tokenizer.model_max_length, 512)
        inputs = tokenizer(premises, hypotheses, padding=True, truncation=True, max_length=window, return_tensors="pt")
        with torch.no_grad():
            scores = model(**inputs.to(model.device)).logits.float().softmax(-1)
        result: NDArray[np.float32] = scores[:, order].cpu().numpy()
        return result

    def _load(self) -> tuple[Any, Any, list[int]]:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        from glibguard.models.onednn import inference_view

        with loading("NLI judge", self.model_name):
            model = AutoModelForSequenceClassification.from_pretrained(self.model_name, dtype=torch.float32)
            tokenizer = AutoTokenizer.from_pretrained(self.model_name, split_special_tokens=True)
        labels = {str(label).lower(): int(i) for i, label in model.config.id2label.items()}
        if set(labels) != {"entailment", "neutral", "contradiction"}:
            raise InputError(
                f"{self.model_name} is not an MNLI checkpoint: its labels are {', '.join(labels)}. Use one with "
                f"entailment, neutral and contradiction, such as {DEFAULT_NLI}."
            )
        order = [labels["entailment"], labels["neutral"], labels["contradiction"]]
        return inference_view(model.to(self._device or best_device())), tokenizer, order
