"""The guard's AUROC, calibration error and actions on recorded runs, without the baselines that `glibguard eval` adds.

python benchmarks/replayed.py triviaqa.run.jsonl squad.run.jsonl
"""

import argparse
from collections import Counter
from pathlib import Path

from long_answers import ranking

from glibguard import GhostGuard
from glibguard.evaluation.runs import read_run
from glibguard.runtime.defaults import build_checker


def main(path):
    run = read_run(path)
    records = [record for record in run.records if record.draft and record.example.labelled]
    policy = GhostGuard(check_every_turn=True, max_samples=min(len(record.samples) for record in records))
    checker = build_checker(policy=policy)
    rows = [record.observation(run.settings) for record in records]
    verdicts = [row.replay(checker.check(row.request, row.draft)) for row in rows]
    risks, wrong = [verdict.risk or 0.0 for verdict in verdicts], [row.wrong for row in rows]
    groups = [record.example.conversation or record.example.id for record in records]
    ranking(f"{run.name}, {sum(wrong)} wrong", risks, wrong, groups)
    actions = Counter(("wrong" if w else "right", v.action.value) for v, w in zip(verdicts, wrong, strict=True))
    print("  " + ", ".join(f"{label} {action}: {count}" for (label, action), count in sorted(actions.items())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    for given in parser.parse_args().runs:
        main(given)
