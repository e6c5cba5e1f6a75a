"""The role that a sentence plays in a prompt, and the linear classifier that estimates it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from glibguard.triage.features import ngrams

WEIGHTS = Path(__file__).with_name("weights.npz")


class SentenceRole(IntEnum):
    """A column of the classifier's output. Each has a file of examples under `examples/`."""

    FACT = 0  # "Who wrote Emma?", "My printer is offline."
    CHAT = 1  # "Thanks!", "I had a long day."
    CREATE = 2  # "Write a poem.", "Implement merge sort."
    EDIT = 3  # "Make this more formal:"
    STYLE = 4  # "Answer in one sentence."
    BACKGROUND = 5  # "A box holds twelve eggs."
    WRITE = 6  # "Draft an email.", "Which name do you prefer?"
    TRANSLATE = 7  # "Translate this:"
    ADAPT = 8  # "Continue this story:", "Refactor this:"
    ASSENT = 9  # "Sure, go ahead."
    MESSAGE = 10  # "Can you come on Friday?"
    CODE = 11  # "return a + b"
    RESUME = 12  # "Continue.", "And then?"


@dataclass(frozen=True)
class RoleClassifier:
    """Multinomial logistic regression on an embedding and hashed n-grams."""

    embedding: NDArray[np.float32]
    ngrams: NDArray[np.float32]
    bias: NDArray[np.float32]

    @classmethod
    def load(cls) -> RoleClassifier:
        """The weights that ship with the package."""
        with np.load(WEIGHTS) as arrays:
            return cls(**{name: array.astype(np.float32) for name, array in arrays.items()})

    def roles(self, texts: Sequence[str], embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
        """The probability of each `SentenceRole`, one row for each text."""
        wording = [self.ngrams[buckets].sum(0) / len(buckets) ** 0.5 for buckets in map(ngrams, texts)]
        logits = embeddings @ self.embedding + np.array(wording) + self.bias
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return np.asarray(odds / odds.sum(1, keepdims=True), dtype=np.float32)
