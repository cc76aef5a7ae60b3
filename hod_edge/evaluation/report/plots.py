"""The report's plots, as SVG. Names are left to the page's legends, where they stay text."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import PercentFormatter

from hod_edge import geometry

KNOWN, BANK, _INK = "#0072b2", "#b8bec6", "#1d232a"
_UNKNOWN = ("#d55e00", "#009e73", "#cc79a7", "#e69f00", "#6a3d9a", "#56b4e9", "#7f5539")


def colours(sets: int) -> list[str]:
    """For the known set and then each unknown one, which is every plot's order of sets."""
    return [KNOWN, *(_UNKNOWN[place % len(_UNKNOWN)] for place in range(sets - 1))]


def histograms(scores: Sequence[np.ndarray], threshold: float) -> bytes:
    axes = _axes("Score", "Share of the set")
    edges = np.histogram_bin_edges(np.concatenate([[0, threshold], *scores]), 48)
    for values, colour in zip(scores, colours(len(scores)), strict=True):
        shares = np.histogram(values, edges)[0] / len(values)
        axes.stairs(shares, edges, color=colour, fill=True, alpha=0.2)
        axes.stairs(shares, edges, color=colour, linewidth=1.4)
    axes.axvline(threshold, color=_INK, linestyle="--", linewidth=1)
    axes.text(threshold, 1.01, "threshold", ha="center", transform=axes.get_xaxis_transform())
    return _svg(axes)


def roc(scores: Sequence[np.ndarray], threshold: float) -> bytes:
    axes = _axes("False alarms", "Unknown images caught")
    axes.plot([0, 1], [0, 1], color=BANK, linewidth=1)
    _curves(axes, scores, threshold, misses=False)
    return _svg(axes)


def trade_off(scores: Sequence[np.ndarray], threshold: float) -> bytes:
    axes = _axes("False alarms", "Misses")
    axes.set_xscale("symlog", linthresh=0.01, linscale=0.3)
    axes.set_xticks([0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1])
    _curves(axes, scores, threshold, misses=True)
    axes.set_xlim(-0.001, 1)
    return _svg(axes)


def disk(bank: np.ndarray, tangents: Sequence[np.ndarray], curvature: float) -> bytes:
    """On the plane through the origin that lies nearest to all the points."""
    points = np.concatenate([bank, *tangents])
    plane = np.linalg.svd(points, full_matrices=False)[2][:2].T
    axes = Figure(figsize=(4.8, 3.6), layout="constrained").subplots()
    axes.set(xlim=(-1.02, 1.02), ylim=(-1.02, 1.02), aspect="equal")
    axes.set_axis_off()
    axes.add_patch(Circle((0, 0), 1, facecolor="#f6f7f9", edgecolor=_INK, linewidth=0.8))
    for rows, colour in zip([bank, *tangents], [BANK, *colours(len(tangents))], strict=True):
        x, y = geometry.poincare(rows @ plane, curvature)[0].T
        axes.plot(x, y, "o", color=colour, markersize=2.5, markeredgewidth=0, alpha=0.6)
    return _svg(axes)


def _curves(axes: Axes, scores: Sequence[np.ndarray], threshold: float, *, misses: bool) -> None:
    def above(values: np.ndarray, cuts: np.ndarray) -> np.ndarray:
        return 1 - np.sort(values).searchsorted(cuts, "right") / len(values)

    known, *unknown = scores
    for values, colour in zip(unknown, colours(len(scores))[1:], strict=True):
        cuts = np.unique(np.concatenate([[-np.inf, threshold], known, values]))
        x, caught = above(known, cuts), above(values, cuts)
        marked = [int(cuts.searchsorted(threshold))]
        axes.plot(x, 1 - caught if misses else caught, "-o", color=colour, markevery=marked)
    axes.set_ylim(-0.03, 1.03)
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _axes(x: str, y: str) -> Axes:
    axes = Figure(figsize=(4.8, 3.6), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eceef1")
    axes.set_axisbelow(True)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _svg(axes: Axes) -> bytes:
    content = io.BytesIO()
    axes.figure.canvas.print_figure(content, format="svg")
    return content.getvalue()
