"""Does a turn ask for facts? Decided from the prompt alone, before the model writes."""

from glibguard.method.protocols import Triage
from glibguard.triage.embedding import EmbeddingTriage

__all__ = ["EmbeddingTriage", "Triage"]
