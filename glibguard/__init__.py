"""A guardrail for LLM generation that answers, flags or abstains."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from glibguard.backends.local.processor import EnergyLogitsProcessor
    from glibguard.errors import (
        BackendError,
        CalibrationError,
        ContextLengthError,
        GlibGuardError,
        InputError,
        JudgeError,
        RateLimitError,
    )
    from glibguard.guard import GuardedGenerator
    from glibguard.policy import GhostGuard
    from glibguard.risk.calibration import Calibration
    from glibguard.runtime.streaming import TextEvent, VerdictEvent
    from glibguard.turn.trace import Trace
    from glibguard.verdict import Action, Basis, Cause, Claim, Evidence, Span, Verdict
    from glibguard.verifier import Verifier

__all__ = [
    "Action",
    "BackendError",
    "Basis",
    "Calibration",
    "CalibrationError",
    "Cause",
    "Claim",
    "ContextLengthError",
    "EnergyLogitsProcessor",
    "Evidence",
    "GhostGuard",
    "GlibGuardError",
    "GuardedGenerator",
    "InputError",
    "JudgeError",
    "RateLimitError",
    "Span",
    "TextEvent",
    "Trace",
    "Verdict",
    "VerdictEvent",
    "Verifier",
]

# Searched in order and on first use, lightest first: the command line's help loads none, and only the last needs torch.
_MODULES = (
    "errors",
    "verdict",
    "policy",
    "runtime.streaming",
    "risk.calibration",
    "verifier",
    "guard",
    "backends.local.processor",
)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'glibguard' has no attribute {name!r}")
    modules = (import_module(f"glibguard.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
