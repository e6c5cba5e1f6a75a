"""One forward pass that adds tokens to paths in any number of blocks. All but attention runs on all rows at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from glibguard.backends.local.attention import BlockAttention, Seen, attending, use_blocks
from glibguard.backends.local.kv_cache import Block, Path
from glibguard.backends.local.model_call import forward
from glibguard.models.onednn import inference_view


class Addition(NamedTuple):
    """At least one token, to follow a path."""

    block: Block
    path: Path
    tokens: Sequence[int]


class Reader:
    """A model that reads tokens into blocks."""

    def __init__(self, model: Any) -> None:
        self._view = inference_view(model)
        use_blocks(self._view)
        self._layers: int = model.config.num_hidden_layers

    def read(self, additions: Sequence[Addition], ends_only: bool = False) -> list[tuple[Path, list[Tensor]]]:
        """Each longer path, and the logits after each of its new tokens, or after just the last."""
        shares: dict[Block, _Share] = {}
        for block, _, _ in additions:
            shares[block] = shares.get(block) or _Share(block)
        added = [shares[block].add(path, tokens) for block, path, tokens in additions]
        ids: list[int] = []
        positions: list[int] = []
        #: What takes a block's new slot to its row in the pass.
        shift = {}
        for block, share in shares.items():
            shift[block] = len(ids) - block.used
            ids += (token for _, token in share.slots)
            positions += share.positions
            block.claim(len(share.slots))
        rows = [
            [slot + shift[addition.block] for slot in (slots[-1:] if ends_only else slots)]
            for addition, slots in zip(additions, added, strict=True)
        ]
        kept = sorted({row for own in rows for row in own})
        counts, seen = [len(share.slots) for share in shares.values()], [share.seen() for share in shares.values()]
        with attending(BlockAttention(list(shares), counts, seen), self._layers):
            output = forward(
                self._view,
                None,
                input_ids=torch.tensor([ids]),
                position_ids=torch.tensor([positions]),
                # Given any mask of four dimensions, the model builds none of its own.
                attention_mask=torch.empty(1, 1, 0, 0),
                # A tensor would be sent to the model's first device, and then index the states on its last.
                logits_to_keep=len(ids) if len(kept) == len(ids) else kept,
                use_cache=False,
            )
        logits = dict(zip(kept, output.logits[0].unbind(), strict=True))
        return [
            (np.append(addition.path, slots), [logits[row] for row in own])
            for addition, slots, own in zip(additions, added, rows, strict=True)
        ]


class _Share:
    """One block's rows in a pass. Paths that go on alike from the same slot share theirs."""

    def __init__(self, block: Block) -> None:
        self._start = block.used
        #: The new slot for each parent's slot and token.
        self.slots: dict[tuple[int, int], int] = {}
        self.positions: list[int] = []
        #: For each row, the path that it follows, or else the row.
        self._follows: list[Path | int] = []

    def add(self, path: Path, tokens: Sequence[int]) -> list[int]:
        """The slots of these tokens."""
        parent, added = int(path[-1]) if len(path) else -1, []
        for position, token in enumerate(tokens, len(path)):
            if (parent, token) not in self.slots:
                self.slots[parent, token] = self._start + len(self.slots)
                self.positions.append(position)
                self._follows.append(parent - self._start if parent >= self._start else path)
            added.append(parent := self.slots[parent, token])
        return added

    def seen(self) -> Seen:
        """Each row sees just its own path, up to itself."""
        total = self._start + len(self.slots)
        if self.positions[-1] == total - 1:
            return None
        seen = np.zeros((len(self.slots), total), bool)
        for row, follows in enumerate(self._follows):
            if isinstance(follows, int):
                seen[row] = seen[follows]
            else:
                seen[row, follows] = True
            seen[row, self._start + row] = True
        return seen
