"""Sentence embeddings, for finding the excerpts that mean what a piece says."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import torch

from glibguard.models.hardware import best_device, has_bfloat16
from glibguard.models.loading import SmallModel
from glibguard.verifiers.checkpoints import Pinned
lazy from glibguard.models.onednn import allow_packing, inference_view

_MAX_TOKENS, _LENGTH_STEP, _BATCH = 128, 16, 8


class Embedder:
    """Loads on first use, and may be shared between threads."""

    def __init__(self, checkpoint: Pinned, device: str | None = None) -> None:
        self._checkpoint, self._device = checkpoint, device
        self._model = SmallModel("embedding model", checkpoint.name, self._load)

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A vector of length 1 for each text."""
        with self._model.held() as (model, tokenizer), torch.inference_mode():
            rows = [tokenizer.encode(text).ids[:_MAX_TOKENS] for text in texts]
            vectors = np.zeros((len(rows), model.config.hidden_size), dtype=np.float32)
            # Texts of like length share a batch. Few lengths also mean few kernels for oneDNN to keep.
            by_length = defaultdict(list)
            for number, row in enumerate(rows):
                by_length[len(row) + -len(row) % _LENGTH_STEP].append(number)
            for length, numbers in by_length.items():
                for batch in (numbers[at : at + _BATCH] for at in range(0, len(numbers), _BATCH)):
                    ids = torch.tensor([rows[n] + [-1] * (length - len(rows[n])) for n in batch], device=model.device)
                    states = model(input_ids=ids.clamp(min=0), attention_mask=ids >= 0).last_hidden_state
                    pooled = (states.float() * (ids >= 0)[..., None]).sum(1)
                    vectors[batch] = torch.nn.functional.normalize(pooled).cpu().numpy()
            return vectors

    def _load(self, name: str) -> tuple[Any, Any]:
        device = self._device or best_device()
        model = self._checkpoint.model("AutoModel", "bfloat16" if has_bfloat16(device) else "float32").to(device)
        model.pooler = None
        allow_packing(model)
        return inference_view(model), self._checkpoint.tokenizer()
