"""GhostGuard: when to draw more samples, and whether to answer, flag or abstain."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar

from glibguard.errors import InputError
from glibguard.risk.posterior import ALPHA_BASE, GATE_TEMPERATURE, S_MAX, log_odds
from glibguard.verdict import GAP, Action

MAX_SAMPLES = 64

#: The first samples of an answer that has energies, and of one that has nothing else to go by.
_FIRST_WAVE, _BLIND_WAVE = 2, 3
#: In log-odds, how far agreeing samples are likely to lower a risk.
_REACH = 1.2
#: Samples are split if the share of them that agrees with the draft is this close to a half.
_SPLIT = 0.2
#: A risk this close to a half is undecided.
_UNDECIDED = 0.1


class _Default(float):
    """A threshold that the user did not set, and which therefore gives way to a stricter one that they did."""


@dataclass(frozen=True, kw_only=True)
class GhostGuard:
    """Thresholds on the risk, from 0 to 1.

    A claim at or below `sample_above` is answered from its energies alone. Above `flag_above` it is served but marked,
    and above `abstain_above` it is withheld. `flag_above=None` gives answer-or-abstain, `abstain_above=None` never
    withholds for risk, and `max_samples=0` is the single-pass mode.
    """

    sample_above: float = _Default(0.25)
    flag_above: float | None = _Default(0.4)
    abstain_above: float | None = 0.6
    max_samples: int = 10
    #: Samples to draw even where the draft's energies settle the matter.
    min_samples: int = 0
    abstention_message: str = "I'm not sure enough to answer that."
    #: Check greetings, poems and the like too.
    check_every_turn: bool = False
    #: Where a turn has context, abstain on a claim that it does not support.
    require_support: bool = False
    #: Withhold the whole reply for one claim that is too risky, which is otherwise trimmed out of it.
    abstain_on_asides: bool = False
    #: Sample a fact from the draft's own prefix. Otherwise the verifier reads whole samples for it.
    branch: bool = True
    #: What stands in the text for each stretch that was trimmed.
    gap_mark: str = GAP

    #: Whether its judge should read whole replies.
    compares_whole_replies: ClassVar[bool] = False
    _HIGHEST: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        ceiling, ceiling_name = self._HIGHEST, ""
        for name in ("abstain_above", "flag_above", "sample_above"):
            value = getattr(self, name)
            if value is None and name != "sample_above":
                continue
            if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= self._HIGHEST:
                raise InputError(f"{name} must be a number from 0 to {self._HIGHEST:g}, not {value!r}.")
            if isinstance(value, _Default):
                object.__setattr__(self, name, value := min(value, _Default(ceiling)))
            if float(value) > ceiling:
                raise InputError(f"{name} ({value}) is above {ceiling_name} ({ceiling}). Lower one or raise the other.")
            ceiling, ceiling_name = float(value), name
        if not self.thresholds:
            raise InputError("With flag_above and abstain_above both None, nothing is guarded. Set at least one.")
        for name, most in (("max_samples", MAX_SAMPLES), ("min_samples", self.max_samples)):
            count = getattr(self, name)
            if isinstance(count, bool) or not isinstance(count, Integral) or not 0 <= int(count) <= most:
                raise InputError(f"{name} must be a whole number from 0 to {most}, not {count!r}.")
        for name in ("abstention_message", "gap_mark"):
            if not isinstance(text := getattr(self, name), str) or not text.strip():
                raise InputError(f"{name} must be a string with text in it.")

    @staticmethod
    def paper(**settings: Any) -> PaperPolicy:
        """GLIB-SE's Algorithm 1 as published. See `PaperPolicy` for its settings."""
        return PaperPolicy(**settings)

    @staticmethod
    def exhaustive(samples: int = 10, **settings: Any) -> GhostGuard:
        """Always draw this many samples: the most accurate mode, and the dearest."""
        return GhostGuard(min_samples=samples, max_samples=samples, **settings)

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The scores at which the action changes, in rising order."""
        return tuple(value for value in (self.flag_above, self.abstain_above) if value is not None)

    def sets(self, threshold: str) -> bool:
        """Whether the threshold of this name is held where it is. A default one gives way to a stricter one."""
        return not isinstance(getattr(self, threshold), _Default)

    def action(self, score: float) -> Action:
        """What to do at this score. A NaN is above every threshold."""
        if self.abstain_above is not None and not score <= self.abstain_above:
            return Action.ABSTAIN
        return Action.FLAG if self.flag_above is not None and not score <= self.flag_above else Action.ANSWER

    def action_at(self, risk: float) -> Action:
        """What to do with a claim at this risk."""
        return self.action(risk)

    @property
    def can_trim(self) -> bool:
        """Whether a reply may be served without its riskiest claims."""
        return self.flag_above is not None and not self.abstain_on_asides

    @property
    def reads_evidence(self) -> bool:
        """Whether claims are verified against a turn's passages."""
        return True

    @property
    def can_withhold(self) -> bool:
        """Whether a reply that makes a claim might be withheld. If not, it can be streamed as it is written."""
        return self.abstain_above is not None or self.require_support or self.abstain_on_asides

    @property
    def doubtful(self) -> Action:
        """The mildest action that this policy has for a draft that cannot be called an answer."""
        return Action.ABSTAIN if self.flag_above is None else Action.FLAG

    @property
    def first_wave(self) -> int:
        """How many samples a draft in doubt gets at first."""
        return self.min_samples or min(self.max_samples, _FIRST_WAVE)

    def first_samples(self, risk: float, *, has_energies: bool = True) -> int:
        """How many samples a span needs at the risk from its one pass: none, unless they could change its action."""
        if not has_energies:
            return self.min_samples or min(self.max_samples, _BLIND_WAVE)
        in_reach = risk > self.sample_above and log_odds(risk) < log_odds(self.thresholds[-1]) + _REACH
        return self.first_wave if in_reach or self.min_samples else 0

    def more_samples(self, drawn: int, agreeing: float, risk: float) -> int:
        """How many to add to `drawn` samples, of which the share `agreeing` gave the draft's answer, leaving `risk`.

        This looks at no threshold, or else a stricter one could buy the samples that get a draft served. A step for
        many rows costs little more than a step for one, so each wave doubles the samples.
        """
        split = abs(agreeing - 0.5) < _SPLIT / drawn * _FIRST_WAVE
        return min(self.max_samples - drawn, drawn) if split and abs(risk - 0.5) < _UNDECIDED else 0

    def promising(self, threshold: float, *, trims: bool) -> GhostGuard:
        """This policy for a promise: it withholds all above `threshold`, and draws only what a run records."""
        sample_above, flag_above = min(self.sample_above, threshold / 2), threshold if trims else None
        return replace(self, sample_above=sample_above, flag_above=flag_above, abstain_above=threshold, branch=False)


