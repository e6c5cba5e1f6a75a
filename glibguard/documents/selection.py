"""Choosing the passages that bear on a question, with the retrieval that the verifier uses."""

import os
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Self

from glibguard.documents.budget import TokenBudget
from glibguard.documents.files import read_paths
from glibguard.errors import InputError, failing
from glibguard.guard import GuardedGenerator
from glibguard.text.blocks import plain
from glibguard.turn.conversation import Intent, Passage, Turn, read_turn
from glibguard.turn.messages import Prompt, as_messages
from glibguard.verifiers.excerpts import Excerpt
from glibguard.verifiers.local import checkpoint_for, index_of
from glibguard.verifiers.retrieval import Index

#: A sentence that matches is given with those around it, up to about this many characters.
_AROUND = 600
_QUESTION_CHARACTERS, _SAMPLES = 1000, 4


class Documents:
    """Passages of any length, to answer from. It may be shared between threads."""

    def __init__(self, passages: Iterable[Passage], problems: Sequence[str] = ()) -> None:
        self.passages = tuple(passages)
        #: A message for each file, or part of one, that could not be read.
        self.problems = tuple(problems)
        self._index: Index | None = None
        self._lock = threading.Lock()

    @classmethod
    def read(cls, *paths: str | os.PathLike[str], encoding: str | None = None) -> Self:
        """Read files and folders of PDF, Word, Excel, HTML, Markdown, CSV and text."""
        result = read_paths([Path(path) for path in paths], encoding)
        return cls(result.passages, result.problems)

    def choose(self, prompt: Prompt, guard: GuardedGenerator, *, max_tokens: int | None = None) -> tuple[Passage, ...]:
        """The `context` for a question: all of the passages if they fit `guard`'s model, or else the closest."""
        return choose([self], prompt, guard, max_tokens)[0]

    @property
    def index(self) -> Index:
        """The searchable passages, indexed on first use. A passage can also be found by its file's name."""
        with self._lock:
            if self._index is None:
                spread = self.passages[:: max(1, len(self.passages) // _SAMPLES)]
                checkpoint = checkpoint_for(Turn("", tuple(passage.text for passage in spread)))
                named = tuple(replace(passage, title=str(passage.id)) for passage in self.passages)
                self._index = index_of(named, checkpoint, None)
            return self._index


def choose(
    sets: Sequence[Documents], prompt: Prompt, guard: GuardedGenerator, max_tokens: int | None = None
) -> tuple[tuple[Passage, ...], bool]:
    """The passages for a question, from several sets of documents, and whether they are all that there is."""
    if max_tokens is not None and (not isinstance(max_tokens, int) or max_tokens < 1):
        raise InputError(f"max_tokens must be a whole number of at least 1, not {max_tokens!r}.")
    messages = as_messages(prompt)
    budget, everything = TokenBudget(guard, messages, max_tokens), tuple(p for each in sets for p in each.passages)
    if not everything or budget.holds([passage.text for passage in everything]):
        return everything, True
    turn = read_turn(messages, ())
    if guard.checker.classify(turn).intent is Intent.CHAT:
        # No passage bears on a greeting, and a small model would recite any that it was given.
        return (), False
    question, topic = turn.question[-_QUESTION_CHARACTERS:], turn.last_question[-_QUESTION_CHARACTERS:]
    with failing("search of the documents"):
        found = [(score, each, n) for each in sets for n, score in each.index.search(question, topic).items()]
    taken: dict[Documents, set[int]] = defaultdict(set)
    left = budget.chosen
    for _, each, number in sorted(found, key=lambda match: -match[0]):
        if number not in taken[each]:
            new = _around(each.index.excerpts, number) - taken[each]
            left -= sum(budget.tokens(passage.text) for passage in _passages(each, new))
            if left < 0 and any(taken.values()):
                break
            taken[each] |= new
    return tuple(passage for each in sets if taken[each] for passage in _passages(each, taken[each])), False


def _around(excerpts: Sequence[Excerpt], number: int) -> set[int]:
    """An excerpt and its neighbours on the same page or under the same heading. Those after it get the most room."""
    numbers, size = {number}, len(excerpts[number].text)
    for step, most in ((-1, _AROUND // 2), (1, _AROUND)):
        at = number + step
        while 0 <= at < len(excerpts) and excerpts[at].passage == excerpts[number].passage:
            if size + len(excerpts[at].text) > most and at != number + 1:
                break
            numbers.add(at)
            size, at = size + len(excerpts[at].text), at + step
    return numbers


def _passages(documents: Documents, numbers: Collection[int]) -> Iterator[Passage]:
    """A passage for each run of excerpts, in the documents' order, under the headings of its first."""
    excerpts = documents.index.excerpts
    for (place, _), run in groupby(enumerate(sorted(numbers)), lambda n: (excerpts[n[1]].passage, n[1] - n[0])):
        source, chosen = documents.passages[place], [excerpts[number] for _, number in run]
        # The first title is the passage's own name.
        yield Passage(source.id, "\n\n".join((*chosen[0].titles[1:], *_texts(source.text, chosen))))


def _texts(source: str, excerpts: Sequence[Excerpt]) -> Iterator[str]:
    """Prose and code as they are written. A table's row has the names of its columns, since its header may be far."""
    for is_row, run in groupby(excerpts, lambda each: each.text != plain(source[each.start : each.end])):
        alike = list(run)
        yield "\n".join(row.text for row in alike) if is_row else source[alike[0].start : alike[-1].end]
