"""The rows of a table whose cells are separated by commas, tabs, semicolons or bars."""

import csv
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from glibguard.errors import InputError
from glibguard.evaluation.rows import COLUMNS, FileRow, column_name
from glibguard.turn.messages import MAX_CHARACTERS

_DELIMITERS = ",\t;|"
_TITLE_LINES = 50
_HEADER_CHARACTERS = 10_000
_KNOWN = {name for names in COLUMNS.values() for name in names}
_ASKING = {*COLUMNS["question"], *COLUMNS["messages"]}


@dataclass(frozen=True)
class _Header:
    #: Its line's index.
    at: int
    delimiter: str
    names: list[str]

    @property
    def known(self) -> int:
        return len(_KNOWN.intersection(self.names))


def table_rows(lines: Iterator[str]) -> Iterator[FileRow]:
    """The rows under a header."""
    top = list(islice(lines, _TITLE_LINES))
    if (header := _find_header(top)) is None:
        raise InputError("No column is headed `question`. Add a header row, such as: question,answers")
    return _under(header, top, lines)


def text_rows(lines: Iterator[str]) -> Iterator[FileRow]:
    """One question a line, or a table if there is a header: Excel saves tab-delimited tables as `.txt`."""
    top = list(islice(lines, _TITLE_LINES))
    header = _find_header(top)
    if header and (header.known > 1 or header.delimiter == "\t" or (header.at, len(header.names)) == (0, 1)):
        return _under(header, top, lines)
    tabbed = InputError("A tab divides this line. Remove it, or add a header row that names the columns.")
    filled = ((number, text) for number, line in enumerate(chain(top, lines), 1) if (text := line.strip()))
    return (FileRow(f"Line {number}", tabbed if "\t" in text else {"question": text}) for number, text in filled)


def _find_header(top: list[str]) -> _Header | None:
    """The first of the lines that name the most of our columns."""
    candidates = (
        _Header(at, mark, list(map(column_name, next(csv.reader([line[:_HEADER_CHARACTERS]], delimiter=mark)))))
        for at, line in enumerate(top)
        for mark in _DELIMITERS
    )
    headers = (header for header in candidates if _ASKING.intersection(header.names))
    return max(headers, key=lambda header: (header.known, -header.at, len(header.names)), default=None)


def _under(header: _Header, top: list[str], rest: Iterator[str]) -> Iterator[FileRow]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CHARACTERS))
    names, delimiter = header.names, header.delimiter
    if repeated := [name for name in names if name in _KNOWN and names.count(name) > 1]:
        raise InputError(f"It has two columns named `{repeated[0]}`. Keep one; separate several gold answers with |.")
    # Spans count an answer's leading spaces, unless the header shows that spaces only pad the cells.
    padded = "wrong_spans" not in names or f"{delimiter} " in top[header.at]
    lines = enumerate(chain(top[header.at + 1 :], rest), header.at + 2)
    for number, cells in _records(lines, delimiter, padded):
        if not "".join(cells).strip().strip("`") or list(map(column_name, cells)) == names:
            continue
        content: object = dict(zip(names, cells, strict=False))
        if "".join(cells[len(names) :]).strip():
            fix = f"Put quotes around any cell that holds {delimiter!r}."
            content = InputError(f"There are {len(cells)} cells under {len(names)} headings. {fix}")
        # Spreadsheets separate cells with semicolons where the comma is the decimal mark.
        yield FileRow(f"Line {number}", content, decimal_comma=delimiter == ";")


def _records(lines: Iterator[tuple[int, str]], delimiter: str, padded: bool) -> Iterator[tuple[int, list[str]]]:
    """Each record's first line number and cells. A stray quote stays a character, and swallows no later rows."""
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []

    def feed() -> Iterator[str]:
        while line := (again.popleft() if again else next(lines, None)):
            taken.append(line)
            yield line[1]
            if again:
                # A quote is open, and an open quote has already failed to close in these lines. Not trying once more
                # keeps the work linear.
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
