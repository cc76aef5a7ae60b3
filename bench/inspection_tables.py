"""The inspection suite's saved runs, averaged over seeds and sets."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from runs import Run

Row = dict[str, Any]
SWEPT = ("patch_dim", "patch_bank_size")
UNCOUNTED = ("bottle",)  # every detector is close to perfect on it
MEAN = "mean"
_FIGURES = (
    *("AUROC", "misses", "shipped misses", "false alarms", "pixel AUROC", "AUPRO"),
    *("box on defect", "bank KB", "fit, CPU s", "train images"),
)


def by_detector(runs: Sequence[Run], sets: Sequence[str]) -> list[Row]:
    """Every figure of each detector on each set, less the runs of a sweep."""
    plain = [run for run in runs if not _is_swept(run)]
    results = {name: _by_set(group, sets) for name, group in _grouped(plain, ()).items()}
    return [
        {"set": name, "detector": detector} | _cells(found[name], ("seeds", *_FIGURES))
        for name in (*sets, MEAN)
        for (detector,), found in results.items()
        if name in found
    ]


def by_patch_bank(runs: Sequence[Run], sets: Sequence[str]) -> list[Row]:
    """Misses on each set against the patch dimension and the bytes allowed for the patch bank."""
    rows = []
    groups = _grouped(filter(_is_swept, runs), SWEPT)
    for (detector, *values), group in sorted(groups.items()):
        found = _by_set(group, sets)
        asked = {name: value or "default" for name, value in zip(SWEPT, values, strict=True)}
        misses = _cells({name: each["misses"] for name, each in found.items()}, (*sets, MEAN))
        means = _cells(found.get(MEAN, {}), ("AUROC", "bank KB", "seeds"))
        rows.append({"detector": detector} | asked | misses | means)
    return rows


def _is_swept(run: Run) -> bool:
    return any(name in run.key.options for name in SWEPT)


def _grouped(runs: Iterable[Run], apart: Sequence[str]) -> dict[tuple[Any, ...], list[Run]]:
    """By the detector with its options, then by the values of those options kept `apart`."""
    groups = defaultdict(list)
    for run in runs:
        options = run.key.options
        named = [f"{name} {options[name]}" for name in sorted(options) if name not in apart]
        label = ", ".join([run.key.detector, *named])
        groups[(label, *(options.get(name, 0) for name in apart))].append(run)
    return groups


def _by_set(runs: list[Run], sets: Sequence[str]) -> dict[str, Row]:
    """The mean of sets is left out until each has a run, so that all such means compare."""
    found = {}
    for name in sets:
        if seeds := [run.figures for run in runs if run.key.set == name]:
            found[name] = _mean(seeds) | {"seeds": len(seeds)}
    counted = [found.get(name, {}) for name in sets if name not in UNCOUNTED]
    if counted and all(counted):
        found[MEAN] = _mean(counted) | {"seeds": min(each["seeds"] for each in counted)}
    return found


def _mean(rows: Sequence[Row]) -> Row:
    """Of each figure where it exists: a run that catches nothing has no boxes to judge."""
    values = {name: [row[name] for row in rows if name in row] for name in _FIGURES}
    return {name: float(np.mean(each)) for name, each in values.items() if each}


def _cells(row: Row, columns: Iterable[str]) -> Row:
    return {name: row.get(name, "") for name in columns}
