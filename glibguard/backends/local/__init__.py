"""The transformers back end: a model in this process."""
