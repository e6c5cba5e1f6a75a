"""What does a turn want written? Decided from the prompt alone, before the model writes."""

from glibguard.triage.base import Triage
from glibguard.triage.embedding import EmbeddingTriage

__all__ = ["EmbeddingTriage", "Triage"]
