"""The figures that follow from a detector's verdicts on known and unknown images."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hod_edge.data.labels import normalised
from hod_edge.detector.detector import Detector
from hod_edge.detector.verdict import majority_label
from hod_edge.evaluation.defects import Located, locate
from hod_edge.evaluation.sets import JudgedSet, model_classes
from hod_edge.statistics import metrics
from hod_edge.statistics.intervals import Evidence, Interval, bootstrap, wilson

# The figures of an unknown set, by key: a heading, and what it means.
IMAGE_FIGURES = {
    "misses": ("misses", "unknown images accepted at the model's own threshold"),
    "fpr95": ("FPR95", "unknown images accepted when 95% of the known ones are"),
    "fpr95_openood": ("FPR95 (OpenOOD)", "known images flagged when 95% of the unknown ones are"),
    "auroc": ("AUROC", "the chance that an unknown image scores above a known one"),
    "aupr": ("AUPR", "average precision, which depends on the sizes of the sets"),
}
MASK_FIGURES = {
    "pixel_auroc": ("pixel AUROC", "the chance that a defect's pixel is hotter than a good one"),
    "aupro": ("AUPRO", "the mean share of each defect found, up to 30% of good pixels flagged"),
    "box_on_defect": ("box on defect", "catches whose first box touches the defect"),
}
_RANKINGS: dict[str, Callable[..., float]] = {
    "fpr95": metrics.miss_rate,
    "fpr95_openood": metrics.false_alarm_rate,
    "auroc": metrics.auroc,
    "aupr": metrics.aupr,
}

_Estimate = tuple[float, Interval]


class Evaluation(NamedTuple):
    known: JudgedSet
    unknown: dict[str, JudgedSet]
    figures: dict[str, Any]  # every rate is a share from 0 to 1; docs/report.md has the keys
    on_defect: dict[str, bool]  # of each catch with a mask, by its path


def compare(
    detector: Detector, known: JudgedSet, unknown: dict[str, JudgedSet], *, progress: bool = False
) -> Evaluation:
    located = dict(locate(detector, known, unknown, progress=progress))
    rows = {name: _unknown(known, [other], located.get(name)) for name, other in unknown.items()}
    overall = _unknown(known, [*unknown.values()], located.get(None)) if unknown else None
    figures = {
        "threshold": detector.threshold,
        "known": _known(detector, known),
        "unknown": rows,
        "overall": overall,
    }
    return Evaluation(known, unknown, figures, located[None].on_defect if located else {})


def _known(detector: Detector, known: JudgedSet) -> dict[str, Any]:
    """Accuracy is of the neighbours' vote, flagged or not, where the model has the label."""
    classes, weight = model_classes(detector.model), known.independent_images / len(known.images)
    flags: dict[str, list[bool]] = {}
    for image in known.images:
        flags.setdefault(image.label, []).append(image.verdict.is_ood)
    right = [
        normalised(majority_label(image.verdict.neighbours)) == image.label
        for image in known.images
        if image.label in classes
    ]
    estimates = {
        "false_alarms": _share([image.verdict.is_ood for image in known.images], weight),
        "accuracy": _share(right, weight) if right else None,
    }
    per_class = {
        label: {"images": len(own)} | _with_intervals({"false_alarms": _share(own, weight)})
        for label, own in sorted(flags.items())
    }
    return _counts([known]) | _with_intervals(estimates) | {"classes": per_class}


def _unknown(
    known: JudgedSet, sets: Sequence[JudgedSet], located: Located | None
) -> dict[str, Any]:
    counts = _counts(sets)
    scores, size = np.concatenate([each.scores for each in sets]), counts["independent_images"]
    accepted = [not image.verdict.is_ood for each in sets for image in each.images]
    estimates: dict[str, _Estimate | None] = {"misses": _share(accepted, size / len(scores))}
    # Sorted, so that the order in which images are given does not change the resamples.
    samples = (
        Evidence(np.sort(known.scores), known.independent_images),
        Evidence(np.sort(scores), size),
    )
    for key, figure in _RANKINGS.items():
        share = figure(known.scores, scores)
        estimates[key] = share, bootstrap(share, figure, samples)
    estimates |= {key: located.figures.get(key) if located else None for key in MASK_FIGURES}
    return counts | {"masks": located.masks if located else None} | _with_intervals(estimates)


def _counts(sets: Sequence[JudgedSet]) -> dict[str, Any]:
    left_out: Counter[str] = Counter()
    for each in sets:
        left_out.update(each.left_out)
    return {
        "images": sum(len(each.images) for each in sets),
        "independent_images": sum(each.independent_images for each in sets),
        "unreadable": sum(each.unreadable for each in sets),
        "left_out": dict(left_out),
    }


def _share(flags: Sequence[bool], weight: float) -> _Estimate:
    share = float(np.mean(flags))
    return share, wilson(share, weight * len(flags))


def _with_intervals(estimates: dict[str, _Estimate | None]) -> dict[str, Any]:
    shares = {key: each[0] if each else None for key, each in estimates.items()}
    return shares | {"intervals": {key: each[1] for key, each in estimates.items() if each}}
