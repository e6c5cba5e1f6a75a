"""Where one request's prompt, draft and samples lie in its KV cache."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from glibguard.backends.local.kv_cache import KVCache, Path
from glibguard.backends.local.prompt_lookup import PromptLookup
from glibguard.backends.local.sampler import TokenSequence


class Tree:
    """A prompt, and the sequences that branch from it."""

    def __init__(self, prompt: Sequence[int]) -> None:
        self.prompt, self.cache = prompt, KVCache()
        #: The slots of the prompt, as far as it has been prefilled, and the logits that follow them.
        self.trunk: Path = np.empty(0, np.int64)
        self.logits = Tensor()
        #: Another tree whose prompt begins alike, and how many tokens can be copied from its cache.
        self.shared_prefix: tuple[Tree, int] | None = None
        #: The slots of the prompt and its draft or given answer. Forks start on this path.
        self.draft = self.trunk
        #: The slots of each running sequence, as far as it has been computed.
        self.paths: dict[TokenSequence, Path] = {}
        #: The tokens of the latest pass. A parent's slot and a token's id give its own slot and the logits after it.
        self.computed: dict[tuple[int, int], tuple[int, Tensor]] = {}

    @cached_property
    def lookup(self) -> PromptLookup:
        """Built on first use, since a prompt that is only scored needs none."""
        return PromptLookup(self.prompt)

    def track(self, seqs: Sequence[TokenSequence]) -> None:
        """Keep paths for just these sequences."""
        self.paths = {seq: self.paths[seq] if seq in self.paths else self._first_path(seq) for seq in seqs}

    def uncached(self, seq: TokenSequence) -> list[int]:
        """What a sequence has written beyond its path."""
        return seq.ids[len(self.paths[seq]) - len(self.trunk) :]

    def advance(self) -> dict[TokenSequence, Tensor]:
        """Extend the paths by tokens of the latest pass. Returns the next logits of the sequences that caught up."""
        ready = {}
        for seq, path in self.paths.items():
            logits, written = self.logits, seq.ids
            for at in range(len(path) - len(self.trunk), len(written)):
                if (found := self.computed.get((int(path[-1]), written[at]))) is None:
                    break
                self.lookup.learn(written, at)
                path, logits = np.append(path, found[0]), found[1]
            else:
                ready[seq] = logits
            self.paths[seq] = path
            if seq.is_draft:
                self.draft = path
        return ready

    def compact(self) -> None:
        """Forget the latest pass, and free the slots of rejected candidates and of finished samples."""
        self.computed = {}
        if (moved := self.cache.compact([self.trunk, self.draft, *self.paths.values()])) is not None:
            self.trunk, self.draft = moved[self.trunk], moved[self.draft]
            self.paths = {seq: moved[path] for seq, path in self.paths.items()}

    def _first_path(self, seq: TokenSequence) -> Path:
        """What is already cached of a new sequence. Its last token is left out, as that one's logits are needed."""
        if not (written := seq.ids):
            return self.trunk
        if seq.prefix:
            return self.draft[: len(self.trunk) + len(seq.prefix) - 1]
        alike = (path for other, path in self.paths.items() if other.ids == written)
        return next(alike, self.trunk)[: len(self.trunk) + len(written) - 1]
