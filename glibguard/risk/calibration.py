"""A risk model fitted to one model, and the file that stores it."""

import json
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
lazy from sklearn.mixture import GaussianMixture

from glibguard.errors import CalibrationError, InputError
from glibguard.policy import GhostGuard
from glibguard.risk.model import SCALED, WEIGHTS, RiskModel, is_bias
from glibguard.storage.atomic import write_atomically
from glibguard.turn.generation import Generation
from glibguard.verdict import Calibrated

FORMAT = "glibguard-calibration"
VERSION = 3
DEPENDS_ON = ("model", "adapter", "quantisation", "template", "signals", "judge", "locator")
#: What a promise depends on besides. Files before version 3 record only the last.
PROMISE_DEPENDS_ON = ("triage", "verifier", "scoring")
#: The identity of a verifier that runs alone, before that of its own parts.
NO_MODEL = dict.fromkeys(DEPENDS_ON, "none")

_MAX_BYTES = 1_000_000


def fit_tau(energies: Sequence[float]) -> float:
    """Eq. 7: where the two components of a Gaussian mixture are equally likely, or the median if there is one mode."""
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
    #: A value for each of `DEPENDS_ON` and `PROMISE_DEPENDS_ON`.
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

    def for_use(self, identity: Mapping[str, str] | None, allow_mismatch: bool) -> Self:
        """This calibration, if it suits `identity`. With `allow_mismatch`, one that does not only loses its promise."""
        usable = self
        try:
            if identity is not None:
                self.require_match(identity)
        except CalibrationError:
            if not allow_mismatch:
                raise
            usable = self.without_promise()
        if self.labelled and (gone := sorted(self.model.weights.keys() - WEIGHTS.keys())):
            warnings.warn(
                f"This calibration has weights for signals that are gone: {', '.join(gone)}. Its other weights are "
                "used, and new signals have their defaults. Refit it from its recorded run or its labelled questions: "
                "glibguard calibrate NAME.run.jsonl",
                stacklevel=2,
            )
        return usable

    def require_match(self, identity: Mapping[str, str]) -> None:
        """Refuse a guard that differs from the one that was calibrated."""
        if self.promise and self.identity["scoring"] != identity["scoring"]:
            raise CalibrationError(
                "This calibration's promise was tested on an earlier way of scoring, and no longer holds. Renew it "
                f"from its recorded run: glibguard calibrate NAME.run.jsonl --max-error {self.promise.max_error:g}. "
                "To keep its weights and drop the promise, pass allow_mismatch=True (--allow-mismatch)."
            )
        names = (*DEPENDS_ON, *(PROMISE_DEPENDS_ON if self.promise else ()))
        # With no generator, all that was fitted is the verifier's.
        names += ("verifier",) * (identity["model"] == NO_MODEL["model"] and not self.promise)
        # Older files name no revision, and nor does a model that its user loaded.
        names += tuple(name for name in ("revision", "image_options") if name in self.identity and name in identity)
        if differing := [name for name in names if self.identity.get(name) != identity[name]]:
            details = "; ".join(
                f"{name} was {self.identity.get(name)!r} and is {identity[name]!r}" for name in differing
            )
            raise CalibrationError(
                f"The calibration does not suit this guard: {details}. "
                "Calibrate again, or pass allow_mismatch=True (--allow-mismatch) to use it anyway."
            )

    def model_for(self, draft: Generation) -> tuple[RiskModel, Calibrated]:
        """The risk model for a draft, which is the default one if the draft lacks what this was fitted on."""
        if draft.trace.logprob is None and "logprob" in self.identity["signals"] and draft.text.strip():
            if self.promise:
                raise CalibrationError(
                    "The calibration's promise rests on log-probabilities, and the back end gave none for this text. "
                    "Use a guard without that calibration for it."
                )
            return RiskModel(), Calibrated.NONE
        return self.model, Calibrated.LABELLED if self.labelled else Calibrated.UNLABELLED

    def require_policy(self, policy: GhostGuard) -> None:
        """Refuse a policy that would void the promise. Its wording is free to change."""
        wording: dict[str, Any] = {"abstention_message": policy.abstention_message, "gap_mark": policy.gap_mark}
        if self.promise and replace(self.promise.policy, **wording) != policy:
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
            if data["version"] not in range(1, VERSION + 1):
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
        weights = {name: _finite(value) for name, value in model["weights"].items()}
        scales = {name: (_finite(centre), _finite(spread)) for name, (centre, spread) in model["scales"].items()}
        negative = any(value < 0 and not is_bias(name) for name, value in weights.items())
        if negative or not all(n in SCALED and s > 0 for n, (_, s) in scales.items()):
            raise ValueError("a weight or a scale is out of range")
        return cls(
            RiskModel(weights, _finite(model["tau"]), scales),
            {name: str(data["identity"][name]) for name in (*DEPENDS_ON, "scoring", *data["identity"])},
            int(data["questions"]),
            bool(data["labelled"]),
            None if promise is None else Promise(**{**promise, "policy": GhostGuard(**promise["policy"])}),
            int(data["skipped"]),
        )


def _finite(value: Any) -> float:
    if isinstance(value, bool) or not math.isfinite(value):
        raise ValueError(f"{value!r} is not a finite number")
    return float(value)
