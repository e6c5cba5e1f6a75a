"""Any Hugging Face classifier of premise and hypothesis."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import torch
lazy from transformers import AutoModelForSequenceClassification, AutoTokenizer

from glibguard.errors import InputError
from glibguard.models.cache import Pair, PairCache
from glibguard.models.hardware import best_device, has_bfloat16
from glibguard.models.loading import SmallModel
lazy from glibguard.models.onednn import allow_packing, inference_view

_CACHED_PAIRS = 20_000
_BATCH = 16
# A batch ends where the next pair would pad its shortest by more than this.
_PADDING = 1.25
_ENTAILS = ("entail", "support", "consistent", "faithful", "grounded", "true", "yes")
_CONTRADICTS = ("contradict", "refute")


class PairClassifier:
    """A checkpoint with two or three labels, which loads on first use. It runs in bfloat16 where that is fast.

    With two unnamed labels, the second is taken to mean "supported", as fact checkers have it.
    """

    def __init__(self, name: str, *, device: str | None = None) -> None:
        self.name, self._device = name, device
        self._model = SmallModel("pair classifier", name, self._load)
        self.cache = PairCache(self._classify, _CACHED_PAIRS)

    def probabilities(self, pairs: Sequence[Pair]) -> NDArray[np.float32]:
        """Entailment, neutral and contradiction for each premise and hypothesis, as [pairs, 3]."""
        return np.array(self.cache(pairs), dtype=np.float32).reshape(-1, 3)

    def _classify(self, pairs: Sequence[Pair]) -> list[NDArray[np.float32]]:
        results: dict[Pair, NDArray[np.float32]] = {}
        with self._model.held() as (model, tokenizer, order), torch.no_grad():
            window = min(tokenizer.model_max_length, 512)
            for batch in _of_like_length(pairs):
                premises, hypotheses = map(list, zip(*batch, strict=True))
                inputs = tokenizer(
                    premises, hypotheses, padding=True, truncation=True, max_length=window, return_tensors="pt"
                )
                scores = model(**inputs.to(model.device)).logits.float().softmax(-1)[:, order].cpu().numpy()
                results.update(zip(batch, np.pad(scores, ((0, 0), (0, 3 - len(order)))), strict=True))
        return [results[pair] for pair in pairs]

    def _load(self, name: str) -> tuple[Any, Any, list[int]]:
        device = self._device or best_device()
        dtype = "bfloat16" if has_bfloat16(device) else "float32"
        model = AutoModelForSequenceClassification.from_pretrained(name, dtype=dtype).to(device)
        tokenizer = AutoTokenizer.from_pretrained(name, split_special_tokens=True)
        allow_packing(model)
        model = inference_view(model) if model.device.type == "cpu" else model
        labels = {int(i): str(label).lower() for i, label in model.config.id2label.items()}
        entails, contradicts = (
            [i for i, label in labels.items() if label.startswith(names)] for names in (_ENTAILS, _CONTRADICTS)
        )
        if [label.removeprefix("label_") for _, label in sorted(labels.items())] == ["0", "1"]:
            entails = [1]
        if len(entails) != 1 or len(labels) != 2 + len(contradicts[:1]) * (len(labels) == 3):
            raise InputError(
                f"{name} is not an NLI or fact-checking checkpoint: its labels are {', '.join(labels.values())}. Use "
                "one with entailment, neutral and contradiction, or with supported and unsupported."
            )
        return model, tokenizer, sorted(labels, key=lambda i: (i not in entails, i in contradicts))


def _of_like_length(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    batch: list[Pair] = []
    for pair in sorted(pairs, key=lambda pair: (len("".join(pair)), pair)):
        if len(batch) == _BATCH or (batch and len("".join(pair)) > _PADDING * len("".join(batch[0])) + 100):
            yield batch
            batch = []
        batch.append(pair)
    if batch:
        yield batch