@dataclass(frozen=True, kw_only=True)
class PaperPolicy(GhostGuard):
    """Algorithm 1: whole samples, one at a time, clustered by entailment both ways, until the variance is below
    `epsilon`. The thresholds are on H_GLIB in nats, and a verdict's risk is 1 - exp(-H_GLIB).

    At the published `epsilon` it never stops before `max_samples`.
    """

    sample_above: float = 0.0
    flag_above: float | None = None
    abstain_above: float | None = 1.0
    check_every_turn: bool = True
    epsilon: float = 1e-4
    alpha_base: float = ALPHA_BASE
    s_max: float = S_MAX
    temperature: float = GATE_TEMPERATURE
    #: `None` takes it from the calibration.
    tau: float | None = None

    compares_whole_replies: ClassVar[bool] = True
    _HIGHEST: ClassVar[float] = math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_samples < 1:
            raise InputError("The paper's algorithm needs samples. Set max_samples to at least 1.")
        if not (self.alpha_base > 0 and self.temperature > 0 and self.s_max >= 0 and self.epsilon >= 0):
            raise InputError("alpha_base and temperature must be above 0, and s_max and epsilon at least 0.")

    def action_at(self, risk: float) -> Action:
        return self.action(math.inf if risk >= 1 else -math.log1p(-risk))

    @property
    def can_trim(self) -> bool:
        return False

    @property
    def reads_evidence(self) -> bool:
        return self.require_support

    def promising(self, threshold: float, *, trims: bool) -> GhostGuard:
        raise InputError(
            "max_error sets a threshold on the risk, which GhostGuard.paper() does not use. Use GhostGuard()."
        )
