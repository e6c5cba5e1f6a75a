"""Agreement of the grader, and optionally each judge, with the human labels of EVOUNA (Wang et al. 2023).

    python benchmarks/grader.py equivalence.jsonl [--judges [NAME ...]] [-n ROWS]

A row has `question`, a gold answer `a`, a system's reply `b`, and `equivalent`: whether people judged `b` correct.
Questions are split in two by a hash. The grader's rules were written against the tuning half, and a judge's threshold
is fitted there; the result to report is the held-out one.
"""

import argparse
import json
from hashlib import sha256
from pathlib import Path

import numpy as np

from glibguard.grading.grader import Grader

JUDGES = {"answer": "AnswerJudge", "lexical": "LexicalJudge", "nli": "NLIJudge", "embedding": "EmbeddingJudge"}


def agreement(rows, predicted):
    """The share of matching labels, with a 95% interval from resampling whole questions."""
    matches = np.array([row["equivalent"] for row in rows]) == np.array(predicted)
    _, question = np.unique([row["question"] for row in rows], return_inverse=True)
    hits, sizes = np.bincount(question, matches), np.bincount(question)
    draws = np.random.default_rng(0).integers(len(sizes), size=(2000, len(sizes)))
    low, high = np.percentile(hits[draws].sum(1) / sizes[draws].sum(1), [2.5, 97.5])
    accepted = sum(bool(said) and not row["equivalent"] for row, said in zip(rows, predicted, strict=True))
    return (
        f"{matches.mean():.3f} ({low:.3f} to {high:.3f}), n={len(rows)}; "
        f"wrong accepted {accepted}, right rejected {(~matches).sum() - accepted}"
    )


def build_judge(name, model):
    from glibguard import judges

    return judges.LLMJudge(model) if name == "llm" else getattr(judges, JUDGES[name])()


def supports(judge, rows):
    return np.array([judge.support(row["question"], [(row["b"], row["a"])])[0] for row in rows])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path)
    parser.add_argument("--judges", nargs="*", choices=[*JUDGES, "llm"], help="with no names: all but llm")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct", help="the llm judge's model")
    parser.add_argument("-n", type=int, help="the most rows of each half to give a judge")
    options = parser.parse_args()

    rows = [json.loads(line) for line in options.path.read_text(encoding="utf-8").splitlines()]
    tuning, held_out = ([r for r in rows if sha256(r["question"].encode()).digest()[0] % 2 == half] for half in (0, 1))
    for name, half in (("tuning", tuning), ("held out", held_out)):
        print(f"grader, {name}:", agreement(half, [Grader().grade(r["question"], [r["a"]], r["b"]) for r in half]))
    contained = [row["a"].casefold() in row["b"].casefold() for row in held_out]
    print("substring match, held out:", agreement(held_out, contained))

    tuning, held_out = tuning[: options.n], held_out[: options.n]
    for name in [] if options.judges is None else options.judges or JUDGES:
        judge = build_judge(name, options.model)
        fitted, scores = supports(judge, tuning), supports(judge, held_out)
        labels = np.array([row["equivalent"] for row in tuning])
        best = max(np.unique(fitted), key=lambda threshold: ((fitted >= threshold) == labels).mean())
        print(f"{name} judge at 0.5, held out:", agreement(held_out, scores >= 0.5))
        print(f"{name} judge at its fitted {best:.3f}, held out:", agreement(held_out, scores >= best), flush=True)


if __name__ == "__main__":
    main()
