"""The report's six plots, as SVG."""

import io
from collections import Counter
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from glibguard.evaluation import metrics
from glibguard.evaluation.scoring import DISCRETE, EXHAUSTIVE, GLIB_SE, GUARD, GUARDS, PERPLEXITY, SINGLE_PASS, WEIGHTED
from glibguard.evaluation.summary import SetReport, column, labels, methods

# Okabe and Ito's colours, which stay distinct with colour blindness.
_COLOURS = {
    GUARD: "#0072b2",
    SINGLE_PASS: "#56b4e9",
    EXHAUSTIVE: "#000000",
    DISCRETE: "#d55e00",
    WEIGHTED: "#e69f00",
    GLIB_SE: "#009e73",
    PERPLEXITY: "#999999",
    "SNNE": "#cc79a7",
    "Semantic Energy": "#999999",
    "KLE": "#8c6d31",
}
_RANKED = (*GUARDS, DISCRETE, WEIGHTED, GLIB_SE, PERPLEXITY)


def plots(result: SetReport) -> Iterator[tuple[str, bytes]]:
    """Each plot's title and picture."""
    for title, draw in (
        ("ROC", _roc),
        ("Error against coverage", _error_coverage),
        ("Reliability", _reliability),
        ("Entropy against energy", _entropy_energy),
        ("AUROC against samples", _auroc_samples),
        ("Samples used", _samples_used),
    ):
        figure = Figure(figsize=(4.6, 4.3), layout="constrained")
        axes = figure.subplots()
        axes.spines[["top", "right"]].set_visible(False)
        draw(axes, result)
        if axes.get_legend_handles_labels()[0]:
            figure.legend(loc="outside lower center", ncols=2, fontsize=8.5, frameon=False)
        else:
            axes.text(0.5, 0.5, "This run has no data for this plot", ha="center", transform=axes.transAxes)
        picture = io.BytesIO()
        figure.savefig(picture, format="svg", metadata={"Date": None})
        yield title, picture.getvalue()


def _ranked(result: SetReport) -> Iterator[tuple[str, metrics.Values]]:
    known = methods(result.questions)
    return ((name, column(result.questions, name)) for name in _RANKED if name in known)


def _diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color="#bbbbbb", linestyle=":")


def _roc(axes: Axes, result: SetReport) -> None:
    _diagonal(axes)
    for name, scores in _ranked(result) if result.comparison.methods else ():
        axes.plot(*metrics.roc_curve(scores, labels(result.questions)), color=_COLOURS[name], label=name)
    axes.set(xlabel="Share of right answers withheld", ylabel="Share of wrong answers withheld")


def _error_coverage(axes: Axes, result: SetReport) -> None:
    coverage = np.linspace(0.05, 1, 96)
    for name, scores in _ranked(result):
        errors = metrics.error_at_coverage(scores, labels(result.questions), coverage)
        axes.plot(coverage, errors, color=_COLOURS[name], label=name)
    axes.set(xlabel="Share of questions answered", ylabel="Error among served answers", xlim=(0, 1), ylim=(0, None))


def _reliability(axes: Axes, result: SetReport) -> None:
    _diagonal(axes)
    wrong = labels(result.questions)
    for name, risks in _ranked(result):
        if name in GUARDS:
            bins = [metrics.risk_bins(risks) == i for i in np.unique(metrics.risk_bins(risks))]
            x, y, share = np.array([(risks[b].mean(), wrong[b].mean(), b.mean()) for b in bins]).T
            axes.plot(x, y, color=_COLOURS[name], linewidth=1, label=name)
            axes.scatter(x, y, s=300 * share, color=_COLOURS[name], alpha=0.7, linewidths=0)
    axes.set(xlabel="Mean risk in the bin (area: its questions)", ylabel="Share that are wrong")


def _entropy_energy(axes: Axes, result: SetReport) -> None:
    for wrong, name, colour, marker in ((True, "wrong", "#d55e00", "x"), (False, "right", "#0072b2", "o")):
        chosen = [q for q in result.questions if q.wrong == wrong and q.energy is not None]
        if chosen:
            energies = np.array([question.energy for question in chosen])
            axes.scatter(column(chosen, DISCRETE), energies, s=16, color=colour, marker=marker, alpha=0.6, label=name)
    axes.set(xlabel="Semantic entropy (nats)", ylabel="Mean energy of the samples (nats)")


def _auroc_samples(axes: Axes, result: SetReport) -> None:
    for name, curve in result.auroc_by_samples.items():
        if name in _COLOURS and None not in curve:
            axes.plot(range(1, len(curve) + 1), np.array(curve), color=_COLOURS[name], marker=".", label=name)
    for name in (SINGLE_PASS, GUARD):
        if (method := result.comparison.methods.get(name)) and method.auroc:
            axes.scatter(
                method.samples, method.auroc.value, s=110, marker="*", color=_COLOURS[name], label=name, zorder=3
            )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Samples a question", ylabel="AUROC")


def _samples_used(axes: Axes, result: SetReport) -> None:
    counts = Counter(question.scores[GUARD].samples for question in result.questions)
    mean = sum(n * count for n, count in counts.items()) / counts.total()
    axes.bar(list(counts), list(counts.values()), color=_COLOURS[GUARD], label=GUARD)
    axes.axvline(mean, color="#d55e00", linestyle="--", label=f"mean {mean:.1f}")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Samples drawn", ylabel="Questions", xlim=(-0.6, max(result.samples, 1) + 0.6))
