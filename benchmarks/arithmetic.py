"""The synthetic arithmetic experiment of Minut, Dewidar and Masi (2026), through `check`.

    python benchmarks/arithmetic.py --model HuggingFaceTB/SmolLM2-1.7B-Instruct -n 200

Each sum of two 13-digit numbers is checked four times: with the right result, and with one that is off by an easy, a
medium and a hard amount. Energies are pooled over the result's digits. The table gives each score's AUROC for telling
wrong results from right ones, with a 95% interval from resampling the sums.
"""

import argparse
import random

import numpy as np

from glibguard import GhostGuard, GuardedGenerator
from glibguard.evaluation import metrics
from glibguard.evaluation.baselines import pooled_energies
from glibguard.models.loading import DEFAULT_MODEL

OFFSETS = {"easy": (1_000, 10_000), "medium": (100, 1_000), "hard": (1, 10)}
LEAD_IN = "The sum is "


def check(guard, sums, offsets):
    """Each score's values when the results are off by these amounts."""
    rows = [(f"What is {a} + {b}?", f"{LEAD_IN}{a + b + off}.") for (a, b), off in zip(sums, offsets, strict=True)]
    scores = []
    for verdict in guard.check_many(rows):
        digits = verdict.trace.covering(len(LEAD_IN), len(verdict.draft) - 1)
        scores.append({"guard's risk": verdict.risk, **dict(pooled_energies(verdict.trace, digits))})
    return {name: [row[name] for row in scores] for name in scores[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("-n", type=int, default=200, help="how many sums")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    rng = random.Random(options.seed)
    sums = [(rng.randrange(10**12, 10**13), rng.randrange(10**12, 10**13)) for _ in range(options.n)]
    guard = GuardedGenerator.from_pretrained(options.model, policy=GhostGuard(max_samples=0, check_every_turn=True))
    right = check(guard, sums, [0] * options.n)
    levels = [check(guard, sums, [rng.choice((-1, 1)) * rng.randint(*off) for _ in sums]) for off in OFFSETS.values()]

    wrong = np.repeat([False, True], options.n)
    weights = metrics.resample([str(i) for i in range(options.n)] * 2)
    print(f"{options.model}, {options.n} sums\n\n| score | {' | '.join(OFFSETS)} |\n|---|---|---|---|")
    for name in right:
        results = (metrics.auroc(np.array(right[name] + level[name]), wrong, weights) for level in levels)
        cells = (f"{e.value:.3f} ({e.low:.2f}, {e.high:.2f})" for e in map(metrics.Estimate.of, results))
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
