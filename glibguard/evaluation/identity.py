"""Naming what a checker's results depend on, for a report or a log's header."""

from hashlib import sha256

from glibguard.pipeline import Checker

#: Stands for the generator's identity where the verifier runs alone.
NO_GENERATOR = {"model": "none"}


def describe(checker: Checker) -> dict[str, str]:
    """The checker's parts, by name."""
    calibration = "none"
    if (fitted := checker.calibration) is not None:
        digest = sha256(repr(fitted.model).encode()).hexdigest()[:12]
        calibration = f"{fitted.questions} {'labelled' if fitted.labelled else 'unlabelled'} questions, {digest}"
    return {"policy": repr(checker.policy), **checker.identity, "calibration": calibration}
