"""Reading question files: JSON, JSON Lines, CSV, TSV and plain text."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from glibguard.errors import InputError
from glibguard.evaluation.datasets import DATASETS, load_dataset
from glibguard.evaluation.delimited import table_rows, text_rows
from glibguard.evaluation.rows import FileRow, column_name, to_example
from glibguard.grading.examples import Example
from glibguard.storage.encoding import LARGEST_RECOGNISED, encoding_of
from glibguard.storage.turn_log import is_turn_log, read_turns
from glibguard.turn.transcript import Transcript

Source = str | os.PathLike[str]


def load_examples(source: Source, *, encoding: str | None = None) -> Iterator[Example]:
    """The examples in a file, or in one of the papers' data sets given by name."""
    if Path(source).is_file() or Path(source).suffix:
        return read_examples(source, encoding=encoding)
    if (name := column_name(str(source).lower())) in DATASETS:
        return load_dataset(name)
    raise InputError(f"{source} is neither a file nor a known data set. The data sets are: {', '.join(DATASETS)}.")


def read_examples(path: Source, *, encoding: str | None = None, answer_is_gold: bool = False) -> Iterator[Example]:
    """One example per row, read lazily. A row that cannot be used has a `problem`; a file that cannot be read raises.

    A row without an id gets its number, counted from 1 without headings and blank lines. `answer_is_gold` reads
    `answer` as the gold answer, for a file that has no other labels.
    """
    path, number = Path(path), 0
    if is_turn_log(path):
        # Its answers are a model's, and never gold.
        for number, (line, turn) in enumerate(read_turns(path), 1):
            yield _recorded_turn(turn, line, number)
        if not number:
            raise InputError(f"{path} has no turns yet. Try again once the server has answered some.")
        return
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise InputError(f"Cannot tell the format of {path}. Save it as one of: {', '.join(_READERS)}.")
    with open_text(path, encoding) as file:
        # Files that were joined end to end keep a byte-order mark at each joint.
        lines = (re.sub(r"\r\Z", "\n", line.removeprefix("\ufeff")) for line in file)
        for number, row in enumerate(reader(lines), 1):
            yield to_example(row, number, answer_is_gold=answer_is_gold, folder=path.parent)
    if not number:
        raise InputError(f"{path} has no rows. Add at least one question.")


def _recorded_turn(turn: dict[str, Any], line: int, number: int) -> Example:
    example = to_example(FileRow(f"Line {line}", turn), number)
    if example.problem or turn.get("transcript") is None:
        return example
    try:
        return replace(example, transcript=Transcript.from_dict(turn["transcript"]))
    except (AttributeError, KeyError, TypeError, ValueError):
        return Example(example.id, "", problem=f"Line {line}: Its `transcript` is damaged. Delete that field.")


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """A user's text file. Line breaks are left as they are, since spans and citations count characters."""
    try:
        encoding = encoding or _encoding(path)
        with path.open(encoding=encoding, newline="") as file:
            yield file
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text. Save it as UTF-8 (in Excel, 'CSV UTF-8'), "
            "or name its encoding, as in --encoding cp1250."
        ) from None
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Use one such as utf-8, utf-16 or cp1252.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"Cannot read {path}. {error}") from None


def _encoding(path: Path) -> str:
    """Only the whole of a file shows its encoding, and a pipe or a large log cannot be read ahead."""
    return encoding_of(path.read_bytes()) if path.is_file() and path.stat().st_size <= LARGEST_RECOGNISED else "utf-8"


def _json_rows(lines: Iterator[str]) -> Iterator[FileRow]:
    first = True
    for number, line in enumerate(lines, 1):
        if not (text := line.strip()) or text.startswith(("#", "//", "```")):
            continue
        if first and text.startswith("["):
            yield from _array_rows("".join(["\n" * (number - 1), line, *lines]))
            return
        if first and text == "{":
            raise InputError("It must hold one JSON object a line, or one list of them. Convert it with: jq -c .")
        first = False
        try:
            content = json.loads(text.removesuffix(","), strict=False)
        except (ValueError, RecursionError):
            content = InputError("This is not JSON. Write one whole object a line.")
        yield FileRow(f"Line {number}", content)


def _array_rows(text: str) -> Iterator[FileRow]:
    try:
        items = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"It starts as a JSON list, but is not one ({error}). Mend it there.") from None
    return (FileRow(f"Item {number}", item) for number, item in enumerate(items, 1))


_READERS: dict[str, Callable[[Iterator[str]], Iterator[FileRow]]] = {
    ".jsonl": _json_rows,
    ".ndjson": _json_rows,
    ".json": _json_rows,
    ".csv": table_rows,
    ".tsv": table_rows,
    ".txt": text_rows,
}
