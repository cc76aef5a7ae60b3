"""One way of scoring images, measured on every test set."""

from typing import Any

import numpy as np
from harness import durations

from hod_edge.statistics import metrics
from study.neighbours import make_index, nearest, tune_k
from study.splits import Splits

Measurement = dict[str, Any]

METRICS = {
    "miss_rate": metrics.miss_rate,
    "false_alarm_rate": metrics.false_alarm_rate,
    "auroc": metrics.auroc,
}
_TIMED_QUERIES = 100


def measure_scores(
    splits: Splits, scores: np.ndarray, classes: np.ndarray | None = None
) -> Measurement:
    """From one score per image, and the class given to each test image. Results are in percent."""
    known, unknown_sets = scores[splits.slices["test"]], splits.near + splits.far
    measurement: Measurement = {
        metric: {
            name: round(100 * function(known, scores[splits.slices[name]]), 2)
            for name in unknown_sets
        }
        for metric, function in METRICS.items()
    }
    if classes is not None:
        measurement["accuracy"] = round(100 * float(np.mean(classes == splits.test_labels)), 2)
    return measurement


def measure_knn(splits: Splits, points: np.ndarray, curvature: float) -> Measurement:
    """The k-th neighbour's distance, with k chosen on validation. The nearest gives the class."""
    bank, held_out, validation = splits.for_tuning(points)
    k, area = tune_k(bank, held_out, validation, curvature)
    first = splits.slices["test"].start
    distances, indices = nearest(bank, points[first:], k, curvature)
    scores = np.concatenate([np.full(first, np.nan), distances[:, -1]])
    classes = splits.train_labels[indices[: len(splits.test_labels), 0]]
    chosen = {"k": k, "validation_auroc": round(100 * area, 2)}
    return chosen | measure_scores(splits, scores, classes)


def time_search(splits: Splits, points: np.ndarray, curvature: float, k: int) -> float:
    """Median microseconds for one known image's query, from Python, on one thread."""
    index = make_index(points[splits.slices["train"]], curvature)
    queries = list(points[splits.slices["test"]][:_TIMED_QUERIES, None])
    times = durations({"search": lambda n: index.search(queries[n], k)}, len(queries), warm_up=0)
    return round(1e6 * float(np.median(times["search"])), 1)
