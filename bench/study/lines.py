"""Every line of the study (a method and a score), measured for each dimension and seed."""

import hashlib
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np

from hod_edge import geometry
from hod_edge.progress import progress_bar
from hod_edge.scoring.novelty import Novelty, balancing_weight, class_balls, scaled
from hod_edge.statistics.mahalanobis import OODMetric, compute_mahalanobis_distance
from hod_edge.training.neighbours import FLAT
from study.hyperplanes import classify, fit_classifier
from study.measure import Measurement, measure_knn, measure_scores, time_search
from study.methods import Embedded, Run
from study.networks import Networks

_FLOAT = 4  # bytes; "bytes" counts all that a detector stores beyond its backbone, as float32


def measure_lines(networks: Networks) -> list[Measurement]:
    """Trains whatever is not cached yet. Only the search times are measured anew on each call."""
    experiment, lines = networks.experiment, _Lines(networks)
    measurements = list(lines.references()) if experiment.frozen else []
    for dim, method in progress_bar(list(product(experiment.dims, experiment.methods)), "Study"):
        for run in networks.runs(method, dim):
            measurements += lines.of_run(run)
    return measurements


class _Lines:
    def __init__(self, networks: Networks) -> None:
        self.networks, self.splits = networks, networks.splits
        self.neck_bytes = 0
        if networks.experiment.frozen:
            self.neck_bytes = networks.frozen.neck_bytes
            self.whitened, size = networks.frozen.whitened()
            self.novelty = self._fit_novelty(weight=1.0, curvature=1.0)
            self.novelty_bytes = (
                size + self.novelty.packed.means.nbytes + 2 * _FLOAT * len(self.novelty.clusters)
            )

    def references(self) -> Iterator[Measurement]:
        """Detectors on the backbone's features, with nothing trained."""
        splits, features = self.splits, self.networks.backbone_features["features"]
        width = features.shape[1]

        def gaussians() -> list[Measurement]:
            metric = OODMetric(features[splits.slices["train"]], splits.train_labels)
            distances = compute_mahalanobis_distance(features, metric.means, metric.covariance)
            classes, count = distances[splits.slices["test"]].argmin(1), len(metric.means)
            # RMD needs only the span of the class means.
            lines = {
                "mahalanobis": (distances.min(1), (width + count) * width),
                "rmd": (metric.compute_rmd(features), (width + count + 1) * count + width),
            }
            return [
                {"line": line, "dim": width, "bytes": _FLOAT * floats}
                | measure_scores(splits, scores, classes)
                for line, (scores, floats) in lines.items()
            ]

        yield {"line": "knn", "dim": width} | self._knn(features, 0.0, 0, timed=True)
        yield from self.networks.cache.json("gaussians", gaussians)
        alone = measure_scores(splits, self.novelty.uncapped(self.whitened))
        yield {"line": "novelty", "dim": 1, "bytes": self.novelty_bytes} | alone

    def of_run(self, run: Run) -> Iterator[Measurement]:
        found, timed = self.networks.embedded(run), run.seed == 0
        name = {"dim": run.dim, "seed": run.seed}
        stored = self.neck_bytes + found.head_bytes
        plain = self._knn(found.embeddings, found.curvature, stored, timed)
        yield {"line": run.method} | name | plain | _settings(run, found)

        if run.method == "npos":
            units = found.features / geometry.norm(found.features)[:, None]
            yield {"line": "npos-features"} | name | self._knn(units, 0.0, self.neck_bytes, timed)
        if run.method == "hod":
            measurements = self._cached(
                "hyperplanes", found.embeddings, lambda: self._classifier(found)
            )
            yield from (name | measurement for measurement in measurements)
        if self.networks.experiment.frozen:
            points = self._with_novelty(found, plain["k"])
            measurement = self._knn(points, found.curvature, stored + self.novelty_bytes, timed)
            yield {"line": f"{run.method}+novelty"} | name | measurement

    def _knn(
        self, points: np.ndarray, curvature: float, other_bytes: int, timed: bool
    ) -> Measurement:
        measurement = self._cached(
            "knn", points, lambda: measure_knn(self.splits, points, curvature)
        )
        measurement["bytes"] = other_bytes + points[self.splits.slices["train"]].nbytes
        if timed:
            measurement["search_us"] = time_search(self.splits, points, curvature, measurement["k"])
        return measurement

    def _classifier(self, found: Embedded) -> list[Measurement]:
        splits, stored = self.splits, self.neck_bytes + found.head_bytes
        bank = found.embeddings[splits.slices["train"]]
        hyperplanes = fit_classifier(bank, splits.train_labels, found.curvature)
        classes, scores = classify(hyperplanes, found.embeddings, found.curvature)
        stored += sum(weights.nbytes for weights in hyperplanes.parameters())
        return [
            {"line": f"hod-{name}", "bytes": stored}
            | measure_scores(splits, score, classes[splits.slices["test"]])
            for name, score in scores.items()
        ]

    def _with_novelty(self, found: Embedded, k: int) -> np.ndarray:
        """One more coordinate, weighed against the head by the rule that `hod_edge.fit` uses."""
        bank, held_out, _ = self.splits.for_tuning(found.embeddings)
        curvature = found.curvature or FLAT
        novelty = self._fit_novelty(balancing_weight([(bank, held_out)], k, curvature), curvature)
        return np.column_stack([found.embeddings, novelty.coordinate(self.whitened)])

    def _fit_novelty(self, weight: float, curvature: float) -> Novelty:
        train, held_out, _ = self.splits.for_tuning(self.whitened)
        balls = class_balls(train, self.splits.train_labels, self.splits.train_labels)
        return scaled(balls, balls.uncapped(held_out), weight, curvature, rate=0.05)

    def _cached(self, name: str, points: np.ndarray, compute: Callable[[], Any]) -> Any:
        """Keyed by the points themselves, so a change to the novelty coordinate is noticed."""
        digest = hashlib.sha256(np.ascontiguousarray(points).data).hexdigest()
        return self.networks.cache.json((name, digest), compute)


def _settings(run: Run, found: Embedded) -> Measurement:
    radius = np.median(geometry.radius(found.embeddings, found.curvature))
    return {
        "temperature_factor": run.temperature_factor,
        "rate_factor": run.learning_rate_factor,
        "curvature": round(found.curvature, 3),
        "median_radius": round(float(radius), 3),
    }
