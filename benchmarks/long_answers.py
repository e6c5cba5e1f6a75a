"""What reaches the user of long answers from memory, with default settings.

python benchmarks/long_answers.py facts films.jsonl --skip 222 -n 150   # rows with a question and its `facts`
python benchmarks/long_answers.py facts benchmarks/questions/novels.jsonl
python benchmarks/long_answers.py sentences wikibio.jsonl -n 30         # logged answers with `wrong_spans`
python benchmarks/long_answers.py answers triviaqa.jsonl --skip 450     # questions with gold answers, at 128 tokens

Two facts of a reply are graded: its first year, and the first name after "directed by", or after "by" for a novel.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from glibguard import GuardedGenerator
from glibguard.evaluation import metrics
from glibguard.grading.examples import Example
from glibguard.grading.grader import Grader
from glibguard.models.loading import DEFAULT_MODEL
from glibguard.text.words import fold

TOKENS = 64
NAME = r"(?P<fact>[^\W\d_a-z][\w.'’-]*(?: (?:(?:de|van|von|du|del) )?[^\W\d_a-z][\w.'’-]*)+)"
PATTERNS = {
    "year": r"\b(?P<fact>1[6-9]\d\d|20[0-2]\d)\b",
    "director": rf"[Dd]irected (?:and \w+ )?by (?:the )?(?:[\w-]+ (?:film ?maker|director) )?{NAME}",
    "author": rf"\bby (?:the )?(?:(?:[\w-]+ ){{0,2}}(?:author|writer|novelist) )?{NAME}",
}


def graded(reply, facts):
    """The start and end of each graded fact, and whether it is false."""
    for kind, pattern in PATTERNS.items():
        if facts.get(kind) and (found := re.search(pattern, reply)):
            said = re.sub(r"(?<=\w\w)\. .*|'s$", "", found["fact"]).rstrip(".")
            surnames = {fold(gold).split()[-1] for gold in facts[kind]}
            yield found.start("fact"), found.start("fact") + len(said), surnames.isdisjoint(fold(said).split())


def share(name, flags):
    interval = binomtest(sum(flags), len(flags)).proportion_ci(method="wilson")
    print(f"{name}: {sum(flags)}/{len(flags)} = {np.mean(flags):.0%} ({interval.low:.0%} to {interval.high:.0%})")


def ranking(name, risks, wrong, groups):
    risks, wrong, resamples = np.array(risks), np.array(wrong), metrics.resample(list(map(str, groups)))
    for measure in (metrics.auroc, metrics.calibration_error):
        found = metrics.Estimate.of(measure(risks, wrong, resamples))
        print(f"{name}, {measure.__name__}: {found.value:.3f} ({found.low:.3f} to {found.high:.3f}), n={len(risks)}")


def overlapping(parts, start, end):
    return [part for part in parts if part.start < end and start < part.end]


def facts(guard, rows):
    verdicts = guard.ask_many([row["question"] for row in rows], max_new_tokens=TOKENS, whole_draft=True)
    found, true_replies = [], []
    for number, (row, verdict) in enumerate(zip(rows, verdicts, strict=True)):
        own = []
        for start, end, false in graded(verdict.draft, row["facts"]):
            claims = overlapping(verdict.claims, start, end)
            served = verdict.action != "abstain" and all(claim.action != "abstain" for claim in claims)
            spans = overlapping(verdict.spans, start, end)
            risk = min(spans, key=lambda span: span.end - span.start).risk if spans else 0.0
            own.append((number, false, served, risk))
        found += own
        true_replies += [all(served for _, _, served, _ in own)] * bool(own and not any(f for _, f, _, _ in own))
    share("False facts that reach the user", [served for _, false, served, _ in found if false])
    share("Replies with only true graded facts that serve them", true_replies)
    ranking("Facts", [risk for *_, risk in found], [false for _, false, *_ in found], [n for n, *_ in found])


def sentences(guard, rows):
    found = []
    for number, (row, verdict) in enumerate(zip(rows, guard.check_many(rows), strict=True)):
        for start, end in row["sentences"]:
            risk = max((claim.risk for claim in overlapping(verdict.claims, start, end)), default=0.0)
            found.append((risk, any(first < end and start < last for first, last in row["wrong_spans"]), number))
    ranking("Sentences", *zip(*found, strict=True))


def answers(guard, rows):
    verdicts = guard.ask_many([row["question"] for row in rows], max_new_tokens=128, whole_draft=True)
    examples = [Example(row["id"], row["question"], answers=tuple(row["answers"])) for row in rows]
    wrong = [not Grader().label(example, verdict.draft) for example, verdict in zip(examples, verdicts, strict=True)]
    whole = [verdict.risk or 0.0 for verdict in verdicts]
    own = [max((s.risk for s in v.spans if not s.aside), default=risk) for v, risk in zip(verdicts, whole, strict=True)]
    ranking("The verdict's risk", whole, wrong, range(len(rows)))
    ranking("The answer's own risk", own, wrong, range(len(rows)))
    outcomes = Counter((is_wrong, verdict.action.value) for is_wrong, verdict in zip(wrong, verdicts, strict=True))
    for (is_wrong, action), count in sorted(outcomes.items()):
        print(f"{'Wrong' if is_wrong else 'Right'}, {action}: {count}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["facts", "sentences", "answers"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--skip", type=int, default=0, help="rows to pass over")
    parser.add_argument("-n", type=int, help="rows to use")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--dtype")
    given = parser.parse_args()
    chosen = list(map(json.loads, given.file.read_text().splitlines()))[given.skip :][: given.n]
    {"facts": facts, "sentences": sentences, "answers": answers}[given.part](
        GuardedGenerator.from_pretrained(given.model, dtype=given.dtype), chosen
    )
