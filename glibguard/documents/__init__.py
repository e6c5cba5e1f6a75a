"""Answering from files: reading them, and choosing the passages that a model is given for a question."""

from glibguard.documents.selection import Documents

__all__ = ["Documents"]
