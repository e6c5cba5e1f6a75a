"""The input and output files of commands."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from glibguard.errors import InputError

if TYPE_CHECKING:
    from glibguard.grading.examples import Example

Encoding = Annotated[str, typer.Option(help="The input's encoding, if it is not UTF-8.", show_default=False)]


def read_questions(source: str, limit: int | None, encoding: str) -> "list[Example]":
    """The first rows of a file or a named data set."""
    from glibguard.evaluation.files import load_examples
    from glibguard.evaluation.rows import answer_as_gold

    examples = list(islice(load_examples(source, encoding=encoding), limit))
    if any(example.labelled for example in examples) or not any(example.answer for example in examples):
        return examples
    typer.echo(f"{source} has no `answers` or `correct`, so its `answer` is taken as the gold answer.", err=True)
    return list(map(answer_as_gold, examples))


def require_writable(outputs: list[Path], sources: list[str]) -> None:
    """Refuse now what would otherwise fail, or destroy an input, after hours of work."""
    taken = {Path(source).resolve() for source in sources}
    for path in outputs:
        if path.resolve() in taken:
            raise InputError(f"{path} would be used twice. Give each input and output its own file.")
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"Cannot write {path}. Name a file in a folder that exists.")
        taken.add(path.resolve())
