"""The report's plots, as SVG."""

import io
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from glibguard.evaluation import metrics
from glibguard.evaluation.outcome_tables import MARKS
from glibguard.evaluation.outcomes import Threshold
from glibguard.evaluation.scoring import (
    DISCRETE,
    EXHAUSTIVE,
    GLIB_SE,
    GUARD,
    GUARDS,
    PERPLEXITY,
    SINGLE_PASS,
    WEIGHTED,
    Question,
)
from glibguard.evaluation.summary import SetReport, column, labels, methods
from glibguard.evaluation.tables import Section

# Okabe and Ito's colours, which stay distinct with colour blindness.
_COLOURS = {
    GUARD: "#56b4e9",
    SINGLE_PASS: "#0072b2",
    EXHAUSTIVE: "#000000",
    DISCRETE: "#d55e00",
    WEIGHTED: "#e69f00",
    GLIB_SE: "#009e73",
    PERPLEXITY: "#999999",
    "SNNE": "#cc79a7",
    "Semantic Energy": "#999999",
    "KLE": "#8c6d31",
}
_DASHES = {SINGLE_PASS: ":", EXHAUSTIVE: "--"}
_NOW = "#882255"
_RANKED = (*GUARDS, DISCRETE, WEIGHTED, GLIB_SE, PERPLEXITY)


@dataclass(frozen=True)
class _Subject:
    """Some questions, the methods to draw for them, and the policy's thresholds by name."""

    questions: Sequence[Question]
    names: Sequence[str]
    current: Mapping[str, float]

    @property
    def wrong(self) -> metrics.Flags:
        return labels(self.questions)

    def served(self, risk: float) -> metrics.Flags:
        return column(self.questions, GUARD) <= risk


def threshold_plot(section: Section, current: Mapping[str, float]) -> bytes:
    """What each threshold serves, and how much of that is wrong."""
    return _picture(partial(_thresholds, thresholds=section.outcomes.thresholds, current=current))


def plots(section: Section, current: Mapping[str, float]) -> Iterator[tuple[str, bytes]]:
    """Each other plot's title and picture. Only the guard's risk has one scale across sets, so only it is pooled."""
    result, known = section.source, methods(section.questions)
    subject = _Subject(section.questions, [name for name in _RANKED if name in known] if result else [GUARD], current)
    yield "ROC", _picture(partial(_roc, subject=subject))
    yield "Error against coverage", _picture(partial(_error_coverage, subject=subject))
    yield "Reliability", _picture(partial(_reliability, subject=subject))
    if result and result.samples:
        yield "Entropy against energy", _picture(partial(_entropy_energy, result=result))
        yield "AUROC against samples", _picture(partial(_auroc_samples, result=result))
        yield "Samples used", _picture(partial(_samples_used, result=result))


def _picture(draw: Callable[[Axes], None]) -> bytes:
    figure = Figure(figsize=(4.6, 4.3), layout="constrained")
    axes = figure.subplots()
    axes.spines[["top", "right"]].set_visible(False)
    draw(axes)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=2, fontsize=8.5, frameon=False)
    else:
        axes.text(0.5, 0.5, "This run has no data for this plot", ha="center", transform=axes.transAxes)
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return picture.getvalue()


def _line(axes: Axes, name: str, x: ArrayLike, y: ArrayLike) -> None:
    """The guard's modes often coincide, so its own line is broad, and the others are thin and broken on top of it."""
    width, order = (4.0, 2.2) if name == GUARD else (1.3, 2.4) if name in GUARDS else (1.1, 2.0)
    axes.plot(x, y, _DASHES.get(name, "-"), color=_COLOURS[name], linewidth=width, zorder=order, label=name)


def _diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color="#bbbbbb", linestyle=":")


def _mark_point(axes: Axes, name: str, risk: float, x: float, y: float) -> None:
    marker, label = "o" if name == "abstain_above" else "^", f"{MARKS[name]}: {risk:.3g}"
    axes.scatter(
        x, y, s=80, marker=marker, color="white", edgecolors=_NOW, linewidths=2, zorder=4, label=label, clip_on=False
    )


def _mark_risks(axes: Axes, current: Mapping[str, float]) -> None:
    for name, risk in current.items():
        style = "-" if name == "abstain_above" else "--"
        axes.axvline(risk, color=_NOW, linestyle=style, linewidth=1, label=f"{MARKS[name]}: {risk:.3g}")


def _thresholds(axes: Axes, thresholds: Sequence[Threshold], current: Mapping[str, float]) -> None:
    for label, colour, shares in (
        ("replies served", _COLOURS[GUARD], [(row.risk, row.coverage) for row in thresholds]),
        ("wrong among served", _COLOURS[WEIGHTED], [(row.risk, row.error) for row in thresholds]),
    ):
        risks, value, low, high = np.array([(risk, *astuple(s.estimate)) for risk, s in shares if s.estimate]).T
        axes.plot(risks, value, color=colour, marker="o", markersize=4, label=label, clip_on=False)
        axes.fill_between(risks, low, high, color=colour, alpha=0.15, linewidth=0)
    _mark_risks(axes, current)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="Withhold above (bands: 95% intervals)", xlim=(0, 1), ylim=(0, 1))


def _roc(axes: Axes, subject: _Subject) -> None:
    _diagonal(axes)
    axes.set(xlabel="Share of right answers withheld", ylabel="Share of wrong answers withheld")
    if (wrong := subject.wrong).all() or not wrong.any():
        return
    for name in subject.names:
        _line(axes, name, *metrics.roc_curve(column(subject.questions, name), wrong))
    for name, risk in subject.current.items():
        withheld = ~subject.served(risk)
        _mark_point(axes, name, risk, withheld[~wrong].mean(), withheld[wrong].mean())


def _error_coverage(axes: Axes, subject: _Subject) -> None:
    coverage, wrong = np.linspace(0.05, 1, 96), subject.wrong
    for name in subject.names:
        _line(axes, name, coverage, metrics.error_at_coverage(column(subject.questions, name), wrong, coverage))
    for name, risk in subject.current.items():
        if (served := subject.served(risk)).any():
            _mark_point(axes, name, risk, served.mean(), wrong[served].mean())
    axes.set(xlabel="Share of questions answered", ylabel="Error among served answers", xlim=(0, 1), ylim=(0, None))


def _reliability(axes: Axes, subject: _Subject) -> None:
    _diagonal(axes)
    wrong = subject.wrong
    for name in (name for name in subject.names if name in GUARDS):
        risks = column(subject.questions, name)
        bins = [metrics.risk_bins(risks) == i for i in np.unique(metrics.risk_bins(risks))]
        x, y, share = np.array([(risks[b].mean(), wrong[b].mean(), b.mean()) for b in bins]).T
        _line(axes, name, x, y)
        if name == GUARD:
            axes.scatter(x, y, s=900 * share, color=_COLOURS[name], alpha=0.5, linewidths=0)
    _mark_risks(axes, subject.current)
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
