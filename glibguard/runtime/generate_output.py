"""Keeping a withheld draft out of everything that `generate` hands back or streams."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from glibguard.backends.local.detokenizer import Detokenizer
from glibguard.backends.local.energy_log import EnergyLog
from glibguard.backends.local.generation_rules import eos_ids
from glibguard.backends.local.tokens import Codec
from glibguard.runtime.streaming import may_flow
from glibguard.verdict import Action, Verdict


def withhold(output: Any, verdicts: Sequence[Verdict], log: EnergyLog, codec: Codec) -> Any:
    """`output` with each abstained row replaced by its message, and with `verdicts` if it is not a bare tensor."""
    withheld = [row for row, verdict in enumerate(verdicts) if verdict.action is Action.ABSTAIN]
    if withheld:
        sequences = served_tokens(getattr(output, "sequences", output), verdicts, log, codec)
        if isinstance(output, Tensor):
            return sequences
        # Caches, hidden states and the scores of rival beams cannot be cleaned row by row, so they are left out.
        kept = {name: value for name, value in output.items() if name.startswith("encoder_")}
        if output.get("sequences_scores") is not None:
            kept["sequences_scores"] = output.sequences_scores.clone()
            kept["sequences_scores"][withheld] = 0
        for name in ("scores", "logits") if log.config.num_beams == 1 else ():
            if output.get(name) is not None:
                kept[name] = _steps(output[name], sequences[:, log.width :], withheld)
        output = type(output)(sequences=sequences, **kept)
    if not isinstance(output, Tensor):
        output.verdicts = list(verdicts)
    return output


def served_tokens(original: Tensor, verdicts: Sequence[Verdict], log: EnergyLog, codec: Codec) -> Tensor:
    """The prompts that `original` starts with, each followed by its draft or its abstention message."""
    eos = eos_ids(log.config)
    end = [codec.tokenizer.eos_token_id] if codec.tokenizer.eos_token_id in eos else sorted(eos)[:1]
    pad = log.config.pad_token_id
    if pad is None:
        pad = end[0] if end else codec.tokenizer.eos_token_id or 0
    rows = [
        codec.encode(verdict.text) + end if verdict.action is Action.ABSTAIN else list(verdict.trace.token_ids or ())
        for verdict in verdicts
    ]
    length = max(map(len, rows))
    return torch.cat(
        [original[:, : log.width], original.new_tensor([r + [pad] * (length - len(r)) for r in rows])], dim=1
    )


def _steps(steps: Sequence[Tensor], tokens: Tensor, withheld: Sequence[int]) -> tuple[Tensor, ...]:
    """Scores for each returned token. Those that the model did not choose get all the probability."""
    result = []
    for i in range(tokens.shape[1]):
        step = torch.full_like(steps[0], -torch.inf).scatter_(
            1, tokens[:, i : i + 1].clamp(0, steps[0].shape[1] - 1), 0
        )
        if i < len(steps):
            served = [row for row in range(len(tokens)) if row not in withheld]
            step[served] = steps[i][served]
        result.append(step)
    return tuple(result)


class HeldStreamer:
    """Stands in for a user's streamer. It passes the prompt on, and tokens only where they cannot be withheld.

    `starts_thinking` is `None` for a turn whose tokens must wait for the verdict.
    """

    def __init__(self, streamer: Any, codec: Codec, starts_thinking: bool | None) -> None:
        self._streamer, self._written, self._starts_thinking = streamer, Detokenizer(codec), starts_thinking
        self._tokens: list[int] | None = None
        self._sent = 0

    def put(self, value: Tensor) -> None:
        """Take the prompt, and then new tokens."""
        if self._tokens is None:
            self._tokens = []
            if len(value) > 1:
                self._starts_thinking = None
            self._streamer.put(value)
        elif self._starts_thinking is not None:
            self._tokens += value.flatten().tolist()
            for token in value.flatten().tolist():
                self._written.push(token)
            if self._sent or may_flow(self._written.text, starts_thinking=self._starts_thinking):
                self.finish(torch.tensor([self._tokens]))

    def end(self) -> None:
        """The model has finished, but the guard has not."""

    def finish(self, generated: Tensor) -> None:
        """Send those of these tokens [rows, length] that have not been sent."""
        for column in generated[:, self._sent :].cpu().T:
            self._streamer.put(column)
        self._sent = generated.shape[1]
