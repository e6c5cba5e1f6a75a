"""Plots AUROC against cost, from one set's report and the times of the same model on the same kind of question.

    python benchmarks/tradeoff.py report.json times.json docs/images/tradeoff.png --set triviaqa

The files come from `glibguard eval --json` and `speed.py --json`. Other libraries are drawn at their own time, and at
the AUROC of the report's better semantic entropy, since they are too slow to score that many questions on a CPU.
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from speed import STOCK

from glibguard.evaluation.scoring import DISCRETE, GUARD, SINGLE_PASS, WEIGHTED

#: For each timed method of ours: its name in the report, and its label.
OURS = {
    "ask, max_samples=0": (SINGLE_PASS, "no samples"),
    "ask": (GUARD, "default"),
}
OTHERS = ("careful baseline", "LM-Polygraph", "UQLM")


def cost(comparisons, method):
    """The method's time over plain generation's, in the first comparison that has it."""
    seconds = next(seconds for seconds in comparisons if method in seconds)
    return sum(seconds[method]) / sum(seconds[STOCK])


def draw(aurocs, comparisons, title):
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    entropy = max(aurocs[DISCRETE], aurocs[WEIGHTED], key=lambda auroc: auroc["value"])
    series = {
        ("glibguard", "#0072b2"): [(method, aurocs[name], label) for method, (name, label) in OURS.items()],
        ("semantic entropy, ten samples", "#d55e00"): [(method, entropy, method) for method in OTHERS],
    }
    for (name, colour), points in series.items():
        for i, (method, auroc, label) in enumerate(points):
            x, y, low, high = cost(comparisons, method), auroc["value"], auroc["low"], auroc["high"]
            axes.errorbar(
                x, y, [[y - low], [high - y]], fmt="o", color=colour, elinewidth=0.8, label=None if i else name
            )
            end, offset = (high, 4) if i % 2 else (low, -11)
            axes.annotate(label, (x, end), (0, offset), textcoords="offset points", ha="center", fontsize=9)
    axes.axvline(1, color="#999999", linestyle=":", linewidth=0.8, zorder=0)
    axes.set(
        xscale="log", xlabel="Time, in multiples of stock generate", ylabel="AUROC, with its 95% interval", title=title
    )
    ticks = [0.5, 1, 2, 5, 10, 20, 50]
    axes.set_xticks(ticks, map(str, ticks))
    axes.margins(0.1, 0.15)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for argument in ("report", "times", "picture"):
        parser.add_argument(argument, type=Path)
    parser.add_argument("--set", default="triviaqa")
    parser.add_argument("--title", default="TriviaQA on SmolLM2-1.7B, two CPU cores")
    given = parser.parse_args()
    (result,) = (one for one in json.loads(given.report.read_text())["sets"] if one["name"] == given.set)
    found = {name: method["auroc"] for name, method in result["comparison"]["methods"].items()}
    draw(found, json.loads(given.times.read_text()), given.title).savefig(given.picture, dpi=130)
