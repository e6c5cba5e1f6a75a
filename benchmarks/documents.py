"""CPU seconds to make a PDF ready for questions, and to choose the passages for one.

    python benchmarks/documents.py 500 5000

The PDF is this project's manual, set again and again with about 3,000 characters a page. Each sentence is marked with
its copy's number, so that no two share a cached embedding. Every page also has one fact of its own, and the questions
ask for those in turn with the manual's headings. `--file` times a document of your own on the headings alone.
"""

import argparse
import random
import re
import statistics
import tempfile
import time
from itertools import count, islice
from pathlib import Path

import psutil
from fpdf import FPDF

from glibguard import GuardedGenerator
from glibguard.documents import Documents
from glibguard.turn.conversation import Passage

MANUAL = "\n".join(page.read_text() for page in sorted((Path(__file__).parents[1] / "docs").glob("*.md")))
QUESTIONS, LINES, WIDTH = 20, 33, 90


def fact(page: int) -> str:
    return f"The key to store {page + 10_000} is kept in drawer {page % 89}."


def write_pdf(pages: int, path: Path) -> None:
    prose = " ".join(line for line in MANUAL.splitlines() if line[:1].isalpha()).encode("ascii", "ignore").decode()
    copies = (prose.replace(". ", f" (copy {n}). ") for n in count())
    lines = (line for copy in copies for line in re.findall(rf"\S.{{0,{WIDTH}}}(?=\s|$)", copy))
    file = FPDF()
    file.set_font("helvetica", size=10)
    for page in range(pages):
        file.add_page()
        for row, line in enumerate([fact(page), *islice(lines, LINES)]):
            file.text(15, 20 + 5 * row, line)
    file.output(str(path))


def measure(path: Path, guard: GuardedGenerator, pages: int = 0) -> None:
    started = time.process_time()
    documents = Documents.read(path)
    read = time.process_time()
    excerpts = len(documents.index.excerpts)
    indexed, rng, seconds, found = time.process_time(), random.Random(0), [], 0
    asked = {
        f"Where is the key to store {n + 10_000}?": fact(n) for n in rng.sample(range(pages), min(pages, QUESTIONS))
    }
    headings = rng.sample(re.findall(r"^## (.*)", MANUAL, re.MULTILINE), QUESTIONS)
    for question in [*asked, *(f"What does it say about {heading.lower()}?" for heading in headings)]:
        before = time.process_time()
        chosen = documents.choose(question, guard)
        seconds.append(time.process_time() - before)
        found += question in asked and any(asked[question] in passage.text for passage in chosen)
    print(
        f"{len(documents.passages):,} passages, {sum(len(p.text) for p in documents.passages):,} characters, "
        f"{excerpts:,} excerpts: read {read - started:.1f} s, index {indexed - read:.1f} s, a question "
        f"{statistics.median(seconds):.3f} s (slowest {max(seconds):.3f} s), facts found {found} of {len(asked)}, "
        f"memory {psutil.Process().memory_info().rss / 1e9:.1f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pages", type=int, nargs="*")
    parser.add_argument("--file", type=Path)
    arguments = parser.parse_args()
    # Only its tokenizer and its window are used, and they are the same as the default model's.
    guard = GuardedGenerator.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    # The small models load here, outside the timings.
    Documents([Passage("manual", MANUAL[:5000])]).choose("What is a claim?", guard, max_tokens=100)
    if arguments.file:
        measure(arguments.file, guard)
    with tempfile.TemporaryDirectory() as folder:
        for pages in arguments.pages:
            write_pdf(pages, path := Path(folder, "manual.pdf"))
            measure(path, guard, pages)


if __name__ == "__main__":
    main()
