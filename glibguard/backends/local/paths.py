"""Where one request's prompt, draft and samples lie in a block of cache."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from glibguard.backends.local.kv_cache import Block, Path
from glibguard.backends.local.prompt_lookup import Guesser
from glibguard.backends.local.sampler import TokenSequence


class Tree:
    """A prompt, and the sequences that branch from it."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self.prompt, self.block = prompt, Block()
        #: The slots of the prompt, as far as it has been read.
        self.trunk: Path = np.empty(0, np.int64)
        #: The logits that follow the trunk.
        self.first = Tensor()
        #: The slots of the prompt with its draft or given answer, which forks go on from.
        self.draft = self.trunk
        #: Each sequence's slots, as far as it has been read.
        self.paths: dict[TokenSequence, Path] = {}
        #: By its parent's slot and its id, the slot of each token in the latest step's pass and the logits after it.
        self.ahead: dict[tuple[int, int], tuple[int, Tensor]] = {}

    @cached_property
    def guesser(self) -> Guesser:
        """A prompt that is only scored needs none."""
        return Guesser(self.prompt)

    def follow(self, seqs: Sequence[TokenSequence]) -> None:
        """Keep paths for just these sequences."""
        self.paths = {seq: self.paths[seq] if seq in self.paths else self._fork(seq) for seq in seqs}

    def unread(self, seq: TokenSequence) -> list[int]:
        """What a sequence has written beyond its path."""
        return seq.ids[len(self.paths[seq]) - len(self.trunk) :]

    def climb(self) -> dict[TokenSequence, Tensor]:
        """Move sequences along what has been read. Gives the logits of those that have no unread token left."""
        ready = {}
        for seq, path in self.paths.items():
            logits, written = self.first, seq.ids
            for at in range(len(path) - len(self.trunk), len(written)):
                if (found := self.ahead.get((int(path[-1]), written[at]))) is None:
                    break
                self.guesser.learn(written, at)
                path, logits = np.append(path, found[0]), found[1]
            else:
                ready[seq] = logits
            self.paths[seq] = path
            if seq.is_draft:
                self.draft = path
        return ready

    def held(self) -> list[Path]:
        """The slots that it still needs."""
        return [self.trunk, self.draft, *self.paths.values()]

    def move(self, places: Path) -> None:
        """Follow a sweep of its block."""
        self.trunk, self.draft = places[self.trunk], places[self.draft]
        self.paths = {seq: places[path] for seq, path in self.paths.items()}

    def _fork(self, seq: TokenSequence) -> Path:
        """A new sequence's path, short of its latest token: its draft's, or that of one which wrote the same."""
        if not (written := seq.ids):
            return self.trunk
        if seq.prefix:
            return self.draft[: len(self.trunk) + len(seq.prefix) - 1]
        alike = (path for other, path in self.paths.items() if other.ids == written)
        return next(alike, self.trunk)[: len(self.trunk) + len(written) - 1]
