"""`glibguard eval` and `glibguard check`."""

import json
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from glibguard.cli.common import GuardOptions, with_guard_options
from glibguard.cli.files import ContextTokens, Encoding, read_documents, read_questions, require_writable
from glibguard.errors import BackendError, InputError
from glibguard.storage.atomic import write_atomically
lazy from glibguard.cli.display import printable, progress
lazy from glibguard.evaluation import page, replay, runs, tables
lazy from glibguard.evaluation.files import read_examples
lazy from glibguard.evaluation.grounding import grounded
lazy from glibguard.evaluation.logs import check_log
lazy from glibguard.evaluation.recording import RecordingSettings
lazy from glibguard.grading.examples import Example
lazy from glibguard.judges import DEFAULT_NLI, NLIJudge
lazy from glibguard.locators import LLMLocator
lazy from glibguard.runtime.defaults import build_checker
lazy from glibguard.storage.turn_log import is_turn_log

_UNLESS = ", except for a logged answer with a context."
VerifierOnly = Annotated[
    bool, typer.Option("--verifier-only", help="Judge logged answers by their context alone, and load no generator.")
]


def _recording(text: str, **limits: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Recording", **limits)


@with_guard_options
def evaluate(
    options: GuardOptions,
    sources: Annotated[list[str], typer.Argument(help="Question files, data set names or run files.")],
    json_path: Annotated[Path | None, typer.Option("--json", help="Write every result to this file.")] = None,
    html: Annotated[Path | None, typer.Option(help="Write the report, with plots, to this file.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Use only the first rows of each source.")] = None,
    verifier_only: VerifierOnly = False,
    kle: Annotated[bool, typer.Option("--kle", help="Add KLE, which puts every pair of samples to NLI.")] = False,
    baseline_nli: Annotated[str | None, typer.Option(help="The baselines' MNLI checkpoint. Default: --nli.")] = None,
    llm_locator: Annotated[str | None, typer.Option(help="Also score with this model as the locator.")] = None,
    encoding: Encoding = None,
    documents: Annotated[list[Path] | None, _recording("Files or folders, for questions with no context.")] = None,
    context_tokens: ContextTokens = None,
    run: Annotated[Path | None, _recording("The run file. Default: NAME.run.jsonl in this folder.")] = None,
    samples: Annotated[int | None, _recording(f"Samples for each question. Default: 10{_UNLESS}", min=0)] = None,
    max_new_tokens: Annotated[int | None, _recording("The longest draft or sample. Default: 48.", min=1)] = None,
    instruction: Annotated[str | None, _recording("Put before each question. Default: asks for one sentence.")] = None,
    seed: Annotated[int | None, _recording("Seeds the samples. Default: 0.")] = None,
    reasoning_effort: Annotated[str | None, _recording("How hard a reasoning model thinks, such as none.")] = None,
    max_reasoning_tokens: Annotated[int | None, _recording("The most tokens of it. Default: 1024.", min=0)] = None,
    p_true: Annotated[
        bool | None, _recording(f"Ask the model about its draft, for P(True). Default: on{_UNLESS}")
    ] = None,
) -> None:
    """Measure the guard against semantic entropy and other baselines, on labelled questions."""
    options.require_one_model("eval")
    given = {"samples": samples, "max_new_tokens": max_new_tokens, "instruction": instruction, "seed": seed}
    given |= {"p_true": p_true, "reasoning_effort": reasoning_effort, "max_reasoning_tokens": max_reasoning_tokens}
    chosen: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    to_read = [source for source in sources if verifier_only or not runs.is_run(source)]
    questions = {source: _labelled(source, limit, encoding) for source in to_read}
    paths = {} if verifier_only else {source: run or Path(Path(source).stem + runs.SUFFIX) for source in questions}
    require_writable([json_path, html], sources, runs=paths.values())
    if html:
        page.require_plots()

    if verifier_only:
        unused = {"run": run, "kle": kle or None, "baseline_nli": baseline_nli, "llm_locator": llm_locator}
        verifier = options.verifier_alone(**chosen, **unused, documents=documents)
        measure = partial(replay.evaluate_verifier, verifier=verifier)
        recorded = {source: runs.logged_run(source, examples) for source, examples in questions.items()}
    else:
        if not questions and (chosen or run or options.model or documents):
            raise InputError("A run file is replayed as it was recorded. Leave out --model and the recording options.")
        checker, backend = build_checker(**options.settings()), cache(options.backend)
        recorded = {source: runs.read_run(source, limit) for source in sources if source not in questions}
        if own := read_documents(documents, encoding):
            questions = {name: grounded(rows, own, backend(), context_tokens) for name, rows in questions.items()}
        record = partial(runs.record_run, settings=RecordingSettings(**chosen), checker=checker, limit=limit)
        for source, examples in questions.items():
            typer.echo(printable(f"Recording {source} to {paths[source]}"), err=True)
            with progress("Recording", len(examples)) as advance:
                recorded[source] = record(backend(), examples, paths[source], on_progress=advance)
        measure = partial(
            replay.evaluate,
            checker=checker,
            nli=NLIJudge(baseline_nli or options.nli or DEFAULT_NLI, device=options.device),
            kle=kle,
            other_locator=LLMLocator(llm_locator) if llm_locator else None,
            allow_mismatch=options.allow_mismatch,
        )

    with progress("Scoring", sum(len(recorded[source].records) for source in sources)) as advance:
        report = measure([recorded[source] for source in sources], on_progress=advance)
    try:
        if json_path:
            _write(json_path, json.dumps(report.to_dict(), indent=1, allow_nan=False))
        if html:
            _write(html, page.to_html(report))
    finally:
        # A closed pipe must not cost the files, nor a full disk the tables.
        for section in tables.sections(report):
            typer.echo(printable(str(section)))
        typer.echo(f"Scoring took {report.replay_seconds:.1f} s. --html adds plots, and --json each question's scores.")
    if outages := [one.error for source in questions for one in recorded[source].records if one.outage]:
        raise _unfinished(len(outages), f"The report leaves them out. The first: {outages[0]}")


@with_guard_options
def check(
    options: GuardOptions,
    file: Annotated[Path, typer.Argument(help="Rows with a question, an answer and perhaps a context.")],
    out: Annotated[Path, typer.Option(help="The JSON Lines file of verdicts. If it is unfinished, it is continued.")],
    verifier_only: VerifierOnly = False,
    reveal: Annotated[bool, typer.Option("--reveal", help="Write withheld claims and answers too.")] = False,
    encoding: Encoding = None,
) -> None:
    """Give a verdict on each answer in a log. No labels are needed."""
    options.require_one_model("check")
    examples = read_examples(file, encoding=encoding)
    # Reading a row first refuses an unreadable file before the model loads.
    first = next(examples)
    require_writable([out], [str(file)])
    guard = options.verifier_alone() if verifier_only else options.build()
    with progress("Checking", None) as advance:
        totals = check_log(guard, chain([first], examples), out, reveal=reveal, on_progress=advance)
    outcomes = ", ".join(f"{outcome} {count:,}" for outcome, count in sorted(totals.outcomes.items()))
    typer.echo(f"{totals.rows:,} rows in {out}: {outcomes}.")
    typer.echo(
        f"{totals.resumed:,} were done before. {totals.rows - totals.resumed:,} took {totals.seconds:.1f} s, "
        f"which is {totals.rows_per_hour:,.0f} rows an hour."
    )
    if totals.mixed:
        typer.echo(f"{out} was begun by a version that scored differently. For one scale of risk, write to a new path.")
    if totals.outages:
        raise _unfinished(totals.outages, f"Each row's `error` in {out} says why.")
    if totals.outcomes.get("error") == totals.rows:
        raise InputError(f"No row could be checked. Each row's `error` in {out} says why.")


def _unfinished(rows: int, cause: str) -> BackendError:
    return BackendError(f"A model failed on {rows:,} of the rows. {cause} Give the same command to try them again.")


def _labelled(source: str, limit: int | None, encoding: str | None) -> list[Example]:
    examples, is_log = read_questions(source, limit, encoding), is_turn_log(Path(source))
    if any(example.labelled for example in examples):
        # Most of a server's turns have no label, and that is no failure.
        return [example for example in examples if example.labelled or example.problem or not is_log]
    if is_log:
        raise InputError(f"{source} has no rating of a reply that was served whole. Try again once it has some.")
    problem = next((f" {example.problem}" for example in examples if example.problem), "")
    raise InputError(f"{source} has no labels. Give gold `answers`, or a logged `answer` marked `correct`.{problem}")


def _write(path: Path, text: str) -> None:
    try:
        write_atomically(path, [text.encode(errors="replace")])
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
