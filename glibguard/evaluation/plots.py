"""The report's plots. Each is returned as a data URL of an SVG image."""

import io
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import astuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from glibguard.evaluation import metrics
from glibguard.evaluation.comparison import column, labels, methods
from glibguard.evaluation.scoring import DISCRETE, GUARD, PERPLEXITY, SINGLE_PASS
from glibguard.evaluation.tables import MARKS, ReportSection

# Okabe and Ito's colours, which stay distinct with colour blindness.
_BLUE, _ORANGE, _PURPLE = "#56b4e9", "#d55e00", "#882255"
_COLOURS = {GUARD: _BLUE, SINGLE_PASS: "#0072b2", DISCRETE: _ORANGE, PERPLEXITY: "#999999"}


def thresholds(section: ReportSection, current: Mapping[str, float]) -> str:
    """What each threshold serves, and how much of that is wrong."""
    axes = _axes("Withhold above (bands: 95% intervals)", "")
    for label, colour, shares in (
        ("replies served", _BLUE, {row.risk: row.coverage for row in section.thresholds}),
        ("wrong among served", _ORANGE, {row.risk: row.error for row in section.thresholds}),
    ):
        points = [(risk, *astuple(share.estimate)) for risk, share in shares.items() if share.estimate]
        risks, value, low, high = np.reshape(points, (-1, 4)).T
        axes.plot(risks, value, color=colour, marker="o", markersize=4, label=label, clip_on=False)
        axes.fill_between(risks, low, high, color=colour, alpha=0.15, linewidth=0)
    _mark_risks(axes, current)
    return _data_url(axes)


def roc(section: ReportSection, current: Mapping[str, float]) -> str:
    """The ROC curves. Only the guard's risk has one scale across sets, so pooled sets show no other."""
    axes = _axes("Sound replies above the threshold", "Wrong replies above the threshold")
    axes.plot([0, 1], [0, 1], color="#bbbbbb", linestyle=":")
    wrong, risks = labels(section.questions), column(section.questions, GUARD)
    for name in [GUARD] if section.pooled else (name for name in methods(section.questions) if name in _COLOURS):
        # The guard's two lines often coincide, so the first is broad.
        curve = metrics.roc_curve(column(section.questions, name), wrong)
        axes.plot(*curve, color=_COLOURS[name], linewidth=4 if name == GUARD else 1.2, label=name)
    for name, risk in current.items():
        x, y = ((risks[side] > risk).sum() / max(int(side.sum()), 1) for side in (~wrong, wrong))
        axes.plot(x, y, "o" if name == "abstain_above" else "^", color=_PURPLE, label=f"{MARKS[name]}: {risk:.3g}")
    return _data_url(axes)


def reliability(section: ReportSection, current: Mapping[str, float]) -> str:
    """The share of wrong replies in each of ten bins of the risk."""
    axes = _axes("Mean risk in the bin (area: its replies)", "Wrong replies")
    axes.plot([0, 1], [0, 1], color="#bbbbbb", linestyle=":")
    wrong, risks = labels(section.questions), column(section.questions, GUARD)
    bins = [metrics.risk_bins(risks) == number for number in np.unique(metrics.risk_bins(risks))]
    x, y, share = np.array([(risks[held].mean(), wrong[held].mean(), held.mean()) for held in bins]).T
    axes.plot(x, y, color=_BLUE, label=GUARD)
    axes.scatter(x, y, s=900 * share, color=_BLUE, alpha=0.5, linewidths=0, clip_on=False)
    _mark_risks(axes, current)
    return _data_url(axes)


def _axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(4.6, 4.3), layout="constrained").subplots()
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=x_label, ylabel=y_label, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    return axes


def _mark_risks(axes: Axes, current: Mapping[str, float]) -> None:
    for name, risk in current.items():
        style = "-" if name == "abstain_above" else "--"
        axes.axvline(risk, color=_PURPLE, linestyle=style, linewidth=1, label=f"{MARKS[name]}: {risk:.3g}")


def _data_url(axes: Axes) -> str:
    figure, svg = axes.figure.figure, io.BytesIO()
    figure.legend(loc="outside lower center", ncols=2, fontsize=8.5, frameon=False)
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
