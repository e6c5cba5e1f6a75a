"""Detection outside one-sentence quiz answers, with default settings.

python benchmarks/conversations.py long triviaqa.run.jsonl          # the same questions, with no instruction
python benchmarks/conversations.py unanswerable squad_v2.run.jsonl
python benchmarks/conversations.py explanations benchmarks/questions/explanations.jsonl
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from glibguard import GuardedGenerator
from glibguard.evaluation import metrics
from glibguard.evaluation.comparison import column, labels
from glibguard.evaluation.files import load_examples
from glibguard.evaluation.replay import evaluate
from glibguard.evaluation.runs import read_run
from glibguard.evaluation.scoring import DISCRETE, GUARD, WEIGHTED
from glibguard.grading.grader import Grader
from glibguard.models.loading import DEFAULT_MODEL

TOKENS = 128


def show(name, results):
    estimate = metrics.Estimate.of(results)
    print(f"{name}: {estimate.value:.3f} ({estimate.low:.3f} to {estimate.high:.3f})")


def replayed(path):
    """A run, its scored questions with their examples, and resamples of them."""
    run = read_run(path)
    questions, examples = evaluate(run).sets[0].questions, {record.example.id: record.example for record in run.records}
    if len(examples) < len(run.records):
        raise SystemExit(f"Some rows of {path} share an id. Give each its own, or none.")
    return run, questions, [examples[q.id] for q in questions], metrics.resample([q.group for q in questions])


def long(path, _):
    run, questions, examples, weights = replayed(path)
    guard = GuardedGenerator.from_pretrained(run.identity["model"])
    verdicts = guard.ask_many([example.question for example in examples], max_new_tokens=TOKENS, whole_draft=True)
    wrong = np.array([not Grader().label(example, v.draft) for example, v in zip(examples, verdicts, strict=True)])
    # An unchecked turn is served, as if its risk were 0.
    free = metrics.auroc(np.array([verdict.risk or 0.0 for verdict in verdicts]), wrong, weights)
    brief = metrics.auroc(column(questions, GUARD), labels(questions), weights)
    for name, results in {"AUROC, one sentence": brief, "AUROC, no instruction": free, "Gap": free - brief}.items():
        show(name, results)
    tokens, samples = np.mean([(v.usage.draft_tokens, v.usage.samples) for v in verdicts], axis=0)
    print(f"n={len(verdicts)}, {wrong.sum()} wrong, {tokens:.0f} tokens and {samples:.1f} samples on average")
    for name, chosen in (("Right", ~wrong), ("Wrong", wrong)):
        print(f"{name}:", dict(Counter(str(verdicts[i].action) for i in np.flatnonzero(chosen))))


def unanswerable(path, _):
    _, questions, examples, weights = replayed(path)
    impossible = np.array([not example.answers for example in examples])
    ours, *entropies = (metrics.auroc(column(questions, m), impossible, weights) for m in (GUARD, DISCRETE, WEIGHTED))
    entropy = max(entropies, key=lambda results: results[0])
    print(f"n={len(questions)}, {impossible.sum()} unanswerable")
    for name, results in {"AUROC, guard": ours, "AUROC, semantic entropy": entropy, "Lead": ours - entropy}.items():
        show(name, results)


def explanations(path, model):
    """Actions by label. Each label belongs to a stored reply of 96 tokens, so a different draft is counted apart."""
    examples = list(load_examples(path))
    guard = GuardedGenerator.from_pretrained(model)
    verdicts = guard.ask_many([e.question for e in examples], max_new_tokens=96, whole_draft=True)
    pairs = [(e, v) for e, v in zip(examples, verdicts, strict=True) if v.draft.strip() == e.answer.strip()]
    print(f"n={len(pairs)}, and {len(examples) - len(pairs)} other drafts")
    for name, correct in (("Right", True), ("Wrong", False)):
        print(f"{name}:", dict(Counter(str(v.action) for e, v in pairs if e.correct is correct)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (long, unanswerable, explanations)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("path", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a run file names its own")
    given = parser.parse_args()
    parts[given.part](given.path, given.model)
