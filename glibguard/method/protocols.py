"""What the method asks of the parts that stand above it: a policy, a verifier and a calibration."""

from collections.abc import Mapping, Sequence
from typing import Protocol, Self, runtime_checkable

from glibguard.conversation import Turn
from glibguard.engine.driver import Program
from glibguard.engine.request import Request
from glibguard.engine.sampling import Wave
from glibguard.generation import Generation
from glibguard.method.case import Case, Finding
from glibguard.method.risk import RiskModel
from glibguard.text.statements import Statement
from glibguard.verdict import Action, Calibrated


class Sampler(Protocol):
    """When to draw samples."""

    @property
    def min_samples(self) -> int:
        """Samples to draw even where one pass settles the matter."""

    @property
    def branch(self) -> bool:
        """Whether a fact is sampled from the draft's own prefix, where the back end can do that."""

    def next_wave(self, risk: float, drawn: int, *, has_energies: bool = True, reach: float = ...) -> int:
        """How many more samples a span at this risk needs."""

    def action_at(self, risk: float) -> Action:
        """What to do with a claim at this risk."""


class Policy(Sampler, Protocol):
    """`GhostGuard`, whose docstrings describe these."""

    @property
    def max_samples(self) -> int: ...
    @property
    def abstention_message(self) -> str: ...
    @property
    def check_every_turn(self) -> bool: ...
    @property
    def require_support(self) -> bool: ...
    @property
    def abstain_on_asides(self) -> bool: ...
    @property
    def abstain_above(self) -> float | None: ...
    @property
    def can_withhold(self) -> bool: ...
    @property
    def can_trim(self) -> bool: ...
    @property
    def reads_evidence(self) -> bool: ...
    @property
    def doubtful(self) -> Action: ...
    def weigh(self, case: Case) -> Program[None]: ...
    def likely_wave(self, request: Request, starts_thinking: bool) -> Wave | None: ...


class Triage(Protocol):
    """Tells the turns whose replies are checked from small talk, fiction and code."""

    def needs_check(self, turn: Turn) -> bool:
        """False only when the reply will have nothing to check. A failure raises; it is never False."""


@runtime_checkable
class IntentTriage(Triage, Protocol):
    """A triage that also says how much of a reply to check. With any other, all of a checked reply is."""

    def classify(self, turn: Turn) -> Turn:
        """The turn with its `intent`, and with any text to rewrite or translate among its passages."""

    def is_small_talk(self, sentence: str) -> bool:
        """Whether a sentence of a reply is only a greeting, thanks or the like."""


class Verifies(Protocol):
    """`Verifier`."""

    @property
    def name(self) -> str:
        """What calibrations record."""

    @property
    def ask_generator(self) -> bool:
        """Whether the generator is asked about the claims that the classifier leaves open."""

    def verify(self, request: Request, statements: Sequence[Statement]) -> Sequence[Finding | None]:
        """What the turn's passages say of each statement. `None` leaves one to be judged from memory."""

    def relevance(self, turn: Turn, statements: Sequence[Statement], answer: str) -> tuple[float, float]:
        """Two measures, from 0 to 1, of whether the passages give `answer` as the answer to this question."""


class Fitted(Protocol):
    """`Calibration`."""

    @property
    def model(self) -> RiskModel: ...
    @property
    def questions(self) -> int: ...
    @property
    def labelled(self) -> bool: ...
    def model_for(self, draft: Generation) -> tuple[RiskModel, Calibrated]: ...
    def require_match(self, identity: Mapping[str, str]) -> None: ...
    def require_policy(self, policy: Policy) -> None: ...
    def without_promise(self) -> Self: ...
