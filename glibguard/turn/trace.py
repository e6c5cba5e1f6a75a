"""Per-token energies, and pooling them over a span."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from glibguard.errors import InputError

Column = NDArray[np.float64]

COLUMNS = ("logit", "logprob", "entropy", "spilled", "marginal")
POOLINGS: Mapping[str, Callable[[Column], Any]] = {
    "min": np.min,
    "max": np.max,
    "mean": np.mean,
    "sum": np.sum,
    "last": lambda values: values[-1],
}


@dataclass(frozen=True, eq=False)
class Trace:
    """One entry per generated token, in nats. A column that the back end lacks is `None`.

    With raw logits z_i at the step that chose x_i: `logit` is z_i[x_i], `marginal` is -logsumexp(z_i) and `spilled` is
    logsumexp(z_{i+1}) - z_i[x_i]. Higher energy is riskier. The last `spilled` is NaN when no step followed that token,
    as after an end-of-sequence token.

    `tokens` holds the text that each token added, so that they join to the draft. A token that ends inside a character
    adds "", and the token that completes the character adds all of it.
    """

    token_ids: tuple[int, ...] | None = None
    logit: Column | None = None
    logprob: Column | None = None
    entropy: Column | None = None
    spilled: Column | None = None
    marginal: Column | None = None
    tokens: tuple[str, ...] = ()

    @classmethod
    def from_logits(
        cls,
        token_ids: Sequence[int],
        logit: ArrayLike,
        lse: ArrayLike,
        entropy: ArrayLike | None = None,
        tokens: Sequence[str] = (),
    ) -> Self:
        """Build from each step's chosen logit and log-sum-exp. `lse` has one more entry if a next step was seen."""
        n = len(token_ids)
        chosen = np.asarray(logit, dtype=np.float64)[:n]
        totals = np.append(np.asarray(lse, dtype=np.float64), np.nan)
        return cls(
            token_ids=tuple(token_ids),
            logit=chosen,
            logprob=chosen - totals[:n],
            entropy=None if entropy is None else np.asarray(entropy, dtype=np.float64)[:n],
            spilled=totals[1 : n + 1] - chosen,
            marginal=-totals[:n],
            tokens=tuple(tokens),
        )

    def __len__(self) -> int:
        return len(self.tokens if self.token_ids is None else self.token_ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Trace) and self.to_dict() == other.to_dict()

    @property
    def signals(self) -> tuple[str, ...]:
        """The columns that this trace has."""
        return tuple(name for name in COLUMNS if getattr(self, name) is not None)

    @property
    def complete(self) -> bool:
        """Whether every token has its spilled energy, the last one included."""
        return self.spilled is not None and not np.isnan(self.spilled).any()

    @property
    def scaled_spilled(self) -> Column | None:
        """|marginal| * spilled."""
        return None if self.spilled is None or self.marginal is None else np.abs(self.marginal) * self.spilled

    @property
    def energy(self) -> float | None:
        """GLIB-SE's sequence energy (Eq. 5): the mean of -logprob."""
        return None if self.logprob is None or not len(self.logprob) else float(-self.logprob.mean())

    def pool(self, column: str, how: str = "mean", tokens: slice = slice(None)) -> float:
        """Reduce a column over `tokens` by min, max, mean, sum or last."""
        if how not in POOLINGS:
            raise InputError(f"Unknown pooling {how!r}. Use one of: {', '.join(POOLINGS)}.")
        values = getattr(self, column) if column in (*COLUMNS, "scaled_spilled") else None
        if values is None:
            raise InputError(f"This trace has no column {column!r}. It has: {', '.join(self.signals) or 'none'}.")
        values = values[tokens]
        if not len(values):
            raise InputError("There are no tokens to pool. Pass a slice that covers at least one.")
        if np.isnan(values[-1]):
            raise InputError(
                "No step followed the last token, so its spilled energy is unknown. "
                "Leave it out with tokens=slice(-1), or record with EnergyLogitsProcessor(model)."
            )
        return float(POOLINGS[how](values))

    def head(self, count: int) -> Self:
        """The first `count` tokens."""
        parts = {name: getattr(self, name) for name in ("token_ids", "tokens", *COLUMNS)}
        return type(self)(**{name: part[:count] for name, part in parts.items() if part is not None})

    @cached_property
    def _ends(self) -> NDArray[np.int64]:
        return np.cumsum([len(token) for token in self.tokens], dtype=np.int64)

    def covering(self, start: int, end: int) -> slice:
        """The generated tokens that wrote any part of characters `start` to `end`."""
        first = int(np.searchsorted(self._ends, start, side="right"))
        last = min(int(np.searchsorted(self._ends, end, side="left")), len(self.tokens) - 1)
        while 0 < first <= last and not self.tokens[first - 1]:
            first -= 1
        return slice(first, last + 1)

    def to_dict(self) -> dict[str, Any]:
        """Strict JSON: a missing column or value is null."""
        data: dict[str, Any] = {
            "token_ids": None if self.token_ids is None else list(self.token_ids),
            "tokens": list(self.tokens),
        }
        for name in COLUMNS:
            values = getattr(self, name)
            data[name] = None if values is None else np.where(np.isfinite(values), values, np.array(None)).tolist()
        return data

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        columns = {name: None if data[name] is None else np.array(data[name], dtype=np.float64) for name in COLUMNS}
        ids = data["token_ids"]
        return cls(token_ids=None if ids is None else tuple(ids), tokens=tuple(data["tokens"]), **columns)
