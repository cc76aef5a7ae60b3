"""The study's plots."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from study.results import KINDS, Results

# Label, colour (Okabe and Ito's, safe for the colour-blind) and line style.
_STYLES = {
    "hod": ("HOD", "#0072B2", "-"),
    "hod-curved": ("HOD held at radius 3", "#56B4E9", "-"),
    "hod-synthesis": ("HOD with synthesis", "#0072B2", ":"),
    "npos": ("NPOS, at its head", "#D55E00", "-"),
    "cider": ("CIDER, at its head", "#E69F00", "--"),
    "npos-features": ("NPOS as published (on features)", "#D55E00", ":"),
    "euclidean": ("Euclidean control", "#009E73", "--"),
    "spherical": ("Spherical control", "#CC79A7", "--"),
}


def plot_fpr95(benchmarks: Sequence[Results], path: Path) -> None:
    """FPR95 against dimension, a row of panels for each benchmark."""
    figure = Figure((10, 1.2 + 3.4 * len(benchmarks)), layout="constrained")
    grid = figure.subplots(len(benchmarks), len(KINDS), squeeze=False)
    for results, panels in zip(benchmarks, grid, strict=True):
        for kind, axes in zip(KINDS, panels, strict=True):
            _draw_lines(axes, results, kind)
            title = f"{results.about['benchmark']}, {kind} unknowns"
            axes.set(title=title, ylabel="FPR95, % (lower is better)")
    figure.suptitle("{backbone}; {steps:,} steps of {batch}".format(**results.about["plan"]))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=110)


def _draw_lines(axes: Axes, results: Results, kind: str) -> None:
    dims = results.dims
    for line, (label, colour, dashes) in _STYLES.items():
        if line in results.lines:
            mean, spread = np.transpose([results.summary(line, d, "miss_rate", kind) for d in dims])
            width = 2.6 if dashes == "-" else 1.3
            axes.plot(dims, mean, f"o{dashes}", label=label, color=colour, lw=width, ms=2 * width)
            axes.fill_between(dims, mean - spread, mean + spread, color=colour, alpha=0.12, lw=0)
    axes.set(xscale="log", xlabel="head dimensions")
    axes.set_xticks(dims, map(str, dims))
    axes.minorticks_off()
    axes.grid(alpha=0.25)


def plot_disks(results: Results, path: Path) -> None:
    """Each 2-d hyperbolic embedding, if any, in the Poincaré disk with unknown images over it."""
    if not (rows := [row for row in results.rows if "disk" in row]):
        return
    figure = Figure((12, 4.3 * len(rows)), layout="constrained")
    sets = {"known, by class": ()} | {f"{k} unknowns": results.about["kinds"][k] for k in KINDS}
    for row, panels in zip(rows, figure.subplots(len(rows), 3, squeeze=False), strict=True):
        disk = {name: np.array(values) for name, values in row["disk"].items()}
        for axes, (heading, names) in zip(panels, sets.items(), strict=True):
            axes.add_patch(Circle((0, 0), 1000, fill=False, color="grey"))
            colours, alpha = disk["classes"] % 20, 0.3 if names else 0.9
            axes.scatter(*disk["test"].T, c=colours, cmap="tab20", s=8, lw=0, alpha=alpha)
            for name in names:
                axes.scatter(*disk[name][:: len(names)].T, color="black", s=4, lw=0)
            title, reach = f"{_STYLES[row['line']][0]}: {heading}", (-1020, 1020)
            axes.set(title=title, aspect="equal", xlim=reach, ylim=reach)
            axes.set_axis_off()
    figure.savefig(path, dpi=110)
