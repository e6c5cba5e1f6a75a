"""The rows of a table whose cells are separated by commas, tabs, semicolons or bars."""

import csv
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

from glibguard.errors import InputError
from glibguard.evaluation.rows import FIELDS, FileRow, column_name
from glibguard.turn.messages import MAX_CHARACTERS

_DELIMITERS = ",\t;|"
_TITLE_LINES = 50
_HEADER_CHARACTERS = 10_000


def table_rows(lines: Iterator[str], *, is_text: bool = False) -> Iterator[FileRow]:
    """The rows under a header. A text file that has none holds one question a line."""
    top = list(islice(lines, _TITLE_LINES))
    known, at, delimiter, names = _find_header(top)
    # Excel saves tables as `.txt` too, with tabs.
    if is_text and not (known > 1 or (known and (delimiter == "\t" or (at, len(names)) == (0, 1)))):
        tabbed = InputError("A tab divides this line. Remove it, or add a header row that names the columns.")
        for number, text in enumerate(map(str.strip, chain(top, lines)), 1):
            if text:
                yield FileRow(f"Line {number}", tabbed if "\t" in text else {"question": text})
        return
    if not known:
        raise InputError("No column is headed `question`. Add a header row, such as: question,answers")
    if repeated := [name for name in names if name in FIELDS and names.count(name) > 1]:
        raise InputError(f"It has two columns named `{repeated[0]}`. Keep one; separate several gold answers with |.")
    # Spans count an answer's leading spaces, unless the header shows that spaces only pad the cells.
    padded = "wrong_spans" not in names or f"{delimiter} " in top[at]
    for number, cells in _records(enumerate(chain(top[at + 1 :], lines), at + 2), delimiter, padded):
        if not "".join(cells).strip().strip("`") or list(map(column_name, cells)) == names:
            continue
        content: object = dict(zip(names, cells, strict=False))
        if "".join(cells[len(names) :]).strip():
            fix = f"Put quotes around any cell that holds {delimiter!r}."
            content = InputError(f"There are {len(cells)} cells under {len(names)} headings. {fix}")
        # Spreadsheets separate cells with semicolons where the comma is the decimal mark.
        yield FileRow(f"Line {number}", content, decimal_comma=delimiter == ";")


def _find_header(top: list[str]) -> tuple[int, int, str, list[str]]:
    """The first of the lines that name the most of our columns: how many, its index, its delimiter and its names."""
    headers = []
    for at, line in enumerate(top):
        for delimiter in _DELIMITERS:
            names = list(map(column_name, next(csv.reader([line[:_HEADER_CHARACTERS]], delimiter=delimiter))))
            if any(FIELDS.get(name) in ("question", "messages") for name in names):
                headers.append((len(FIELDS.keys() & names), at, delimiter, names))
    return max(headers, key=lambda header: (header[0], -header[1], len(header[3])), default=(0, 0, "", []))


def _records(lines: Iterator[tuple[int, str]], delimiter: str, padded: bool) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line number and cells. A stray quote stays a character, and swallows no later rows."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(lines, None)):
            taken.append(line)
            yield line[1]
            if again:
                # An open quote has already failed to close in these lines. Trying again would take quadratic time.
                return

    while True:
        taken.clear()
        try:
            cells = next(csv.reader(feed(), delimiter=delimiter, skipinitialspace=padded, strict=True), None)
        except csv.Error:
            cells = taken[0][1].split(delimiter)
            again.extendleft(reversed(taken[1:]))
        if cells is None:
            return
        yield taken[0][0], cells
