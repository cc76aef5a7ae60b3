"""A trained network's figures, small enough to keep for every run."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from hod_edge import geometry
from hod_edge.statistics import metrics
from hod_edge.training.heads import Head, LorentzHead
from hod_edge.training.neighbours import CANDIDATES
from hod_edge.training.objectives import Objective
from study.controls import CurvedHead
from study.hyperplanes import classify, fit_classifier
from study.neighbours import nearest
from study.npos import Npos
from study.splits import Splits

Figures = dict[str, Any]

METRICS = {
    "miss_rate": metrics.miss_rate,
    "false_alarm_rate": metrics.false_alarm_rate,
    "auroc": metrics.auroc,
}
_DIVERGED = 1e5  # a coordinate that no trained head gives
_DISK_POINTS = 500  # of each set


def measure(method: str, trained: Objective, features: Tensor, splits: Splits) -> Figures:
    """From the encoder's features of every image. "lines" has each score's figures for each k."""
    bank = splits.slices["train"]
    points, curvature = embed(trained.head, features, bank)
    figures: Figures = {}
    if not (np.abs(points) < _DIVERGED).all():  # counts as a detector that accepts everything
        points, features, curvature = np.zeros_like(points), torch.zeros_like(features), 0.0
        figures["diverged"] = True
    lines = figures["lines"] = {method: measure_knn(splits, points, curvature)}
    if isinstance(trained, Npos):
        units = torch.nn.functional.normalize(features).cpu().numpy()
        lines["npos-features"] = measure_knn(splits, units, 0.0)
        figures["outliers"] = int(trained.synthesised)
    if curvature:
        radius = float(np.median(geometry.radius(points[bank], curvature)))
        figures |= {"curvature": round(curvature, 4), "radius": round(radius, 3)}
    if curvature and splits.unknown:
        if method == "hod":
            lines |= _hyperplane_lines(splits, points, curvature)
        if points.shape[1] == 2:
            figures["disk"] = _disk(splits, points, curvature)
    return figures


@torch.no_grad()
def embed(head: Head, features: Tensor, bank: slice) -> tuple[np.ndarray, float]:
    """Embeddings and their curvature, which is 0 outside hyperbolic space."""
    points, curvature = head(features), torch.zeros(())
    if isinstance(head, LorentzHead):
        curvature = head.curvature()
    elif isinstance(head, CurvedHead):
        points, curvature = head.bend(points, points[bank])
    return points.cpu().numpy(), curvature.item()


def measure_knn(splits: Splits, points: np.ndarray, curvature: float) -> list[Figures]:
    """The k-th neighbour's distance as a score, for each k. The nearest gives the class."""
    count = splits.slices["train"].stop
    ks = [k for k in CANDIDATES if k <= count]
    found = nearest(points[:count], points[count:], ks[-1], curvature)
    scores = np.pad(found[0][:, np.array(ks) - 1], [(count, 0), (0, 0)])
    classes = np.pad(splits.train_labels[found[1][:, 0]], (count, 0))
    return [{"k": k} | _scored(splits, each, classes) for k, each in zip(ks, scores.T, strict=True)]


def _scored(splits: Splits, scores: np.ndarray, classes: np.ndarray) -> Figures:
    """From a score and a class for every image. In percent."""
    of = {name: scores[part] for name, part in splits.slices.items()}
    figures: Figures = {}
    if "validation" in of:
        figures["validation_auroc"] = _percent(metrics.auroc(of["held-out"], of["validation"]))
    if "test" in of:
        for metric, share in METRICS.items():
            figures[metric] = {s: _percent(share(of["test"], of[s])) for s in splits.unknown}
        right = classes[splits.slices["test"]] == splits.test_labels
        figures["accuracy"] = _percent(right.mean())
    return figures


def _percent(share: float) -> float:
    return round(100 * float(share), 2)


def _hyperplane_lines(splits: Splits, points: np.ndarray, curvature: float) -> Figures:
    hyperplanes = fit_classifier(points[splits.slices["train"]], splits.train_labels, curvature)
    classes, scores = classify(hyperplanes, points, curvature)
    return {f"hod-{name}": [_scored(splits, score, classes)] for name, score in scores.items()}


def _disk(splits: Splits, points: np.ndarray, curvature: float) -> Figures:
    """Some positions in the Poincaré disk, in thousandths, and the test images' classes."""
    positions = (1000 * geometry.poincare(points, curvature)[0]).round().astype(int)
    shown = {name: positions[splits.slices[name]] for name in ("test", *splits.unknown)}
    shown["classes"] = splits.test_labels
    return {name: values[:_DISK_POINTS].tolist() for name, values in shown.items()}
