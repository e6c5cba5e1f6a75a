"""Reading question files: JSON, JSON Lines, CSV, TSV and plain text."""

import json
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from glibguard.errors import InputError
from glibguard.evaluation.datasets import DATASETS, load_dataset
from glibguard.evaluation.delimited import table_rows
from glibguard.evaluation.rows import FileRow, column_name, to_example
from glibguard.grading.examples import Example
from glibguard.storage.encoding import LARGEST_RECOGNISED, encoding_of
from glibguard.storage.turn_log import is_turn_log, read_turns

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
    if is_log := is_turn_log(path):
        rows = (FileRow(f"Line {line}", turn, transcript=turn.get("transcript")) for line, turn in read_turns(path))
    for number, row in enumerate(rows if is_log else _file_rows(path, encoding), 1):
        yield to_example(row, number, answer_is_gold=answer_is_gold and not is_log, folder=path.parent)
    if not number:
        fix = "Try again once the server has answered some turns." if is_log else "Add at least one question."
        raise InputError(f"{path} has no rows. {fix}")


def _file_rows(path: Path, encoding: str | None) -> Iterator[FileRow]:
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise InputError(f"Cannot tell the format of {path}. Save it as one of: {', '.join(_READERS)}.")
    try:
        # Only the whole of a file shows its encoding, and a pipe or a large log cannot be read ahead.
        is_small = path.is_file() and path.stat().st_size <= LARGEST_RECOGNISED
        encoding = encoding or (encoding_of(path.read_bytes()) if is_small else "utf-8")
        # Line breaks are left as they are, since spans count characters.
        with path.open(encoding=encoding, newline="") as file:
            # Files that were joined end to end keep a byte-order mark at each joint.
            lines = (line.removeprefix("\ufeff") for line in file)
            yield from reader(f"{line[:-1]}\n" if line.endswith("\r") else line for line in lines)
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


def _json_rows(lines: Iterator[str]) -> Iterator[FileRow]:
    first = True
    for number, line in enumerate(lines, 1):
        if not (text := line.strip()) or text.startswith(("#", "//", "```")):
            continue
        if first and text.startswith("["):
            whole = "".join(["\n" * (number - 1), line, *lines])
            try:
                items = json.loads(whole, strict=False)
            except (ValueError, RecursionError) as error:
                raise InputError(f"It starts as a JSON list, but is not one ({error}). Mend it there.") from None
            yield from (FileRow(f"Item {index}", item) for index, item in enumerate(items, 1))
            return
        if first and text == "{":
            raise InputError("It must hold one JSON object a line, or one list of them. Convert it with: jq -c .")
        first = False
        try:
            content = json.loads(text.removesuffix(","), strict=False)
        except ValueError, RecursionError:
            content = InputError("This is not JSON. Write one whole object a line.")
        yield FileRow(f"Line {number}", content)


_READERS: dict[str, Callable[[Iterator[str]], Iterator[FileRow]]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json_rows),
    **dict.fromkeys((".csv", ".tsv"), table_rows),
    ".txt": partial(table_rows, is_text=True),
}
