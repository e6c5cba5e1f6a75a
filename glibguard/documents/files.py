"""From files and folders to passages, each named by its file and by its page, heading or sheet."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from glibguard.documents.conversion import TABLES, Converted, can_convert, convert
from glibguard.documents.markdown import sections, without_comments
from glibguard.errors import InputError
from glibguard.storage.encoding import encoding_of
from glibguard.turn.conversation import Passage

MAX_BYTES = 200_000_000
#: A Word or Excel file is an archive, which may unpack to this many times the limit on a file's size.
UNPACKED = 5

_BINARY = (".pdf", ".docx", ".doc", ".xlsx", ".xlsm", ".xls")
_WEB, _MARKDOWN = (".html", ".htm"), (".md", ".markdown")
#: What is read from a folder. A file of another kind may be a key or a setting, and is read only if it is named.
SUFFIXES = (*_BINARY, *TABLES, *_WEB, *_MARKDOWN, ".txt", ".rst")
_KINDS = "PDF, Word, Excel, HTML, Markdown, CSV or text"
_OCR = "Run OCR on it first, for example with ocrmypdf."
_MOST_LISTED = 8


@dataclass(frozen=True)
class ReadResult:
    """What could be read, and a message for each file or part that could not."""

    passages: tuple[Passage, ...]
    problems: tuple[str, ...] = ()


def read_file(name: str, data: bytes, *, encoding: str | None = None, max_bytes: int = MAX_BYTES) -> ReadResult:
    """A file's passages. The end of its name says what kind it is, and one of no known kind is taken for text."""
    suffix = PurePath(name).suffix.lower()
    try:
        found = _converted(data, suffix, encoding, max_bytes)
        parts = [(f"page {number}", text) for number, text in enumerate(found.pages, 1)]
        has_headings = suffix in (*_BINARY, *_WEB, *_MARKDOWN)
        parts += sections(found.text) if has_headings else [("", found.text)]
        passages = tuple(Passage(f"{name}, {place}" if place else name, text) for place, text in parts if text.strip())
        if not passages:
            raise InputError(f"It is a scan, which has no text. {_OCR}" if found.scanned else "It has no text.")
    except InputError as error:
        raise InputError(f"Cannot read {name}. {error}") from None
    unread = f"Some pages of {name} are scans, and were not read: {_listed(found.scanned)}. {_OCR}"
    return ReadResult(passages, (unread,) if found.scanned else ())


def read_paths(paths: Sequence[Path], encoding: str | None = None) -> ReadResult:
    """All that can be read of these files and folders. It is an error if one is missing, or nothing can be read."""
    problems: list[str] = []
    files = {file: name for path in paths for file, name in _files(path, problems)}
    uses = Counter(files.values())
    passages: list[Passage] = []
    for file, name in files.items():
        # A file's name need not be valid Unicode, which a citation must be.
        name = (name if uses[name] == 1 else str(file)).encode(errors="replace").decode()
        try:
            with file.open("rb") as opened:
                result = read_file(name, opened.read(MAX_BYTES + 1), encoding=encoding)
            passages += result.passages
            problems += result.problems
        except OSError as error:
            problems.append(f"Cannot read {name}: {error.strerror}.")
        except InputError as error:
            problems.append(str(error))
    if not passages:
        raise InputError("\n".join(problems) or f"There are no documents in {_listed(paths)}. Add {_KINDS} files.")
    return ReadResult(tuple(passages), tuple(problems))


def _files(path: Path, problems: list[str]) -> Iterator[tuple[Path, str]]:
    """Each file at a path, with the name that it is cited by."""
    if not os.path.exists(path):
        raise InputError(f"There is no file or folder at {str(path)[:200]!r}. Give the path of one.")
    if not path.is_dir():
        yield path, path.name
        return
    others = []
    for folder, inner, names in os.walk(path, onerror=lambda e: problems.append(f"Cannot read {e.filename}.")):
        inner[:] = sorted(filter(_is_shown, inner))
        for file in (Path(folder, name) for name in sorted(filter(_is_shown, names))):
            name = file.relative_to(path).as_posix()
            if file.suffix.lower() in SUFFIXES and file.is_file():
                yield file, name
            else:
                others.append(name)
    if others:
        problems.append(f"Skipped, as not {_KINDS}: {_listed(others)}.")


def _is_shown(name: str) -> bool:
    """Word and Excel keep a "~$" file beside each one that is open."""
    return not name.startswith((".", "~$"))


def _converted(data: bytes, suffix: str, encoding: str | None, max_bytes: int) -> Converted:
    if len(data) > max_bytes:
        raise InputError(f"It is over the limit of {max_bytes:,} bytes. Split it.")
    if not data:
        return Converted()
    if suffix in _BINARY:
        return convert(data, suffix, max_bytes * UNPACKED)
    text = _decoded(data, encoding)
    # As plain text a table still makes sense, so it does not need the extra.
    if text.strip() and (suffix in _WEB or (suffix in TABLES and can_convert())):
        # xberg drops tables and headings if an accent is a character of its own, as macOS may write it.
        return convert(unicodedata.normalize("NFC", text).encode(), suffix, max_bytes * UNPACKED)
    return Converted(without_comments(text) if suffix in _MARKDOWN else text)


def _decoded(data: bytes, encoding: str | None) -> str:
    try:
        text = data.decode(encoding or encoding_of(data)).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Use one such as utf-8, utf-16 or cp1252.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"It is not {_KINDS} in {encoding or 'UTF-8 or UTF-16'}. Save it as one of those.")
    return text


def _listed(items: Sequence[object]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(map(str, items[:_MOST_LISTED])) + (f" and {more:,} more" if more > 0 else "")
