"""Seeded properties of the readers. Work is counted, not timed."""

import csv
import random
import sys

import pytest

from glibguard.evaluation.files import read_examples

PIECES = [*'""",,;\t|[]{}\' a1', '","', '""', "\n", "['", "array("]
HEADS = {"q.csv": "question,answers\n", "q.txt": "question\tanswers\n", "q.jsonl": '{"question": "Who?"}\n'}


def work(path):
    """Calls of any function, and lines that the CSV parser is given: resuming a generator is a call."""
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        list(read_examples(path, encoding="utf-8"))
    finally:
        sys.setprofile(None)
    return calls


def motifs():
    rng = random.Random(0)
    return ['q1,a","b\n', '"\n', *("".join(rng.choices(PIECES, k=rng.randint(1, 8))) + end for end in ["\n", ""] * 20)]


@pytest.mark.parametrize("name", HEADS)
def test_work_grows_no_faster_than_the_file(tmp_path, name):
    path = tmp_path / name
    for motif in motifs():
        done = []
        for repeats in (60, 60, 120, 180):
            path.write_text(f"{HEADS[name]}Who?,[{motif * repeats}", encoding="utf-8")
            done.append(work(path))
        # The first reading fills caches. After it, equal steps in size must cost the same.
        assert done[3] - done[2] <= 1.02 * (done[2] - done[1]) + 50, motif


@pytest.mark.parametrize("delimiter", ",;\t")
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path, delimiter):
    rng = random.Random(0)
    pieces = [*PIECES, *"éŁ€§∑日😀"]
    rows = [[f"Q{''.join(rng.choices(pieces, k=12))}?", f" A{''.join(rng.choices(pieces, k=12))}."] for _ in range(200)]
    with (tmp_path / "q.csv").open("w", newline="", encoding="utf-8") as file:
        spanned = [[*row, [[1, 2]]] for row in rows]
        csv.writer(file, delimiter=delimiter).writerows([["question", "answer", "wrong_spans"], *spanned])
    read = [(one.question, one.answer, one.wrong_spans) for one in read_examples(tmp_path / "q.csv")]
    assert read == [(question, answer.strip(), ((0, 1),)) for question, answer in rows]
