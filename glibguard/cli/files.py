"""The input and output files of commands."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from glibguard.errors import InputError
lazy from glibguard.cli.display import printable
lazy from glibguard.documents import Documents
lazy from glibguard.evaluation.files import load_examples, read_examples
lazy from glibguard.evaluation.runs import is_run, read_run
lazy from glibguard.grading.examples import Example
lazy from glibguard.storage.journal import header_of
lazy from glibguard.storage.turn_log import is_turn_log, read_ratings

Encoding = Annotated[str | None, typer.Option(help="The input's encoding, if it is not UTF-8, UTF-16 or cp1252.")]
ContextTokens = Annotated[
    int | None, typer.Option(help="The most tokens of documents for a question. Default: by the model's window.", min=1)
]


def read_questions(source: str, limit: int | None, encoding: str | None) -> list[Example]:
    """The first rows of a question file, a run, a log of turns or a named data set."""
    if is_run(source):
        return [record.example for record in read_run(source, limit).records]
    examples = list(islice(load_examples(source, encoding=encoding), limit))
    if is_turn_log(Path(source)):
        typer.echo(printable(_about_ratings(source, examples)), err=True)
        return examples
    if any(example.labelled for example in examples) or not Path(source).is_file():
        return examples
    golden = list(islice(read_examples(source, encoding=encoding, answer_is_gold=True), limit))
    if any(example.labelled for example in golden):
        note = f"{source} has no `answers` or `correct`, so its `answer` is taken as the gold answer."
        typer.echo(printable(note), err=True)
        return golden
    for logged, gold in zip(examples, golden, strict=True):
        if logged.answer and gold.problem:
            raise InputError(f"Cannot use {source}. {gold.problem}")
    return examples


def _about_ratings(source: str, turns: list[Example]) -> str:
    ratings, labelled = read_ratings(Path(source)), [turn for turn in turns if turn.labelled]
    note = f"{source} has {len(turns):,} turns, and ratings label {len(labelled):,} of them."
    if unused := sum(turn.id in ratings and not (turn.labelled or turn.problem) for turn in turns):
        note += (
            f" The ratings of {unused:,} more say nothing about a draft, since those turns were withheld, trimmed, "
            "not checked or answered by a fallback. To have withheld drafts rated, serve with --shadow."
        )
    if older := sum(turn.transcript is None for turn in labelled):
        note += f" {older:,} were recorded without their energies, so their risks may differ from the server's."
    return note


def read_documents(paths: Sequence[Path] | None, encoding: str | None) -> Documents | None:
    """The documents in these files and folders. What cannot be read is reported, and left out."""
    if not paths:
        return None
    documents = Documents.read(*paths, encoding=encoding)
    for problem in documents.problems:
        typer.echo(printable(problem), err=True)
    return documents


def require_writable(outputs: Sequence[Path | None], sources: Sequence[str], runs: Iterable[Path] = ()) -> None:
    """Refuse now what would otherwise fail, or destroy an input, after hours of work. Only `runs` may be run files."""
    taken = {Path(source).resolve() for source in sources}
    for path in filter(None, (*outputs, *runs)):
        if path.resolve() in taken:
            raise InputError(f"{path} would be used twice. Give each input and output its own file.")
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
        if path in outputs and header_of(path, "glibguard-run"):
            raise InputError(f"{path} is a recorded run, so it was left as it is. Give the output another path.")
        taken.add(path.resolve())
