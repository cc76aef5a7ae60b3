"""The study's tables and plots, from what `lines.measure_lines` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from hod_edge import geometry
from study.measure import Measurement
from study.methods import Embedded
from study.splits import Splits

# Label, colour (Okabe and Ito's, safe for the colour-blind) and line style.
_STYLES = {
    "hod": ("HOD", "#0072B2", "-"),
    "hod-synthesis": ("HOD with synthesis", "#56B4E9", "--"),
    "npos": ("NPOS, at its head", "#D55E00", "-"),
    "cider": ("CIDER, at its head", "#E69F00", "--"),
    "npos-features": ("NPOS as published (on features)", "#D55E00", ":"),
    "euclidean": ("Euclidean control", "#009E73", "--"),
    "spherical": ("Spherical control", "#CC79A7", "--"),
    "knn": ("KNN, full width", "black", ":"),
    "mahalanobis": ("Mahalanobis, full width", "grey", "-."),
    "rmd": ("RMD, full width", "grey", ":"),
    "novelty": ("Novelty coordinate alone", "black", "-"),
}
_KINDS = ("near", "far")
_HEADINGS = {"miss_rate": "FPR95", "false_alarm_rate": "OpenOOD FPR95", "auroc": "AUROC"}
_DISK_POINTS = 2000


@dataclass(frozen=True)
class Results:
    near: Sequence[str]
    far: Sequence[str]
    measurements: Sequence[Measurement]

    def cells(self) -> dict[tuple[str, int], list[Measurement]]:
        """The seeds of each line and dimension, a line at a time."""
        lines = list(dict.fromkeys(entry["line"] for entry in self.measurements))
        cells: dict[tuple[str, int], list[Measurement]] = {}
        for entry in sorted(
            self.measurements, key=lambda entry: (lines.index(entry["line"]), entry["dim"])
        ):
            cells.setdefault((entry["line"], entry["dim"]), []).append(entry)
        return cells

    def summary(self, seeds: Sequence[Measurement], metric: str, kind: str) -> tuple[float, float]:
        """Mean and sample standard deviation over seeds, of the mean over near or far sets."""
        means = [np.mean([entry[metric][name] for name in getattr(self, kind)]) for entry in seeds]
        return float(np.mean(means)), float(np.std(means, ddof=1)) if len(means) > 1 else 0.0

    def table(self) -> str:
        """As Markdown. k and the search time are the first seed's."""
        headings = [f"{kind} {heading}" for heading in _HEADINGS.values() for kind in _KINDS]
        table = [["line", "dim", *headings, "accuracy", "k", "KB", "search µs"]]
        table.append(["---"] + ["--:"] * (len(table[0]) - 1))
        for (line, dim), seeds in self.cells().items():
            first, form = seeds[0], "{:.1f} ± {:.1f}" if len(seeds) > 1 else "{:.1f}"
            cells = [
                form.format(*self.summary(seeds, m, kind)) for m in _HEADINGS for kind in _KINDS
            ]
            accuracy = (
                f"{np.mean([r['accuracy'] for r in seeds]):.1f}" if "accuracy" in first else ""
            )
            costs = [
                first.get("k", ""),
                f"{first['bytes'] / 1000:,.0f}",
                first.get("search_us", ""),
            ]
            table.append([line, str(dim), *cells, accuracy, *map(str, costs)])
        return "".join(f"| {' | '.join(cells)} |\n" for cells in table)


def plot_fpr95(benchmarks: Mapping[str, Results], path: Path, title: str, novelty: bool) -> None:
    """FPR95 against dimension: of the plain heads, or of those with the `novelty` coordinate."""
    figure = Figure((10, 1.2 + 3.4 * len(benchmarks)), layout="constrained")
    grid = figure.subplots(len(benchmarks), len(_KINDS), squeeze=False)
    for (name, results), panels in zip(benchmarks.items(), grid, strict=True):
        for kind, axes in zip(_KINDS, panels, strict=True):
            _draw_lines(axes, results, kind, novelty)
            axes.set(title=f"{name}, {kind} unknowns", ylabel="FPR95, % (lower is better)")
    figure.suptitle(title)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path, dpi=110)


def _draw_lines(axes: Axes, results: Results, kind: str, novelty: bool) -> None:
    cells, ticks = results.cells(), set()
    for line, (label, colour, dashes) in _STYLES.items():
        if line in ("knn", "mahalanobis", "rmd", "novelty"):
            seeds = next((seeds for (name, _), seeds in cells.items() if name == line), None)
            if seeds and (novelty or line != "novelty"):
                level, _ = results.summary(seeds, "miss_rate", kind)
                axes.axhline(level, label=label, color=colour, linestyle=dashes, linewidth=1.2)
            continue
        wanted = f"{line}+novelty" if novelty else line
        if dims := [dim for name, dim in cells if name == wanted]:
            mean, spread = np.transpose(
                [results.summary(cells[wanted, dim], "miss_rate", kind) for dim in dims]
            )
            width = 2.6 if dashes == "-" else 1.3
            axes.plot(dims, mean, f"o{dashes}", label=label, color=colour, lw=width, ms=2 * width)
            axes.fill_between(dims, mean - spread, mean + spread, color=colour, alpha=0.12, lw=0)
            ticks.update(dims)
    axes.set(xscale="log", xlabel="head dimensions" + " (plus the coordinate)" * novelty)
    axes.set_xticks(sorted(ticks), map(str, sorted(ticks)))
    axes.minorticks_off()
    axes.grid(alpha=0.25)


def plot_disk(splits: Splits, embedded: Embedded, path: Path, title: str) -> None:
    """A 2-d hyperbolic embedding in the Poincaré disk, with the unknown images over the known."""
    positions, _ = geometry.poincare(embedded.embeddings, embedded.curvature)
    known = positions[splits.slices["test"]][:_DISK_POINTS]
    figure = Figure((12, 4.5), layout="constrained")
    panels = {"known, by class": (), "near unknowns": splits.near, "far unknowns": splits.far}
    for axes, (heading, names) in zip(figure.subplots(1, 3), panels.items(), strict=True):
        axes.add_patch(Circle((0, 0), 1, fill=False, color="grey"))
        classes = splits.test_labels[: len(known)] % 10
        axes.scatter(*known.T, c=classes, cmap="tab10", s=4, lw=0, alpha=0.3 if names else 0.9)
        for name in names:
            unknown = positions[splits.slices[name]][: _DISK_POINTS // 2 // len(names)]
            axes.scatter(*unknown.T, color="black", s=3, lw=0)
        axes.set(title=heading, aspect="equal", xlim=(-1.02, 1.02), ylim=(-1.02, 1.02))
        axes.set_axis_off()
    figure.suptitle(title)
    figure.savefig(path, dpi=110)
