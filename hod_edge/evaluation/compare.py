"""The figures that follow from a detector's verdicts on known and unknown images."""

from typing import Any

import numpy as np

from hod_edge.data.labels import normalised
from hod_edge.detector.detector import Detector
from hod_edge.detector.verdict import majority_label
from hod_edge.evaluation.sets import Judged, model_classes
from hod_edge.statistics import metrics


def compare(detector: Detector, known: Judged, unknown: dict[str, Judged]) -> dict[str, Any]:
    """Every rate is a share from 0 to 1. See docs/report.md for the keys."""
    return {
        "threshold": detector.threshold,
        "known": {
            **_counts(known),
            "false_alarms": known.flagged_share,
            "accuracy": _accuracy(detector, known),
            "classes": _per_class(known),
        },
        "unknown": {
            name: {
                **_counts(other),
                "misses": 1 - other.flagged_share,
                "fpr95": metrics.miss_rate(known.scores, other.scores),
                "fpr95_openood": metrics.false_alarm_rate(known.scores, other.scores),
                "auroc": metrics.auroc(known.scores, other.scores),
                "aupr": metrics.aupr(known.scores, other.scores),
            }
            for name, other in unknown.items()
        },
    }


def _counts(judged: Judged) -> dict[str, Any]:
    return {
        "images": len(judged.images),
        "unreadable": judged.unreadable,
        "left_out": judged.left_out,
    }


def _per_class(known: Judged) -> dict[str, dict[str, float]]:
    flags: dict[str, list[bool]] = {}
    for image in known.images:
        flags.setdefault(image.label, []).append(image.verdict.is_ood)
    return {
        label: {"images": len(own), "false_alarms": sum(own) / len(own)}
        for label, own in sorted(flags.items())
    }


def _accuracy(detector: Detector, known: Judged) -> float | None:
    """Of the neighbours' vote, flagged or not, on the images whose label the model has."""
    classes = model_classes(detector.model)
    right = [
        normalised(majority_label(image.verdict.neighbours)) == image.label
        for image in known.images
        if image.label in classes
    ]
    return float(np.mean(right)) if right else None
