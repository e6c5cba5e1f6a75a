"""A risk model fitted to one model, and the file that stores it."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np

from glibguard.atomic import write_atomically
from glibguard.errors import CalibrationError, InputError
from glibguard.method.risk import BIASES, SCALED, RiskModel, Weights
from glibguard.policy import GhostGuard

FORMAT = "glibguard-calibration"
VERSION = 2
DEPENDS_ON = ("model", "adapter", "quantisation", "template", "signals", "judge", "locator", "scoring")

_MAX_BYTES = 1_000_000


def fit_tau(energies: Sequence[float]) -> float:
    """Eq. 7: where the two components of a Gaussian mixture are equally likely, or the median if there is one mode."""
    from sklearn.mixture import GaussianMixture

    values = np.asarray(energies, dtype=np.float64)[:, None]
    median = float(np.median(values))
    if len(np.unique(values)) < 2:
        return median
    # The floor on the variance stops a component from collapsing onto one stray value.
    floor = max(1e-12, 0.01 * float(values.var()))
    one, two = (GaussianMixture(k, reg_covar=floor, n_init=3, random_state=0).fit(values) for k in (1, 2))
    if two.bic(values) >= one.bic(values) or two.weights_.min() < 0.1:
        return median
    between = np.linspace(two.means_.min(), two.means_.max(), 1001)[:, None]
    gap = np.abs(two.predict_proba(between)[:, 0] - 0.5)
    crossing = between[gap <= gap.min() + 1e-9]
    return float(crossing.mean()) if gap.min() < 0.1 else median


@dataclass(frozen=True)
class Promise:
    """Under `policy`, on questions like those tested, at most `max_error` of served answers are wrong."""

    max_error: float
    confidence: float
    policy: GhostGuard
    #: Of the `tested` questions, how many were `served` and how many of those were `wrong`.
    tested: int
    served: int
    wrong: int


@dataclass(frozen=True)
class Calibration:
    """What `GuardedGenerator.calibrate` fitted. It holds numbers and names, and no question or answer."""

    model: RiskModel
    #: A value for each of `DEPENDS_ON`.
    identity: Mapping[str, str]
    questions: int
    labelled: bool = False
    promise: Promise | None = None
    #: Rows that could not be used.
    skipped: int = 0

    @property
    def tau(self) -> float:
        """The energy threshold of Eq. 6."""
        return self.model.tau

    def require_match(self, identity: Mapping[str, str]) -> None:
        """Refuse a guard that differs from the one that was calibrated."""
        if differing := [name for name in DEPENDS_ON if self.identity[name] != identity[name]]:
            details = "; ".join(f"{name} was {self.identity[name]!r} and is {identity[name]!r}" for name in differing)
            raise CalibrationError(
                f"The calibration does not suit this guard: {details}. "
                "Calibrate again, or pass allow_mismatch=True (--allow-mismatch) to use it anyway."
            )

    def require_policy(self, policy: GhostGuard) -> None:
        """Refuse a policy that would void the promise. The abstention message is free to change."""
        if (
            self.promise
            and replace(policy, abstention_message=self.promise.policy.abstention_message) != self.promise.policy
        ):
            raise CalibrationError(
                f"This calibration's promise of at most {self.promise.max_error:.0%} errors holds only for its own "
                "policy. Leave the policy out, or give up the promise with calibration.without_promise()."
            )

    def without_promise(self) -> Self:
        """The same risk model, for use under any policy."""
        return replace(self, promise=None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON. The file is replaced whole or not at all."""
        text = json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)}, indent=2, allow_nan=False)
        try:
            write_atomically(path, [text.encode()])
        except OSError as error:
            raise CalibrationError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote."""
        try:
            with open(path, "rb") as file:
                data = json.loads(file.read(_MAX_BYTES))
            if data["format"] != FORMAT:
                raise KeyError("format")
            if data["version"] == 1:
                # A bias of 0 leaves each risk as it was fitted.
                data["model"]["weights"]["explanation_bias"] = 0.0
            elif data["version"] != VERSION:
                raise CalibrationError(
                    f"{path} has format version {data['version']!r}, and we read 1 to {VERSION}. Upgrade glibguard."
                )
            return cls._parse(data)
        except OSError as error:
            raise CalibrationError(f"Cannot read the calibration {path}: {error.strerror}. Check the path.") from None
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError, InputError) as error:
            detail = f"no valid {error}" if isinstance(error, KeyError) else error
            raise CalibrationError(
                f"{path} is damaged or is not a calibration ({detail}). Make a new one with: glibguard calibrate"
            ) from None

    @classmethod
    def _parse(cls, data: Mapping[str, Any]) -> Self:
        model, promise = data["model"], data["promise"]
        weights = {field.name: _finite(model["weights"][field.name]) for field in fields(Weights)}
        scales = {name: (_finite(centre), _finite(spread)) for name, (centre, spread) in model["scales"].items()}
        if min(list(weights.values())[BIASES:]) < 0 or not all(n in SCALED and s > 0 for n, (_, s) in scales.items()):
            raise ValueError("a weight or a scale is out of range")
        return cls(
            RiskModel(Weights(**weights), _finite(model["tau"]), scales),
            {name: str(data["identity"][name]) for name in DEPENDS_ON},
            int(data["questions"]),
            bool(data["labelled"]),
            None if promise is None else Promise(**{**promise, "policy": GhostGuard(**promise["policy"])}),
            int(data["skipped"]),
        )


def _finite(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(value):
        raise ValueError(f"{value!r} is not a finite number")
    return float(value)
