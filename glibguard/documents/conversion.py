"""PDF, Word, Excel, HTML and CSV as Markdown. This is the only file that knows xberg, which does the parsing."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import find_spec

lazy import xberg

from glibguard.errors import InputError

TABLES = (".csv", ".tsv")
_SECONDS, _MOST_PAGES, _BYTES_A_CELL = 300, 20_000, 20
# Office keeps a file with a password in its old container format, which starts with these bytes.
_OLD_CONTAINER = b"\xd0\xcf\x11\xe0"
_LOCKED = "It is locked with a password. Open it, and save a copy without one."
_DAMAGED = "It is damaged, or is not the kind of file that its name says. Open it, and save it again."
# What xberg writes that a reader of the document does not see: Word's comments, and the paths of images.
_UNSEEN = re.compile(r"\[cmt:\d+\]|^\[\^cmt\d+\]:.*(?:\n+ {4}.*)*|!\[[^\]\n]{0,500}\]\([^)\n]{0,500}\)", re.MULTILINE)
# Citations quote the text, so it should not keep Markdown's backslashes.
_ESCAPED = re.compile(r"\\([-+\\<>!.\[\]()*_&])|(?<=.)\\(#)")


@dataclass(frozen=True)
class Converted:
    """A file's text."""

    text: str = ""
    #: For a PDF, in place of `text`.
    pages: tuple[str, ...] = ()
    #: The numbers of the pages that are only an image.
    scanned: tuple[int, ...] = ()


def can_convert() -> bool:
    """Whether the `documents` extra is installed."""
    return find_spec("xberg") is not None


def convert(data: bytes, suffix: str, max_unpacked: int) -> Converted:
    """Convert a file of the kind that `suffix` names. HTML and CSV must be UTF-8."""
    if not can_convert():
        raise InputError(f"Reading {suffix} files needs another package: pip install 'glibguard[documents]'")
    if suffix in (".docx", ".xlsx", ".xlsm") and data.startswith(_OLD_CONTAINER):
        raise InputError(_LOCKED)
    # xberg reads what it can of half a download, and does not say that the rest is missing.
    if suffix == ".pdf" and b"%%EOF" not in data.rstrip(b"\0")[-4096:]:
        raise InputError(_DAMAGED)
    document = _extract(data, suffix, max_unpacked)
    pages = document.pages or []
    if suffix == ".pdf":
        about = document.metadata.format and document.metadata.format.pdf
        images = set((about and about.scanned_pages) or ())
        scanned = tuple(page.page_number for page in pages if page.page_number in images and page.is_blank)
        return Converted(pages=tuple(_tidied(page.content) for page in pages), scanned=scanned)
    if sheets := [page for page in pages if page.sheet_name]:
        hidden = json.loads(document.metadata.additional.get("hidden_sheets", '""'))
        shown = (sheet for sheet in sheets if f", {sheet.sheet_name}, " not in f", {hidden}, ")
        return Converted("\n\n".join(f"# {s.sheet_name}\n\n{_table(s.content)}" for s in shown if not s.is_blank))
    if suffix in TABLES:
        return Converted(_table(document.content))
    if suffix in (".html", ".htm"):
        return Converted(document.content)
    # With a warning, the content may be plain text in which Word's comments are unmarked. The pages never hold those.
    parts = pages if pages and document.processing_warnings else [document]
    return Converted(_tidied("\n\n".join(part.content for part in parts)))


def _tidied(markdown: str) -> str:
    return _ESCAPED.sub(lambda found: found[1] or found[2], _UNSEEN.sub("", markdown))


def _table(markdown: str) -> str:
    """A sheet's table, headed by the row that names its columns. Any titles above that become paragraphs.

    xberg takes the first row for the header even if it is a title, and gives a CSV file with no numbers a blank one.
    """
    lines = _tidied(markdown).strip().split("\n")
    rule = next((n for n, line in enumerate(lines) if line.startswith("| ---")), 0)
    if not rule:
        return "\n".join(lines)
    titles, rows = lines[: rule - 1], [lines[rule - 1], *lines[rule + 1 :]]
    for number, row in enumerate(rows):
        cells = [cell.strip() for cell in row[1:].split(" |")[:-1]]
        filled = [cell for cell in cells if cell]
        # A header of two columns may leave the first unnamed.
        if len(filled) > 1 or (filled and filled[0] == cells[-1]):
            return "\n".join([*titles, row, lines[rule], *rows[number + 1 :]])
        titles += [f"{title}\n" for title in filled]
    return "\n".join(lines)


def _extract(data: bytes, suffix: str, max_unpacked: int) -> xberg.ExtractedDocument:
    # Nothing is written to a cache, no OCR model is downloaded, and no file inside this one is opened.
    config = xberg.ExtractionConfig(
        use_cache=False,
        disable_ocr=True,
        max_archive_depth=0,
        mime_detection_policy="trust_extension",
        output_format="markdown",
        escape_markdown=False,
        enable_quality_processing=False,
        extraction_timeout_secs=_SECONDS,
        pages=xberg.PageConfig(extract_pages=True),
        html_options=xberg.ConversionOptions(
            extract_metadata=False,
            skip_images=True,
            strip_tags=["a"],
            # Some sites wrap the whole page in a form.
            preprocessing=xberg.PreprocessingOptions(remove_forms=False),
        ),
        security_limits=xberg.SecurityLimits(
            max_archive_size=max_unpacked,
            max_content_size=max_unpacked,
            # The size is the limit. A sheet of repeated values packs very well, and is harmless.
            max_compression_ratio=10_000,
            max_table_cells=max(1, max_unpacked // _BYTES_A_CELL),
            max_pages=_MOST_PAGES,
        ),
    )
    given = xberg.ExtractInput(kind="bytes", bytes=data, filename=f"document{suffix}")
    try:
        # xberg is async, and this thread may have an event loop running already, as a notebook's has.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, xberg.extract(given, config)).result().results[0]
    except (RuntimeError, ValueError, OSError, IndexError, xberg.XbergError) as error:
        raise InputError(_cause(str(error).lower(), max_unpacked)) from None


def _cause(message: str, max_unpacked: int) -> str:
    """xberg raises one type for most faults, so only its message tells them apart."""
    if "password" in message or "encrypted" in message:
        return _LOCKED
    if "security" in message or "too large" in message or "too many" in message:
        return f"Unpacked, it is over the limit of {max_unpacked:,} bytes or {_MOST_PAGES:,} pages. Split it."
    if "timed out" in message:
        return f"It took more than {_SECONDS} s to read. Split it."
    return _DAMAGED
