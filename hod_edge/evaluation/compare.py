"""A detector's verdicts on known and unknown images, and the figures that follow from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm import tqdm

from hod_edge.images.sources import Data, open_source
from hod_edge.images.stack import map_ahead
from hod_edge.runtime.detector import Detector
from hod_edge.runtime.verdict import Verdict, majority_label
from hod_edge.statistics import metrics


@dataclass(frozen=True)
class Judged:
    """One verdict for each image of a source, beside the image's own name and label."""

    names: list[str]
    labels: list[str]
    verdicts: list[Verdict]

    @property
    def scores(self) -> np.ndarray:
        return np.array([verdict.score for verdict in self.verdicts])

    @property
    def flagged_share(self) -> float:
        return float(np.mean([verdict.is_ood for verdict in self.verdicts]))


def judge(detector: Detector, data: Data, *, progress: bool = False) -> Judged:
    """An unreadable image is an error here: leaving it out would change the figures."""
    source, judged = open_source(data), Judged([], [], [])
    loaded = map_ahead(lambda sample: (sample, sample.load()), source.samples)
    for sample, pixels in tqdm(loaded, "Scoring", source.count, leave=False, disable=not progress):
        judged.names.append(sample.name)
        judged.labels.append(sample.label)
        judged.verdicts.append(detector.predict(pixels))
    return judged


def compare(detector: Detector, known: Judged, unknown: dict[str, Judged]) -> dict[str, Any]:
    """Every rate is a share from 0 to 1. See docs/cli.md for the keys."""
    return {
        "threshold": detector.threshold,
        "known": {
            "images": len(known.names),
            "false_alarms": known.flagged_share,
            "accuracy": _accuracy(detector, known),
        },
        "unknown": {
            name: {
                "images": len(other.names),
                "misses": 1 - other.flagged_share,
                "fpr95": metrics.miss_rate(known.scores, other.scores),
                "fpr95_openood": metrics.false_alarm_rate(known.scores, other.scores),
                "auroc": metrics.auroc(known.scores, other.scores),
                "aupr": metrics.aupr(known.scores, other.scores),
            }
            for name, other in unknown.items()
        },
    }


def _accuracy(detector: Detector, known: Judged) -> float | None:
    """Of the neighbours' vote, flagged or not, on the images whose label the model has."""
    classes = set(detector.model.variants["fp32"].bank.labels.tolist())
    right = [
        majority_label(verdict.neighbours) == label
        for verdict, label in zip(known.verdicts, known.labels, strict=True)
        if label in classes
    ]
    return float(np.mean(right)) if right else None
