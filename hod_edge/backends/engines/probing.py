"""Checking an engine's outputs against those that the model keeps of its probe images."""

import numpy as np

from hod_edge import geometry
from hod_edge.backends.engines.precisions import variant_of
from hod_edge.errors import HodError
from hod_edge.model.model import Model
from hod_edge.model.probes import probe_images
from hod_edge.scoring.outputs import Encode, Outputs

# As shares of the threshold. In INT8 the least change upstream tips roundings by a whole step.
_TOLERANCES = {"fp32": 0.03, "fp16": 0.03, "int8": 0.1}
_ROUNDING = 0.01  # of a probe's own score, which can be a thousand thresholds
# Far from the bank a head can move and keep its score, so this share of its move counts too.
_HEAD_MOVE = 1 / 3
_GROSS = 0.25  # of any output's length


def check_probes(encode: Encode, model: Model, precision: str) -> float:
    """Raise if a probe's outputs have moved too far. Returns the most used of any tolerance."""
    variant, engine = model.variants[variant_of(precision)], f"The {precision.upper()} engine"
    scorer, outputs = variant.scorer, encode(probe_images(model.preprocessing.shape))
    for name, stored in vars(variant.probes).items():
        if not np.isfinite(values := getattr(outputs, name)).all():
            raise HodError(f"{engine} gives non-finite values.")
        if np.linalg.norm(values - stored) > _GROSS * np.linalg.norm(stored):
            raise HodError(f"{engine} gives the probes another {name!r} output than the CPU.")

    def scores(outputs: Outputs) -> np.ndarray:
        """The score, and the novelty before its cap, which would hide any error in `features`."""
        novelty = scorer.novelty
        uncapped = novelty.uncapped(outputs.features) if novelty else np.zeros(len(outputs))
        return np.stack([scorer.score(outputs), uncapped])

    expected = scores(variant.probes)
    moves = geometry.distance(outputs.head, variant.probes.head, scorer.curvature)
    errors = np.abs(scores(outputs) - expected).sum(0) + _HEAD_MOVE * moves
    allowed = _TOLERANCES[precision] * variant.threshold + _ROUNDING * np.abs(expected).max(0)
    worst = (errors / allowed).argmax()
    if errors[worst] > allowed[worst]:
        raise HodError(
            f"{engine} moves a probe's score by {errors[worst]:.2g}, "
            f"and {allowed[worst]:.2g} is allowed."
        )
    return float(errors[worst] / allowed[worst])
