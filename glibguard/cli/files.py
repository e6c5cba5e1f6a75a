"""The input and output files of commands."""

import os
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glibguard.conversation import as_passages
from glibguard.errors import InputError
from glibguard.messages import MAX_CHARACTERS

if TYPE_CHECKING:
    from glibguard.grading.examples import Example

Encoding = Annotated[str | None, typer.Option(help="The input's encoding, if it is not UTF-8, UTF-16 or cp1252.")]


def read_questions(source: str, limit: int | None, encoding: str | None) -> "list[Example]":
    """The first rows of a file or a named data set."""
    from glibguard.cli.display import printable
    from glibguard.evaluation.files import load_examples, read_examples
    from glibguard.turn_log import is_turn_log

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


def _about_ratings(source: str, turns: "list[Example]") -> str:
    from glibguard.turn_log import read_ratings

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


def read_passages(paths: list[Path] | None, encoding: str | None) -> list[dict[str, str]] | None:
    """Each file as a passage. Its id is its name, or its whole path where two files share a name."""
    from glibguard.evaluation.files import open_text

    if not paths:
        return None
    distinct, passages = list(dict.fromkeys(paths)), []
    names = Counter(path.name for path in distinct)
    for path in distinct:
        if not os.path.exists(path):
            raise InputError(f"--context takes a file, and there is none at {str(path)[:200]!r}. Save the text in one.")
        with open_text(path, encoding) as file:
            text = file.read(MAX_CHARACTERS + 2).removeprefix("\ufeff")
        if not text.strip() or "\0" in text:
            raise InputError(f"{path} holds no plain text. Give a text or Markdown file.")
        passages.append({"id": path.name if names[path.name] == 1 else str(path), "text": text})
    as_passages(passages)
    return passages


def require_writable(outputs: list[Path], sources: list[str]) -> None:
    """Refuse now what would otherwise fail, or destroy an input, after hours of work."""
    taken = {Path(source).resolve() for source in sources}
    for path in outputs:
        if path.resolve() in taken:
            raise InputError(f"{path} would be used twice. Give each input and output its own file.")
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
        taken.add(path.resolve())
