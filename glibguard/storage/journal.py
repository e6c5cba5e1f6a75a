"""Append-only JSON Lines files that survive a kill: a header that says what made them, then one entry a line."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from glibguard.errors import InputError
from glibguard.storage.atomic import write_atomically

Entry = Mapping[str, Any]

VERSION = 1
_HEADER_BYTES = 1_000_000


class Journal:
    """An open journal. A last line without its newline was torn by a kill, and does not count."""

    def __init__(self, path: Path, file: BinaryIO, kind: str) -> None:
        self.path, self._file = path, file
        header = _header(file)
        if header.get("format") != kind:
            raise InputError(f"{path} is not a {kind} file, so it was left as it is. Give another path.")
        if header.get("version") != VERSION:
            raise InputError(f"{path} has version {header.get('version')!r}, not {VERSION}. Upgrade glibguard.")
        self.header = header
        self._start = self._end = file.tell()

    @property
    def size(self) -> int:
        """The bytes up to the end of the last entry that was read or written."""
        return self._end

    def entries(self) -> Iterator[Entry]:
        """Every whole entry, read lazily."""
        self._end = self._file.seek(self._start)
        for number, line in enumerate(self._file, 2):
            if not line.endswith(b"\n"):
                return
            if not (entry := _parse(line)):
                raise InputError(f"Line {number} of {self.path} is damaged. Delete it and all that follows it.")
            self._end += len(line)
            yield entry

    def complete[T](
        self,
        rows: Iterator[T],
        entries_for: Callable[[Iterable[T]], Iterable[Entry]],
        matches: Callable[[T, Entry], bool],
        keep: Callable[[T, Entry], bool],
        limit: int | None = None,
    ) -> None:
        """Give each row an entry: append those that are missing, and then replace those that `keep` rejects.

        Rows are paired with entries by position. Entries after the first `limit` are left as they are. Nothing may be
        read or appended afterwards.
        """
        # Errors at the very end are dropped, so that their rows stream in again however many they are.
        done = max((n for n, entry in enumerate(self.entries(), 1) if not entry.get("error")), default=0)
        self._end, rejected = self._start, {}
        for index, entry in enumerate(islice(self.entries(), min(done, limit or done))):
            if (row := next(rows, None)) is None or not matches(row, entry):
                raise InputError(
                    f"{self.path} was written from other input: row {index + 1} "
                    f"{'is no longer there' if row is None else 'has changed'}. Restore it, or write to a new path."
                )
            if not keep(row, entry):
                rejected[index] = row
        if limit is None or limit > done:
            self.append(())
        for entry in entries_for(rows):
            self.append([entry])
        lines: dict[int, bytes] = {}
        try:
            for index, entry in zip(rejected, entries_for(rejected.values()), strict=True):
                lines[index] = _line(entry)
        finally:
            if lines:
                write_atomically(self.path, self._lines_with(lines))

    def _lines_with(self, new: Mapping[int, bytes]) -> Iterator[bytes]:
        self._file.seek(0)
        yield from (new.get(index, line) for index, line in enumerate(self._file, -1))
        if sys.platform == "win32":
            # Windows cannot replace an open file. Elsewhere it stays open to hold the lock.
            self._file.close()

    def append(self, entries: Iterable[Entry]) -> None:
        """Write after the last entry that was read or written, dropping whatever follows it."""
        lines = b"".join(map(_line, entries))
        self._file.truncate(self._end)
        self._file.write(lines)
        self._file.flush()
        self._end += len(lines)


def header_of(path: str | os.PathLike[str], kind: str) -> Mapping[str, Any]:
    """The header of a journal of this kind. For any other path it is empty."""
    if not Path(path).is_file():
        return {}
    with _opened(Path(path), "rb") as file:
        return header if (header := _header(file)).get("format") == kind else {}


@contextmanager
def reading(path: Path, kind: str) -> Iterator[Journal]:
    """Open a journal, even one that is still being written."""
    with _opened(path, "rb") as file:
        yield Journal(path, file, kind)


@contextmanager
def writing(path: Path, kind: str, *, private: bool = False, **made_with: Mapping[str, Any]) -> Iterator[Journal]:
    """Start a journal, or reopen one that was made in the same way. Read its entries before appending.

    A new one that is `private` can be read by its owner alone.
    """
    first = _line({"format": kind, "version": VERSION, **made_with})
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file. Give the path of a file to write.")
    with _opened(path, "a+b", 0o600 if private else 0o666) as file:
        _lock(path, file)
        file.seek(0)
        if len(start := file.read(len(first))) < len(first) and first.startswith(start):
            file.write(first[len(start) :])
            file.flush()
        journal = Journal(path, file, kind)
        for section, wanted in _parse(first).items():
            for name, value in wanted.items() if section in made_with else ():
                if (found := journal.header.get(section, {}).get(name)) != value:
                    raise InputError(
                        f"{path} was written with {name}={found!r}, not {value!r}. Use the same, or a new path."
                    )
        yield journal
        if not file.closed:
            os.fsync(file.fileno())


@contextmanager
def _opened(path: Path, mode: str, permissions: int = 0o666) -> Iterator[Any]:
    try:
        with open(path, mode, opener=lambda name, flags: os.open(name, flags, permissions)) as file:
            yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot use {path}: {error.strerror}.") from error


def _lock(path: Path, file: BinaryIO) -> None:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                # The writer that held the lock has just replaced the file.
                raise BlockingIOError
        except BlockingIOError:
            raise InputError(f"Another process is writing {path}. Wait for it, or write to a new path.") from None


def _header(file: BinaryIO) -> dict[str, Any]:
    file.seek(0)
    return _parse(file.readline(_HEADER_BYTES))


def _parse(line: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(line)
    except ValueError, RecursionError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _line(entry: Entry) -> bytes:
    return f"{json.dumps(entry, allow_nan=False)}\n".encode()
