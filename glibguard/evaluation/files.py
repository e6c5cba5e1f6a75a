"""Reading question files: JSON Lines, CSV, TSV and plain text."""

import csv
import json
import os
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from glibguard.conversation import MAX_CHARACTERS
from glibguard.errors import InputError
from glibguard.evaluation.datasets import DATASETS, load_dataset
from glibguard.evaluation.rows import COLUMNS, column_name, to_example
from glibguard.grading.examples import Example

Source = str | os.PathLike[str]
#: Each row's line number, and its content or what is wrong with it.
Rows = Iterator[tuple[int, object]]

_DELIMITERS = ",\t;|"
_TITLE_LINES = 50
_KNOWN = {name for names in COLUMNS.values() for name in names}
_ASKING = {*COLUMNS["question"], *COLUMNS["messages"]}


def load_examples(source: Source, *, encoding: str = "utf-8-sig") -> Iterator[Example]:
    """The examples in a file, or in one of the papers' data sets given by name."""
    if Path(source).is_file() or Path(source).suffix:
        return read_examples(source, encoding=encoding)
    if (name := column_name(str(source).lower())) in DATASETS:
        return load_dataset(name)
    raise InputError(f"{source} is neither a file nor a known data set. The data sets are: {', '.join(DATASETS)}.")


def read_examples(path: Source, *, encoding: str = "utf-8-sig") -> Iterator[Example]:
    """One example per row, read lazily. A row that cannot be used has a `problem`; a file that cannot be read raises.

    A row without an id gets its number, counted from 1 without headings and blank lines.
    """
    path = Path(path)
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise InputError(f"Cannot tell the format of {path}. Save it as one of: {', '.join(_READERS)}.")
    number = 0
    try:
        with path.open(encoding=encoding) as file:
            for number, (line, row) in enumerate(reader(file), 1):
                yield to_example(row, number=number, place=f"Line {line}")
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8 (in Excel, 'CSV UTF-8'), "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Use one such as utf-8, utf-16 or cp1252.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"Cannot read {path}. {error}") from None
    if not number:
        raise InputError(f"{path} has no rows. Add at least one question.")


def _text_rows(lines: Iterator[str]) -> Rows:
    return ((number, {"question": line}) for number, line in enumerate(lines, 1) if line.strip())


def _json_rows(lines: Iterator[str]) -> Rows:
    # Files that were joined end to end keep a byte-order mark at each joint.
    filled = ((number, text) for number, line in enumerate(lines, 1) if (text := line.lstrip("\ufeff").strip()))
    for number, text in filled:
        if text.startswith(("#", "//", "```")):
            continue
        if number == 1 and (text in ("[", "{") or text.startswith("[{")):
            raise InputError("It must hold one JSON object a line. Convert it with: jq -c '.[]' (a list) or jq -c .")
        try:
            yield number, json.loads(text.removesuffix(","), strict=False)
        except (ValueError, RecursionError):
            yield number, InputError("This is not JSON. Write one whole object a line.")


def _table_rows(lines: Iterator[str]) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    top = list(islice(lines, _TITLE_LINES))
    at, delimiter, names = _find_header(top)
    if repeated := [name for name in names if name in _KNOWN and names.count(name) > 1]:
        raise InputError(f"It has two columns named `{repeated[0]}`. Keep one; separate several gold answers with |.")
    for number, cells in _records(enumerate(chain(top[at + 1 :], lines), at + 2), delimiter):
        if not "".join(cells).strip().strip("`") or list(map(column_name, cells)) == names:
            continue
        if "".join(cells[len(names) :]).strip():
            fix = f"Put quotes around any cell that holds {delimiter!r}."
            yield number, InputError(f"There are {len(cells)} cells under {len(names)} headings. {fix}")
        else:
            yield number, dict(zip(names, cells, strict=False))


def _find_header(top: list[str]) -> tuple[int, str, list[str]]:
    """The header's index, delimiter and names: the first of the lines that name the most of our columns."""
    candidates = (
        (at, delimiter, [column_name(cell) for cell in next(csv.reader([line[:10_000]], delimiter=delimiter))])
        for at, line in enumerate(top)
        for delimiter in _DELIMITERS
    )
    headers = [candidate for candidate in candidates if _ASKING.intersection(candidate[2])]
    if not headers:
        raise InputError("No column is headed `question`. Add a header row, such as: question,answers")
    return max(headers, key=lambda header: (len(_KNOWN.intersection(header[2])), -header[0], len(header[2])))


def _records(lines: Iterator[tuple[int, str]], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line number and cells. A stray quote stays a character, and swallows no later rows."""
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(lines, None)):
            taken.append(line)
            yield line[1]

    while True:
        taken.clear()
        try:
            cells = next(csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True), None)
        except csv.Error:
            cells = taken[0][1].split(delimiter)
            again.extendleft(reversed(taken[1:]))
        if cells is None:
            return
        yield taken[0][0], cells


_READERS: dict[str, Callable[[Iterator[str]], Rows]] = {
    ".jsonl": _json_rows,
    ".ndjson": _json_rows,
    ".json": _json_rows,
    ".csv": _table_rows,
    ".tsv": _table_rows,
    ".txt": _text_rows,
}
