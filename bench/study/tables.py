"""The study's tables, as Markdown."""

from collections.abc import Iterable, Sequence
from itertools import product

import numpy as np

from study.results import KINDS, Results

_HEADINGS = {"miss_rate": "FPR95", "false_alarm_rate": "OpenOOD FPR95", "auroc": "AUROC"}
_HYPERBOLIC = ("hod", "hod-curved")
_RIVALS = ("npos", "cider", "euclidean", "spherical", "npos-features")


def report(results: Results) -> str:
    sections = {
        "Near / far FPR95, %": _overview(results),
        "Where the 95% interval of the paired difference in FPR95 excludes 0": _verdicts(results),
        "Hyperbolic less rival, paired by seed, with 95% intervals": _differences(results),
        "Every line: mean ± standard deviation over seeds": _details(results),
        "Searches: factors on each method's temperature and learning rate": _searches(results),
    }
    return "\n".join(f"## {title}\n\n{table}" for title, table in sections.items() if table)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    body = list(rows)
    lines = [headings, ["---"] * len(headings), *body] if body else []
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)


def _overview(results: Results) -> str:
    def cell(line: str, dim: int) -> str:
        return " / ".join(f"{results.summary(line, dim, 'miss_rate', k)[0]:.1f}" for k in KINDS)

    rows = ([line, *(cell(line, dim) for dim in results.dims)] for line in results.lines)
    return _table(["line", *(f"{dim}-d" for dim in results.dims)], rows)


def _pairs(results: Results) -> list[tuple[str, str]]:
    """Those that share at least two seeds."""
    pairs, dim = product(_HYPERBOLIC, _RIVALS), results.dims[0]
    return [pair for pair in pairs if results.difference(*pair, dim, "miss_rate", "near")]


def _verdicts(results: Results) -> str:
    def clear_dims(line: str, rival: str, kind: str, sign: int) -> str:
        gaps = {d: results.difference(line, rival, d, "miss_rate", kind) for d in results.dims}
        return ", ".join(str(d) for d, gap in gaps.items() if gap and sign * gap[0] > gap[1])

    rows = (
        [*pair, kind, *(clear_dims(*pair, kind, sign) or "none" for sign in (-1, 1))]
        for pair, kind in product(_pairs(results), KINDS)
    )
    return _table(["line", "rival", "unknowns", "wins at", "loses at"], rows)


def _differences(results: Results) -> str:
    rows = []
    for pair, metric, kind in product(_pairs(results), ("miss_rate", "auroc"), KINDS):
        gaps = (results.difference(*pair, dim, metric, kind) for dim in results.dims)
        cells = (f"{gap[0]:+.1f} ± {gap[1]:.1f}" if gap else "" for gap in gaps)
        rows.append([*pair, f"{kind} {_HEADINGS[metric]}", *cells])
    return _table(["line", "rival", "figure", *(f"{dim}-d" for dim in results.dims)], rows)


def _details(results: Results) -> str:
    columns, rows = list(product(_HEADINGS, KINDS)), []
    for line, dim in product(results.lines, results.dims):
        seeds = results.cell(line, dim)
        form = "{:.1f} ± {:.1f}" if len(seeds) > 1 else "{:.1f}"
        cells = [form.format(*results.summary(line, dim, *column)) for column in columns]
        for name, digits in (("accuracy", 1), ("radius", 2)):
            values = [row[name] for row in seeds if name in row]
            cells.append(f"{np.mean(values):.{digits}f}" if values else "")
        diverged = sum("diverged" in row for row in seeds)
        count = f"{len(seeds)} ({diverged} diverged)" if diverged else len(seeds)
        rows.append([line, dim, *cells, ", ".join(str(r["k"]) for r in seeds if "k" in r), count])
    headings = [f"{kind} {_HEADINGS[metric]}" for metric, kind in columns]
    return _table(["line", "dim", *headings, "accuracy", "median radius", "k", "seeds"], rows)


def _searches(results: Results) -> str:
    rows = (
        [
            *(search["method"], search["dim"], len(search["trials"])),
            *(
                f"{search['best'][f'{name}_factor']:.3g}"
                for name in ("temperature", "learning_rate")
            ),
            max(trial[-1] for trial in search["trials"]),
            "yes" if search["on_edge"] else "no",
        ]
        for search in results.searches
    )
    headings = ["temperature", "learning rate", "validation AUROC", "ends on an edge"]
    return _table(["method", "dim", "trials", *headings], rows)
