"""Giving questions the passages that a server with the same documents would give them."""

from collections.abc import Sequence
from dataclasses import replace

from glibguard.backends.base import Backend
from glibguard.documents import Documents
from glibguard.errors import InputError
from glibguard.grading.examples import Example
from glibguard.guard import GuardedGenerator


def grounded(examples: Sequence[Example], documents: Documents, backend: Backend, tokens: int | None) -> list[Example]:
    """The examples, with a context for each that has none."""
    guard = GuardedGenerator(backend)

    def with_context(example: Example) -> Example:
        if example.context is not None or example.problem or example.tool_messages:
            return example
        try:
            passages = documents.choose(example.messages(), guard, max_tokens=tokens)
        except InputError as error:
            return replace(example, problem=str(error))
        return replace(example, context=tuple(p.text for p in passages), passage_ids=tuple(str(p.id) for p in passages))

    return list(map(with_context, examples))
