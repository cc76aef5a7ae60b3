"""What a model holds and promises, as plain values."""

from dataclasses import asdict
from typing import Any

import numpy as np

from hod_edge.model.model import Model


def summarise(model: Model) -> dict[str, Any]:
    """The settings and the FP32 variant's figures. `bank_bytes` is what a search reads."""
    settings, variant, calibration = model.settings, model.variants["fp32"], model.calibration()
    classes, counts = np.unique(variant.bank.labels, return_counts=True)
    index = variant.bank.index(variant.novelty, settings.curvature)
    arrays = vars(variant.novelty).values() if variant.novelty else ()
    return {
        **asdict(settings),
        "classes": classes.tolist(),
        "rows_per_class": counts.tolist(),
        "bank_rows": len(index),
        "bank_bytes": index.nbytes,
        "novelty_bytes": sum(array.nbytes for array in arrays if isinstance(array, np.ndarray)),
        "graph_bytes": len(variant.graph),
        "variants": list(model.variants),
        "threshold": calibration.threshold,
        "calibration_images": len(variant.calibration),
        "false_alarm_range": calibration.false_alarm_range(),
    }


def per_class(model: Model) -> dict[str, dict[str, Any]]:
    """For each class, its bank rows, its held-out images and the share of those flagged."""
    variant, classes = model.variants["fp32"], {}
    flagged = variant.scores > model.calibration().threshold
    for label in model.classes:
        own = flagged[variant.calibration.labels == label]
        classes[label] = {
            "bank_rows": int((variant.bank.labels == label).sum()),
            "held_out": len(own),
            "false_alarms": float(own.mean()) if len(own) else None,
        }
    return classes


def describe(model: Model) -> str:
    """`summarise` in words."""
    facts = summarise(model)
    low, high = facts["false_alarm_range"]
    shown = ", ".join(facts["classes"][:12]) + (", ..." if len(facts["classes"]) > 12 else "")
    lines = {
        "Encoder": f"{facts['backbone']} at {facts['input_size']} px, "
        f"{facts['graph_bytes'] / 1e6:.1f} MB ({', '.join(facts['variants'])})",
        "Embedding": f"{facts['dim']} dimensions, method {facts['method']}",
        "Classes": f"{len(facts['classes'])}: {shown}",
        "Bank": f"{facts['bank_rows']} rows, {facts['bank_bytes'] / 1e3:.0f} KB, k = {facts['k']}",
        "Threshold": f"{facts['threshold']:.4g} from {facts['calibration_images']} held-out images",
        "False alarms": f"expect {low:.1%} to {high:.1%} on images like those "
        f"(asked for {100 * facts['false_alarm_rate']:g}%)",
    }
    if facts["demo"]:
        lines["Demo"] = "fitted on the embedded sample of Fashion-MNIST, not on your images"
    return "\n".join(f"  {title:<14}{text}" for title, text in lines.items())
