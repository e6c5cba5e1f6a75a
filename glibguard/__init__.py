"""A guardrail for LLM generation that answers, flags or abstains."""

lazy from glibguard.backends.local.processor import EnergyLogitsProcessor
lazy from glibguard.errors import (
    BackendError,
    CalibrationError,
    ContextLengthError,
    GlibGuardError,
    InputError,
    JudgeError,
    RateLimitError,
)
lazy from glibguard.guard import GuardedGenerator
lazy from glibguard.policy import GhostGuard
lazy from glibguard.risk.calibration import Calibration
lazy from glibguard.runtime.streaming import TextEvent, VerdictEvent
lazy from glibguard.turn.trace import Trace
lazy from glibguard.verdict import Action, Basis, Cause, Claim, Evidence, Span, Verdict
lazy from glibguard.verifier import Verifier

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
