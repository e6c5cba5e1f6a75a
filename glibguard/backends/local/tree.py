"""Decoding each request's continuations as a tree of tokens, for models with plain full attention.

Every token has one slot in its request's block of cache, and a mask lets it see just its own ancestors. So sequences
share one copy of the prompt, and those that begin alike share that computation. The logits are those of separate runs.
A step with few sequences also reads guesses at their next tokens, and a sequence that takes one needs no pass for it.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import count, islice
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer, StaticLayer

from glibguard.backends.local.energies import Rows
from glibguard.backends.local.kv_cache import Block, Path
from glibguard.backends.local.longrope import short_limit
from glibguard.backends.local.model_call import input_device, learns_prompt
from glibguard.backends.local.model_runner import Addition, Reader
from glibguard.backends.local.paths import Tree
from glibguard.backends.local.prompt_lookup import likeliest
from glibguard.backends.local.rows import Batch
from glibguard.backends.local.sampler import TokenSequence
from glibguard.models.onednn import ROW_BLOCK

# Copying the start that prompts share takes one more pass, which costs about as much as reading this many tokens.
_LEAST_BORROWED = 64

#: Families that take positions from `position_ids` alone and let us choose their attention. The tests run each one.
TREE_FAMILIES = ("gemma", "gpt2", "granite", "llama", "mistral", "olmo2", "qwen2", "qwen3", "smollm3")
#: Other devices take transformers' own attention and cache, until `make test-gpu` shows that a tree is faster there.
TREE_DEVICES = ("cpu",)
_STOCK_CODE = ("torch.", "transformers.", "kernels.", "peft.", "glibguard.")


def suits_tree(model: Any) -> bool:
    """Whether this model can be decoded as a tree."""
    config = model.config
    kinds = getattr(config, "layer_types", None)
    full = set(kinds) == {"full_attention"} if kinds else getattr(config, "sliding_window", None) is None
    masked = config._attn_implementation in ("sdpa", "eager")
    plain = config.model_type in TREE_FAMILIES and full and masked and not (learns_prompt(model) or short_limit(model))
    return plain and input_device(model).type in TREE_DEVICES and (not _is_patched(model) or _takes_blocks(model))


def _is_patched(model: Any) -> bool:
    """Whether any of its modules runs code from elsewhere, as after Liger or Unsloth. Offloading is no patch."""
    return any(
        ("forward" in vars(module) and not hasattr(module, "_hf_hook"))
        or not getattr(type(module).forward, "__globals__", {}).get("__name__", "").startswith(_STOCK_CODE)
        for module in model.modules()
    )


@torch.no_grad()
def _takes_blocks(model: Any) -> bool:
    """Whether every layer still uses the attention that it is given. Only a pass can show that."""
    try:
        Reader(model).read([Addition(Block(), np.empty(0, np.int64), [0, 0])])
    except Exception:
        return False
    return True


def can_adopt(model: Any, cache: Any) -> bool:
    """Whether `TreeDecoder.adopt` can read this cache."""
    layers = {type(layer) for layer in getattr(cache, "layers", ())}
    return bool(layers) and layers <= {DynamicLayer, StaticLayer} and suits_tree(model)


def free_rows(device: torch.device) -> int:
    """Matrix products take rows in blocks of this many, and a part of a block costs nearly as much as all of it."""
    return ROW_BLOCK if device.type == "cpu" else 64


def shared_slots(device: torch.device) -> int:
    """Requests share a block up to this size. A GPU masks that many slots sooner than it starts another kernel."""
    return 0 if device.type == "cpu" else 2048


class TreeDecoder:
    """A `Decoder` whose passes serve many trees. Prompts may join and leave it at any time."""

    def __init__(self, model: Any, prompts: Sequence[Sequence[int]]) -> None:
        self._model, self._device = model, input_device(model)
        self._indices = count()
        self._trees = {next(self._indices): Tree(prompt) for prompt in prompts}
        #: For a prompt that begins as the first of its batch does, that one's tree and how many tokens they share.
        self._alike: dict[Tree, tuple[Tree, int]] = {}
        #: How many passes its steps have taken.
        self.passes = 0

    @classmethod
    def prefill(cls, model: Any, prompts: Sequence[Sequence[int]]) -> Self:
        """Take these prompts. Each is read when it is first needed, or before that by `read`."""
        self = cls(model, prompts)
        first, *others = self._trees.values()
        for tree in others:
            # A prompt reads its own last token, for the logits.
            most = min(len(first.prompt), len(tree.prompt) - 1)
            shared = next((at for at in range(most) if first.prompt[at] != tree.prompt[at]), most)
            self._alike[tree] = first, shared
        if sum(shared for _, shared in self._alike.values()) < _LEAST_BORROWED:
            self._alike = {}
        return self

    @classmethod
    def adopt(
        cls,
        model: Any,
        cache: Any,
        rows: Sequence[int],
        prompts: Batch,
        logits: Tensor,
        draft_lengths: Sequence[int] = (),
    ) -> Self:
        """Take these rows' prompts, without their padding, and their drafts from the cache of a `generate` call."""
        self = cls(model, prompts.ids[list(rows)].tolist())
        for (prompt_index, tree), row in zip(self._trees.items(), rows, strict=True):
            columns = prompts.mask[row].nonzero()[:, 0].cpu()
            # The model has not read a draft's last token.
            drafted = max(0, draft_lengths[prompt_index] - 1) if draft_lengths else 0
            self._place(tree)
            tree.draft = _copy(cache, row, torch.cat([columns, prompts.mask.shape[1] + torch.arange(drafted)]), tree)
            tree.trunk, tree.first = tree.draft[: len(columns)], logits[row]
            tree.prompt = tree.prompt[-len(columns) :]
        return self

    def join(self, other: "TreeDecoder") -> list[int]:
        """Take over the prompts of a new decoder on the same model. Gives their indices here."""
        trees = {next(self._indices): tree for tree in other._trees.values()}
        self._trees |= trees
        self._alike |= other._alike
        return list(trees)

    def unread(self, prompt_index: int) -> int:
        """How many of a prompt's tokens are still to be read."""
        tree = self._trees[prompt_index]
        return max(0, len(tree.prompt) - len(tree.trunk))

    def read(self, prompt_indices: Sequence[int], limit: int | None = None) -> None:
        """In one pass, read up to `limit` more tokens of each prompt, except those that wait to copy from another."""
        trees = [self._trees[prompt_index] for prompt_index in prompt_indices]
        trees = [tree for tree in trees if tree not in self._alike or self._alike[tree][0] not in trees]
        for tree in trees:
            if not len(tree.trunk):
                self._place(tree)
            source, shared = self._alike.pop(tree, (tree, 0))
            if len(borrowed := source.trunk[:shared]):
                tree.trunk = tree.block.borrow(source.block, borrowed)
        additions = [Addition(tree.block, tree.trunk, tree.prompt[len(tree.trunk) :][:limit]) for tree in trees]
        for tree, (path, logits) in zip(trees, self._reader.read(additions, ends_only=True), strict=True):
            tree.trunk, tree.first = path, logits[0]

    def step(self, seqs: Sequence[TokenSequence]) -> tuple[Sequence[TokenSequence], Tensor]:
        own = defaultdict(list)
        for seq in seqs:
            own[seq.prompt_index].append(seq)
        for prompt_index, tree in self._trees.items():
            (self._tree(prompt_index) if prompt_index in own else tree).follow(own.get(prompt_index, ()))
        if not (ready := self._climb()):
            self._look_ahead()
            ready = self._climb()
        return list(ready), torch.stack(list(ready.values()))

    def force(self, prompt_indices: Sequence[int], continuations: Sequence[Sequence[int]]) -> list[Rows]:
        trees = [self._tree(prompt_index) for prompt_index in prompt_indices]
        additions = [Addition(tree.block, tree.trunk, ids) for tree, ids in zip(trees, continuations, strict=True)]
        forced: list[Rows] = []
        for tree, (path, logits) in zip(trees, self._reader.read(additions), strict=True):
            tree.draft = path
            forced.append([tree.first, *logits])
        return forced

    def last_logits(self, prompt_index: int, continuations: Sequence[Sequence[int]]) -> Tensor:
        tree = self._tree(prompt_index)
        used = tree.block.used
        read = self._reader.read([Addition(tree.block, tree.trunk, ids) for ids in continuations], ends_only=True)
        tree.block.used = used
        return torch.stack([logits[0] for _, logits in read])

    def release(self, prompt_index: int) -> None:
        gone = self._trees.pop(prompt_index)
        self._alike = {tree: alike for tree, alike in self._alike.items() if gone not in (tree, alike[0])}

    @cached_property
    def _reader(self) -> Reader:
        """A decoder that only joins another needs none."""
        return Reader(self._model)

    def _tree(self, prompt_index: int) -> Tree:
        if self.unread(prompt_index):
            self.read([prompt_index])
        return self._trees[prompt_index]

    def _place(self, tree: Tree) -> None:
        """Move a new tree into another's block, if that has room."""
        for block, trees in self._blocks().items():
            size = max(block.used, sum(len(other.prompt) for other in trees))
            if block is not tree.block and size + len(tree.prompt) <= shared_slots(self._device):
                tree.block = block
                return

    def _blocks(self) -> dict[Block, list[Tree]]:
        blocks = defaultdict(list)
        for tree in self._trees.values():
            blocks[tree.block].append(tree)
        return blocks

    def _climb(self) -> dict[TokenSequence, Tensor]:
        return {seq: logits for tree in self._trees.values() for seq, logits in tree.climb().items()}

    def _sweep(self) -> None:
        """Free the slots that nothing holds. Slots may move, so what was read ahead is forgotten."""
        for block, trees in self._blocks().items():
            places = block.sweep([path for tree in trees for path in tree.held()])
            for tree in trees:
                tree.ahead = {}
                if places is not None:
                    tree.move(places)

    def _look_ahead(self) -> None:
        """Read every sequence's unread tokens, and as many guesses at the next ones as the pass has room for."""
        self._sweep()
        self.passes += 1
        going = [(tree, seq) for tree in self._trees.values() for seq in tree.paths]
        distinct = {(tree, int(tree.paths[seq][-1]), *tree.unread(seq)): (tree, seq) for tree, seq in going}.values()
        window = self._model.config.max_position_embeddings
        leads = {
            seq: islice(tree.guesser.ahead(seq.ids), max(0, window - len(tree.trunk) - len(seq.ids)))
            for tree, seq in distinct
        }
        guesses = likeliest(leads, -len(leads) % free_rows(self._device), max(tree.block.used for tree, _ in distinct))
        additions = [Addition(tree.block, tree.paths[seq], tree.unread(seq) + guesses[seq]) for tree, seq in distinct]
        read = self._reader.read(additions)
        for (tree, _), addition, (path, logits) in zip(distinct, additions, read, strict=True):
            slots = path[len(addition.path) - 1 :].tolist()
            for at, token in enumerate(addition.tokens):
                tree.ahead[slots[at], token] = slots[at + 1], logits[at]


def _copy(cache: Any, row: int, columns: Tensor, tree: Tree) -> Path:
    """Give slots to these tokens of another cache."""
    slots = tree.block.claim(len(columns))
    for layer, theirs in enumerate(cache.layers):
        columns = columns.to(theirs.keys.device)
        tree.block.write(layer, torch.stack([theirs.keys[row][:, columns], theirs.values[row][:, columns]]))
    return slots
