"""What the verifier serves and withholds at the default thresholds, on labelled replies with passages.

    python benchmarks/verifier.py real_documents.jsonl --half choices
    python benchmarks/verifier.py ragtruth.jsonl --from 0.75

It uses only the public API, so with PYTHONPATH set to another checkout it measures that one.
"""

import argparse
import hashlib
import json
import resource
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from glibguard import Verifier


def digest(row):
    return hashlib.sha256(row.get("conversation", row["id"]).encode()).hexdigest()


def chosen(path, half=None, start=0.0, limit=None):
    """The rows of one half of the sources, or of those whose place is at least `start`, as training splits them."""
    rows = [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]
    sources = sorted(set(map(digest, rows)))
    kept = {"choices": sources[::2], "held-out": sources[1::2], None: sources}[half]
    return [row for row in rows if digest(row) in kept and int(digest(row)[:8], 16) / 16**8 >= start][:limit]


def judged(verifier, row):
    *messages, last = row.get("messages") or [{"role": "user", "content": row["question"]}, {"content": row["answer"]}]
    verdict = verifier.check(messages, last["content"], row.get("context"))
    whole = verdict.text.strip() == last["content"].strip()
    declines = verdict.cause == "does_not_know" and whole
    marked = [claim for claim in verdict.claims if claim.action != "answer"]
    return {
        "id": row["id"],
        "source": digest(row),
        "wrong": not row["correct"],
        # A refusal that is served whole has no claim, and so no risk of serving a wrong one.
        "risk": 0.0 if declines else verdict.risk or 0.0,
        "unmarked": verdict.action == "answer" or declines,
        "loses_text": not whole,
        "own_claim": any(c.start <= end and start <= c.end for c in marked for start, end in row["wrong_spans"])
        if row.get("wrong_spans")
        else None,
        "claims": [(claim.text, round(claim.risk, 3), str(claim.basis)) for claim in verdict.claims],
    }


def share(key, wrong):
    return lambda rows: np.mean(
        [row[key] for row in rows if row["wrong"] == wrong and row[key] is not None] or [np.nan]
    )


def auroc(rows):
    labels = [row["wrong"] for row in rows]
    return roc_auc_score(labels, [row["risk"] for row in rows]) if len(set(labels)) == 2 else np.nan


MEASURES = {
    "reply AUROC": auroc,
    "sound replies unmarked": share("unmarked", False),
    "sound replies that lose text": share("loses_text", False),
    "wrong replies unmarked": share("unmarked", True),
    "faults whose own claim is marked": share("own_claim", True),
    "right action": lambda rows: np.mean([row["unmarked"] != row["wrong"] for row in rows]),
}


def report(rows):
    """Each measure with a 95% interval, from resampling the sources."""
    groups = {}
    for row in rows:
        groups.setdefault(row["source"], []).append(row)
    groups, rng = list(groups.values()), np.random.default_rng(0)
    draws = [[row for n in rng.integers(len(groups), size=len(groups)) for row in groups[n]] for _ in range(500)]
    print(f"{len(rows)} replies, {sum(row['wrong'] for row in rows)} wrong, from {len(groups)} sources")
    for name, measure in MEASURES.items():
        if not np.isnan(value := measure(rows)):
            low, high = np.nanpercentile([measure(draw) for draw in draws], [2.5, 97.5])
            print(f"  {name:34} {value:.3f} ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--half", choices=("choices", "held-out"))
    parser.add_argument("--from", dest="start", type=float, default=0.0)
    parser.add_argument("--limit", type=int)
    parser.add_argument("--server", help="verify with the model at this URL")
    parser.add_argument("--out", type=Path, help="append each reply's result to this file")
    given = parser.parse_args()
    verifier = Verifier.from_server(given.server) if given.server else Verifier()
    if not given.server:
        verifier.check("Who wrote it?", "Jane Austen wrote it.", "George Eliot wrote it.")
    for path in given.data:
        started = time.process_time()
        results = [judged(verifier, row) for row in chosen(path, given.half, given.start, given.limit)]
        seconds, peak = time.process_time() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"{Path(path).name}: {seconds / len(results):.2f} CPU s a reply, peak memory {peak:.2f} GB")
        report(results)
        if given.out:
            with given.out.open("a", encoding="utf-8") as file:
                file.writelines(json.dumps(result) + "\n" for result in results)
