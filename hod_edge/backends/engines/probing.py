"""Checking an encoder against the probes that the model keeps."""

from collections.abc import Callable

import numpy as np

from hod_edge import geometry
from hod_edge.backends.engines.plans import variant_of
from hod_edge.errors import HodError
from hod_edge.model.model import Model
from hod_edge.model.probes import probe_images
from hod_edge.scoring.novelty import tangents

# As shares of the threshold. In INT8 the least change upstream tips roundings by a whole step.
_TOLERANCES = {"fp32": 0.03, "fp16": 0.03, "int8": 0.1}
_ROUNDING = 0.01  # of a probe's own score, which can be a thousand thresholds
# Far from the bank a head can swing round and keep its score, so this share of its move counts too.
_SWING = 1 / 3


def check_probes(
    encode: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], model: Model, precision: str
) -> float:
    """Raise if a probe's score has moved too far. Returns the most used of any one's tolerance."""
    settings, variant = model.settings, model.variants[variant_of(precision)]
    index = variant.bank.index(variant.novelty, settings.curvature)

    def scores(head: np.ndarray, features: np.ndarray) -> np.ndarray:
        """The score, and the novelty before its cap, which would hide any error in `features`."""
        novelty = variant.novelty
        distances, _ = index.search(tangents(head, features, novelty), settings.k)
        uncapped = novelty.weight * novelty.excess(features) if novelty else np.zeros(len(head))
        return np.stack([distances[:, -1], uncapped])

    outputs = encode(probe_images(settings.input_size))
    if not all(np.isfinite(values).all() for values in outputs):
        raise HodError(f"The {precision.upper()} engine gives non-finite values.")
    expected = scores(variant.probes.head, variant.probes.features)
    moves = geometry.distance(outputs[0], variant.probes.head, settings.curvature)
    errors = np.abs(scores(*outputs) - expected).sum(0) + _SWING * moves
    threshold = model.calibration(variant_of(precision)).threshold
    allowed = _TOLERANCES[precision] * threshold + _ROUNDING * np.abs(expected).max(0)
    worst = (errors / allowed).argmax()
    if errors[worst] > allowed[worst]:
        raise HodError(
            f"The {precision.upper()} engine moves a probe's score by {errors[worst]:.2g}, "
            f"and {allowed[worst]:.2g} is allowed."
        )
    return float(errors[worst] / allowed[worst])
