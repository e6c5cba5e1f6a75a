"""Decoding each request's draft and samples as a tree of tokens, for models with plain full attention.

Every token has one slot in its request's KV cache, and a mask lets it see just its own ancestors. So sequences share
one copy of the prompt, and those that begin alike share that computation. The logits are those of separate runs.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from glibguard.backends.local.batch import Batch
from glibguard.backends.local.energies import StepLogits
from glibguard.backends.local.model_call import input_device, learns_prompt, longrope_limit
from glibguard.backends.local.model_runner import Extension, ModelRunner
from glibguard.backends.local.prompt_lookup import choose_candidates
from glibguard.backends.local.sampler import TokenSequence
from glibguard.backends.local.tree import Tree
from glibguard.models.onednn import ROW_BLOCK

#: Families that take positions from `position_ids` alone and let us choose their attention. The tests run each one.
TREE_FAMILIES = ("gemma", "gpt2", "granite", "llama", "mistral", "olmo2", "qwen2", "qwen3", "smollm3")
#: Other devices take transformers' own attention and cache, until `make test-gpu` shows that a tree is faster there.
TREE_DEVICES = ("cpu",)
_STOCK_CODE = ("torch.", "transformers.", "kernels.", "peft.", "glibguard.")
# Sharing a prefix among prompts takes one more pass, which costs about as much as prefilling this many tokens.
_MIN_SHARED_TOKENS = 64


def suits_tree(model: Any) -> bool:
    """Whether this model can be decoded as a tree."""
    config = model.config
    kinds = getattr(config, "layer_types", None)
    full = set(kinds) == {"full_attention"} if kinds else getattr(config, "sliding_window", None) is None
    plain = config.model_type in TREE_FAMILIES and full and config._attn_implementation in ("sdpa", "eager")
    on_device = input_device(model).type in TREE_DEVICES
    return plain and on_device and not (learns_prompt(model) or longrope_limit(model) or _is_patched(model))


def _is_patched(model: Any) -> bool:
    """Whether any of its modules runs code from elsewhere, as after Liger or Unsloth. Offloading is no patch."""
    return any(
        ("forward" in vars(module) and not hasattr(module, "_hf_hook"))
        or not getattr(type(module).forward, "__globals__", {}).get("__name__", "").startswith(_STOCK_CODE)
        for module in model.modules()
    )


def can_adopt(model: Any, cache: Any) -> bool:
    """Whether `TreeDecoder.adopt` can use this cache."""
    return {type(layer) for layer in getattr(cache, "layers", ())} == {DynamicLayer} and suits_tree(model)


class TreeDecoder:
    """A `Decoder` whose passes serve many trees. Prompts may join and leave it at any time."""

    def __init__(self, model: Any, prompts: Mapping[int, Sequence[int]]) -> None:
        """`prompts` are by job id. Each has to be given to `prefill` before it is decoded."""
        self._model = model
        self._trees = {job_id: Tree(prompt) for job_id, prompt in prompts.items()}
        #: A pass for up to this many tokens costs little more than a pass for two.
        self.free_rows = ROW_BLOCK if input_device(model).type == "cpu" else 64
        #: How many passes `step` has made.
        self.passes = 0
        first, *others = self._trees.values()
        shared = {tree: _common_length(first.prompt, tree.prompt[:-1]) for tree in others}
        if sum(shared.values()) >= _MIN_SHARED_TOKENS:
            for tree, length in shared.items():
                tree.shared_prefix = first, length

    @classmethod
    def adopt(cls, model: Any, prompts: Batch, draft_lengths: Mapping[int, int]) -> Self:
        """Take some rows' prompts and drafts from the cache of a `generate` call. A job's id is its row there."""
        self = cls(model, {row: prompts.ids[row].tolist() for row in draft_lengths})
        for row, tree in self._trees.items():
            unpadded = prompts.mask[row].nonzero()[:, 0]
            # A draft's last token is not in the cache.
            drafted = torch.arange(max(0, draft_lengths[row] - 1), device=unpadded.device)
            columns = torch.cat([unpadded, prompts.mask.shape[1] + drafted])
            tree.draft = tree.cache.allocate(len(columns))
            for index, layer in enumerate(prompts.cache.layers):
                tree.cache.write(index, torch.stack([layer.keys[row][:, columns], layer.values[row][:, columns]]))
            tree.trunk, tree.logits = tree.draft[: len(unpadded)], prompts.logits[row, -1]
            tree.prompt, tree.shared_prefix = tree.prompt[-len(unpadded) :], None
        return self

    def join(self, other: TreeDecoder) -> None:
        """Take over the prompts of a new decoder on the same model."""
        self._trees |= other._trees

    def left_to_prefill(self, job_id: int) -> int:
        """How many of a prompt's tokens are not in its cache yet."""
        tree = self._trees[job_id]
        return max(0, len(tree.prompt) - len(tree.trunk))

    def prefill(self, job_ids: Sequence[int], limit: int | None = None) -> None:
        """One pass over up to `limit` more tokens of each prompt. One that can copy from another of them waits."""
        trees = [self._trees[job_id] for job_id in job_ids]
        trees = [tree for tree in trees if not tree.shared_prefix or tree.shared_prefix[0] not in trees]
        for tree in trees:
            (source, length), tree.shared_prefix = tree.shared_prefix or (tree, 0), None
            if len(prefix := source.trunk[:length]):
                tree.trunk = tree.cache.copy_from(source.cache, prefix)
        extensions = [Extension(tree.cache, tree.trunk, tree.prompt[len(tree.trunk) :][:limit]) for tree in trees]
        for tree, (path, logits) in zip(trees, self._runner.run(extensions, last_only=True), strict=True):
            tree.trunk, tree.logits = path, logits[0]

    def step(self, seqs: Sequence[TokenSequence]) -> tuple[Sequence[TokenSequence], Tensor]:
        by_job = defaultdict(list)
        for seq in seqs:
            by_job[seq.job_id].append(seq)
        for job_id, tree in self._trees.items():
            tree.track(by_job[job_id])
        if not (ready := self._advance()):
            self._run_pass()
            ready = self._advance()
        return list(ready), torch.stack(list(ready.values()))

    def force(self, answers: Mapping[int, Sequence[int]]) -> list[StepLogits]:
        trees = [self._trees[job_id] for job_id in answers]
        extensions = [Extension(tree.cache, tree.trunk, ids) for tree, ids in zip(trees, answers.values(), strict=True)]
        forced: list[StepLogits] = []
        for tree, (path, logits) in zip(trees, self._runner.run(extensions), strict=True):
            tree.draft = path
            forced.append([tree.logits, *logits])
        return forced

    def release(self, job_id: int) -> None:
        """Free a finished job's cache."""
        del self._trees[job_id]

    @cached_property
    def _runner(self) -> ModelRunner:
        """Built on first use, since a decoder that joins another needs none."""
        return ModelRunner(self._model)

    def _advance(self) -> dict[TokenSequence, Tensor]:
        return {seq: logits for tree in self._trees.values() for seq, logits in tree.advance().items()}

    def _run_pass(self) -> None:
        """Compute every sequence's uncached tokens, and fill the pass's free rows with prompt-lookup candidates."""
        for tree in self._trees.values():
            tree.compact()
        self.passes += 1
        running = [(tree, seq) for tree in self._trees.values() for seq in tree.paths]
        distinct = {
            (tree, int(tree.paths[seq][-1]), *tree.uncached(seq)): (tree, seq) for tree, seq in running
        }.values()
        window = self._model.config.max_position_embeddings
        proposed = {
            seq: islice(tree.lookup.propose(seq.ids), max(0, window - len(tree.trunk) - len(seq.ids)))
            for tree, seq in distinct
        }
        cache_size = max(tree.cache.used for tree, _ in distinct)
        chosen = choose_candidates(proposed, -len(proposed) % self.free_rows, cache_size)
        extensions = [
            Extension(tree.cache, tree.paths[seq], tree.uncached(seq) + chosen[seq]) for tree, seq in distinct
        ]
        for (tree, _), extension, (path, logits) in zip(
            distinct, extensions, self._runner.run(extensions), strict=True
        ):
            slots = path[len(extension.path) - 1 :].tolist()
            for at, token in enumerate(extension.tokens):
                tree.computed[slots[at], token] = slots[at + 1], logits[at]


def _common_length(one: Sequence[int], other: Sequence[int]) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
