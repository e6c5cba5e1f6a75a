"""Decoding sequences as the rows of a batch, for any model: sliding windows, hybrids and encoder-decoders too."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor

from glibguard.backends.local.batch import Batch, batch_model
from glibguard.backends.local.energies import StepLogits
from glibguard.backends.local.jobs import Job
from glibguard.backends.local.model_call import input_device
from glibguard.backends.local.sampler import TokenSequence
from glibguard.backends.local.vision import ImageInputs


class RowDecoder:
    """A `Decoder` that gives each sequence a row with a copy of its prompt's cache. New ones wait for the others."""

    def __init__(self, model: Any, prompts: Batch, job_ids: Sequence[int]) -> None:
        """`model` comes from `batch_model`. `prompts` has been prefilled, and has a row for each job."""
        self._model = model
        self._prompts = self._batch = prompts
        self._prompt_rows = {job_id: row for row, job_id in enumerate(job_ids)}
        #: The row of each running sequence in `_batch`.
        self._rows: dict[TokenSequence, int] = {}
        #: How many tokens `_batch` holds after its prompts.
        self._length = 0

    @classmethod
    def prefill(cls, model: Any, jobs: Mapping[int, Job]) -> Self:
        """Prefill these jobs' prompts. An encoder-decoder model encodes them, and prefills its start tokens."""
        model, device, prompts = batch_model(model), input_device(model), [job.prompt for job in jobs.values()]
        if model.config.is_encoder_decoder:
            ids, mask = _pad(prompts, device, "right")
            encoded = model.get_encoder()(input_ids=ids, attention_mask=mask).last_hidden_state
            starts = [job.sample_rules.head[0].tolist() for job in jobs.values()]
            batch = Batch(*_pad(starts, device, "left"), encoded=(encoded, mask))
        else:
            ids, mask = _pad(prompts, device, "left")
            batch = Batch(ids, mask, images=ImageInputs.of_prompts([job.images for job in jobs.values()], ids.shape[1]))
        return cls(model, batch.prefill(model), list(jobs))

    def step(self, seqs: Sequence[TokenSequence]) -> tuple[Sequence[TokenSequence], Tensor]:
        if running := [seq for seq in seqs if seq in self._rows]:
            self._run_next_token(running)
        else:
            running, job_ids = list(seqs), list(dict.fromkeys(seq.job_id for seq in seqs))
            self._batch, self._length = self._prompts.fork([self._prompt_rows[job_id] for job_id in job_ids]), 0
            self._rows = {seq: job_ids.index(seq.job_id) for seq in seqs}
        # A fork starts with tokens of the draft. They are run again, as a recurrent or sliding cache cannot be rewound.
        while not (ready := [seq for seq in running if len(seq.ids) == self._length]):
            self._run_next_token(running)
        return ready, self._batch.logits[[self._rows[seq] for seq in ready], -1]

    def force(self, answers: Mapping[int, Sequence[int]]) -> Iterator[StepLogits]:
        # One at a time, so that only one answer's logits are in memory.
        return (self._prompts.force(self._model, self._prompt_rows[job_id], ids) for job_id, ids in answers.items())

    def _run_next_token(self, seqs: Sequence[TokenSequence]) -> None:
        """Sequences share a row for as long as their tokens are the same."""
        rows: dict[tuple[int, int], int] = {}
        self._rows = {seq: rows.setdefault((self._rows[seq], seq.ids[self._length]), len(rows)) for seq in seqs}
        if (parents := [parent for parent, _ in rows]) != list(range(len(self._batch.ids))):
            self._batch = self._batch.select(parents)
        tokens = torch.tensor([[token] for _, token in rows], device=self._batch.ids.device)
        self._batch = self._batch.extend(self._model, tokens)
        self._length += 1


def _pad(sequences: Sequence[Sequence[int]], device: torch.device, side: str) -> tuple[Tensor, Tensor]:
    rows = [torch.tensor(list(ids), device=device) for ids in sequences]
    padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1, padding_side=side)
    return padded.clamp(min=0), (padded >= 0).long()
