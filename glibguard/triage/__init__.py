"""What does a turn want written? Decided from the prompt alone, before the model writes."""

from glibguard.method.protocols import Triage
from glibguard.triage.embedding import EmbeddingTriage

__all__ = ["EmbeddingTriage", "Triage"]
