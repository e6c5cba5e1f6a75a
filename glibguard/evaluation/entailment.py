"""The baselines' clusters, by entailment both ways, and a file that keeps the NLI model's results between replays."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from hashlib import sha256
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from glibguard.backends.driver import batches
from glibguard.errors import InputError
from glibguard.judges import NLIJudge, Pair, entailment
from glibguard.storage import journal

Classify = Callable[[Sequence[Pair]], NDArray[np.float32]]

_PAIRS_BETWEEN_WRITES = 256
_ENTAILS = 0


class StoredNLI(NLIJudge):
    """An NLI judge that asks `nli` only about pairs that are not in its file."""

    def __init__(self, nli: NLIJudge, file: journal.Journal | None) -> None:
        super().__init__(nli.model_name)
        self._nli, self._file = nli, file
        self._known = {entry["key"]: entry["probabilities"] for entry in file.entries()} if file else {}

    def reads(self, question: str, pair: Pair) -> bool:
        return self._nli.reads(question, pair)

    def probabilities(self, pairs: Sequence[Pair]) -> NDArray[np.float32]:
        keys = {pair: sha256(json.dumps([self.model_name, *pair]).encode()).hexdigest()[:24] for pair in pairs}
        new = sorted((pair for pair, key in keys.items() if key not in self._known), key=lambda p: len(p[0] + p[1]))
        for batch in batches(new, _PAIRS_BETWEEN_WRITES):
            found = dict(zip((keys[pair] for pair in batch), self._nli.probabilities(batch).tolist(), strict=True))
            self._known |= found
            if self._file:
                self._file.append({"key": key, "probabilities": values} for key, values in found.items())
        return np.array([self._known[keys[pair]] for pair in pairs], dtype=np.float32).reshape(-1, 3)


@contextmanager
def stored_beside(run: Path, nli: NLIJudge) -> Iterator[StoredNLI]:
    """`nli`, with its results kept in a file beside the run. If that file cannot be used, they are kept in memory."""
    path = run.with_name(f"{run.name.removesuffix('.jsonl')}.nli")
    with ExitStack() as stack:
        try:
            stored = StoredNLI(nli, stack.enter_context(journal.writing(path, "glibguard-nli")))
        except InputError as error:
            logging.getLogger("glibguard").warning("NLI results will not be kept for the next replay. %s", error)
            stored = StoredNLI(nli, None)
        yield stored


def statements(question: str, answers: Sequence[str]) -> list[str]:
    """What the NLI model reads for each answer."""
    return [f"{question} {answer.strip()}" for answer in answers]


def cluster(classify: Classify, questions: Sequence[Sequence[str]]) -> list[list[int]]:
    """The clusters of each question's statements, where entailment is the likeliest relation."""
    return entailment.cluster(lambda pairs: classify(pairs).argmax(1) == _ENTAILS, questions)


def relations(classify: Classify, texts: Sequence[str]) -> NDArray[np.int64]:
    """The likeliest relation of every ordered pair: 0 for entailment, 1 for neutral and 2 for contradiction."""
    pairs = [(a, b) for a, b in product(dict.fromkeys(texts), repeat=2) if a != b]
    relation = dict(zip(pairs, classify(pairs).argmax(1), strict=True))
    return np.array([[relation.get((a, b), _ENTAILS) for b in texts] for a in texts], dtype=np.int64)
