"""Answering from files: reading them, and choosing the passages that a model is given for a question."""

from glibguard.documents.choosing import Documents

__all__ = ["Documents"]
