"""Drawing each sample once, however many programs ask for it."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypeVar

from glibguard.engine.driver import Program
from glibguard.engine.sampling import Branches, Fork, Poll, Sampling, Wave
from glibguard.generation import Generation

T = TypeVar("T")


class SampleMemo:
    """What has been drawn for one draft, by wave, fork and question."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Sequence[Generation]] = {}

    def run(self, program: Program[T]) -> Program[T]:
        """`program`, asking only for what has not been drawn."""
        try:
            wanted = next(program)
            while True:
                wanted = program.send((yield from self._draw(wanted)))
        except StopIteration as stop:
            result: T = stop.value
            return result

    def _draw(self, wanted: Sampling) -> Program[Sequence[Generation]]:
        if isinstance(wanted, Wave):
            if _key(wanted) not in self._known:
                self._known[_key(wanted)] = yield wanted
            return self._known[_key(wanted)]
        if isinstance(wanted, Poll):
            keys: list[Hashable] = list(wanted.questions)
            if questions := tuple(question for question in wanted.questions if question not in self._known):
                replies = yield Poll(questions)
                self._known |= {question: [reply] for question, reply in zip(questions, replies, strict=False)}
        else:
            keys = [_key(fork) for fork in wanted.forks]
            if forks := tuple(fork for fork in wanted.forks if _key(fork) not in self._known):
                left = iter(drawn := (yield Branches(forks)))
                self._known |= {_key(fork): list(islice(left, fork.count)) for fork in forks if drawn}
        return [one for key in keys for one in self._known[key]] if all(key in self._known for key in keys) else []


def _key(part: Wave | Fork) -> Hashable:
    # Each program makes its own `enough`, and functions cannot be compared.
    return replace(part, enough=None), part.enough is None
