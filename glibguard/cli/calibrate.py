"""`glibguard calibrate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from glibguard.cli.common import GuardOptions, with_guard_options
from glibguard.cli.evaluate import VerifierOnly
from glibguard.cli.files import Encoding, read_questions, require_writable
from glibguard.cli.talk import Budget, Effort, Seed, ThinkingBudget
from glibguard.errors import InputError
lazy from glibguard.calibration import fitting
lazy from glibguard.cli.display import progress
lazy from glibguard.evaluation.runs import is_run, read_run
lazy from glibguard.guard import GuardedGenerator
lazy from glibguard.runtime.defaults import build_checker
lazy from glibguard.turn.request import Decoding


@with_guard_options
def calibrate(
    options: GuardOptions,
    source: Annotated[str, typer.Argument(help="A file of questions, or a run that `glibguard eval` recorded.")],
    out: Annotated[Path, typer.Option(help="Where to write the calibration.")] = Path("calibration.json"),
    max_error: Annotated[
        float | None, typer.Option(help="Choose a policy with at most this share of errors among served answers.")
    ] = None,
    verifier_only: VerifierOnly = False,
    limit: Annotated[int | None, typer.Option(help="Use only the first rows.", min=1)] = None,
    instruction: Annotated[str, typer.Option(help="Text to put before each question, as your application does.")] = "",
    max_new_tokens: Budget = None,
    reasoning_effort: Effort = None,
    max_reasoning_tokens: ThinkingBudget = None,
    seed: Seed = None,
    encoding: Encoding = None,
) -> None:
    """Fit the risk to a model: its energy scales from about 50 questions, and its weights if they have answers."""
    options.require_one_model("calibrate")
    require_writable([out], [source])
    asked: dict[str, Any] = {"max_new_tokens": max_new_tokens, "seed": seed}
    asked |= {"reasoning_effort": reasoning_effort, "max_reasoning_tokens": max_reasoning_tokens}
    Decoding.from_options(asked)
    if verifier_only:
        # An earlier calibration need not still hold.
        verifier = replace(options, allow_mismatch=True).verifier_alone(instruction=instruction or None, **asked)
        examples = read_questions(source, limit, encoding)
        with progress("Verifying", len(examples)) as advance:
            calibration = verifier.calibrate(examples, max_error=max_error, on_progress=advance)
    elif is_run(source):
        if reasoning_effort is not None or max_reasoning_tokens is not None:
            raise InputError("A run file is used as it was recorded. Give the reasoning options to `glibguard eval`.")
        run = read_run(source, limit)
        # The new policy cannot draw more samples than were recorded.
        checker = build_checker(**_renewing(options, run.samples))
        rows = [record.observation(run.settings) for record in run.records]
        calibration = fitting.calibrate(checker, {**run.identity, **checker.identity}, rows, max_error=max_error)
    else:
        examples = read_questions(source, limit, encoding)
        settings = _renewing(options)
        guard = GuardedGenerator(options.backend(), **settings)
        with progress("Generating", len(examples)) as advance:
            calibration = guard.calibrate(
                examples, max_error=max_error, on_progress=advance, instruction=instruction, **asked
            )
    calibration.save(out)

    kind = "with" if calibration.labelled else "without"
    print(f"Calibrated on {calibration.questions} questions, {kind} labels; {calibration.skipped} rows failed.")
    if promise := calibration.promise:
        print(
            f"{'Trimming claims' if promise.policy.can_trim else 'Abstaining'} above a risk of "
            f"{promise.policy.abstain_above} keeps errors among served answers to "
            f"{promise.max_error:.1%} with {promise.confidence:.0%} confidence. Of {promise.tested} held-out questions "
            f"it served {promise.served}, and {promise.wrong} of those were wrong."
        )
    print(f"Wrote {out}. Use it with {'--verifier-only ' * verifier_only}--calibration.")


def _renewing(options: GuardOptions, recorded: int | None = None) -> dict[str, Any]:
    """The guard's settings. An earlier calibration lends its policy and nothing else, so it need not still hold."""
    settings = options.settings()
    if settings.pop("calibration"):
        settings["verifier"] = replace(options, calibration=None).settings()["verifier"]
    if recorded is not None and options.max_samples is None:
        policy = settings["policy"]
        fewer = {name: min(getattr(policy, name), recorded) for name in ("min_samples", "max_samples")}
        settings["policy"] = replace(policy, **fewer)
    return settings
