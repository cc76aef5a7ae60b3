"""A detector's verdicts on known and unknown images, and the figures that follow from them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hod_edge.data.sources import Data, Source, open_source
from hod_edge.data.stack import load_each
from hod_edge.detector.detector import Detector
from hod_edge.detector.verdict import Verdict, majority_label
from hod_edge.statistics import metrics


@dataclass(frozen=True)
class Judged:
    """One verdict for each readable image of a source, beside its position, name and label."""

    source: Source
    positions: list[int] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)

    @property
    def scores(self) -> np.ndarray:
        return np.array([verdict.score for verdict in self.verdicts])

    @property
    def flagged_share(self) -> float:
        return float(np.mean([verdict.is_ood for verdict in self.verdicts]))


def judge(detector: Detector, data: Data, *, progress: bool = False) -> Judged:
    judged = Judged(open_source(data, "test"))
    title = "Scoring" if progress else None
    for position, sample, pixels in load_each(judged.source, lambda p: p, judged.unreadable, title):
        judged.positions.append(position)
        judged.names.append(sample.name)
        judged.labels.append(sample.label)
        judged.verdicts.append(detector.predict(pixels))
    return judged


def compare(detector: Detector, known: Judged, unknown: dict[str, Judged]) -> dict[str, Any]:
    """Every rate is a share from 0 to 1. See docs/report.md for the keys."""
    return {
        "threshold": detector.threshold,
        "known": {
            "images": len(known.names),
            "unreadable": len(known.unreadable),
            "false_alarms": known.flagged_share,
            "accuracy": _accuracy(detector, known),
            "classes": _per_class(known),
        },
        "unknown": {
            name: {
                "images": len(other.names),
                "unreadable": len(other.unreadable),
                "misses": 1 - other.flagged_share,
                "fpr95": metrics.miss_rate(known.scores, other.scores),
                "fpr95_openood": metrics.false_alarm_rate(known.scores, other.scores),
                "auroc": metrics.auroc(known.scores, other.scores),
                "aupr": metrics.aupr(known.scores, other.scores),
            }
            for name, other in unknown.items()
        },
    }


def _per_class(known: Judged) -> dict[str, dict[str, float]]:
    flags: dict[str, list[bool]] = {}
    for label, verdict in zip(known.labels, known.verdicts, strict=True):
        flags.setdefault(label, []).append(verdict.is_ood)
    return {
        label: {"images": len(own), "false_alarms": sum(own) / len(own)}
        for label, own in sorted(flags.items())
    }


def _accuracy(detector: Detector, known: Judged) -> float | None:
    """Of the neighbours' vote, flagged or not, on the images whose label the model has."""
    classes = set(detector.model.classes)
    right = [
        majority_label(verdict.neighbours) == label
        for verdict, label in zip(known.verdicts, known.labels, strict=True)
        if label in classes
    ]
    return float(np.mean(right)) if right else None
