"""What a model holds and promises, as plain values."""

from dataclasses import asdict
from typing import Any

import numpy as np

from hod_edge.model.model import Model


def summarise(model: Model) -> dict[str, Any]:
    """The settings and the FP32 variant's figures. A bank's bytes are what a search reads."""
    scorer, preprocessing = model.fp32.scorer, model.preprocessing
    patches = scorer.patches
    classes, counts = np.unique(scorer.bank.labels, return_counts=True)
    return {
        **asdict(model.settings),
        "dim": model.dim,
        "input_size": max(preprocessing.shape),
        "input_shape": preprocessing.shape,
        "region": preprocessing.region,
        "levels": preprocessing.levels,
        "aspect": preprocessing.aspect,
        "ignored_share": preprocessing.ignored_share,
        "curvature": scorer.curvature,
        "k": scorer.k,
        "classes": classes.tolist(),
        "rows_per_class": counts.tolist(),
        "bank_rows": len(scorer.bank),
        "bank_bytes": scorer.index.nbytes,
        "patch_dim": patches.tangents.shape[1] if patches else 0,
        "patch_grid": patches.ignored.shape if patches else None,
        "patch_bank_rows": len(patches.tangents) if patches else 0,
        "patch_bank_bytes": patches.index.nbytes if patches else 0,
        "clusters": len(scorer.novelty.clusters) if scorer.novelty else 0,
        "novelty_bytes": scorer.novelty.nbytes if scorer.novelty else 0,
        "graph_bytes": len(model.fp32.graph),
        "variants": list(model.variants),
        "last_change": model.last_change,
        "strays": model.strays,
        **both_sides(model),
    }


def both_sides(model: Model) -> dict[str, Any]:
    """The threshold, with the false alarms that it should give and the challenges it catches."""
    calibration = model.calibration()
    return {
        "threshold": calibration.threshold,
        "threshold_by_hand": model.threshold_by_hand,
        "calibration_images": len(calibration.scores),
        "independent_images": calibration.independent_images,
        "images_lacking": calibration.images_lacking,
        "false_alarm_range": calibration.false_alarm_range,
        "catch": model.fp32.catch(),
    }


def per_class(model: Model) -> dict[str, dict[str, Any]]:
    """For each class, its bank rows, its held-out images and the share of those flagged."""
    variant, classes = model.fp32, {}
    flagged = variant.held_out.scores > variant.threshold
    for label in model.classes:
        own = flagged[variant.held_out.images.labels == label]
        classes[label] = {
            "bank_rows": int((variant.scorer.bank.labels == label).sum()),
            "held_out": len(own),
            "false_alarms": float(own.mean()) if len(own) else None,
        }
    return classes
