"""Checking an engine's outputs against those that the model keeps of its probe images."""

import numpy as np

from hod_edge import geometry
from hod_edge.backends.engines.precisions import variant_of
from hod_edge.errors import HodError
from hod_edge.model.model import Model
from hod_edge.model.probes import probe_images
from hod_edge.scoring.outputs import Encode, Outputs
from hod_edge.scoring.patches import CURVATURE, PatchScorer, peak
from hod_edge.scoring.scorer import Scorer

# As shares of the threshold. In INT8 the least change upstream tips roundings by a whole step.
_TOLERANCES = {"fp32": 0.03, "fp16": 0.03, "int8": 0.1}
_ROUNDING = 0.01  # of a probe's own score, which can be a thousand thresholds
# Far from the bank a head can move and keep its score, so this share of its move counts too.
_HEAD_MOVE = 1 / 3
# An average would hide one broken cell. FP16 moves single cells by up to a quarter of a threshold.
_CELL_MOVE = 1 / 15
_GROSS = 0.25  # of any output's length

_Errors = tuple[np.ndarray, np.ndarray]  # for each probe: the error, and the value that it is in


def check_probes(encode: Encode, model: Model, precision: str) -> float:
    """Raise if a probe's outputs have moved too far. Returns the most used of any tolerance."""
    variant, engine = model.variants[variant_of(precision)], f"The {precision.upper()} engine"
    scorer, outputs = variant.scorer, encode(probe_images(model.preprocessing.shape))
    for name, stored in vars(variant.probes).items():
        if not np.isfinite(values := getattr(outputs, name)).all():
            raise HodError(f"{engine} gives non-finite values.")
        if np.linalg.norm(values - stored) > _GROSS * np.linalg.norm(stored):
            raise HodError(f"{engine} gives the probes another {name!r} output than the CPU.")

    # Each on its own, since a score is only the higher of the two.
    evidence = {"score": _frame_errors(scorer, outputs, variant.probes)}
    if scorer.patches:
        evidence["heat"] = _patch_errors(scorer.patches, outputs.patches, variant.probes.patches)
    used = 0.0
    for name, (errors, sizes) in evidence.items():
        allowed = _TOLERANCES[precision] * variant.threshold + _ROUNDING * sizes
        worst = (errors / allowed).argmax()
        if errors[worst] > allowed[worst]:
            raise HodError(
                f"{engine} moves a probe's {name} by {errors[worst]:.2g}, "
                f"and {allowed[worst]:.2g} is allowed."
            )
        used = max(used, float(errors[worst] / allowed[worst]))
    return used


def heat_noise(scorer: PatchScorer, patches: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """For each image, how far its patches' errors would move a cell's heat near the threshold.

    Only the part of an error along the line to the nearest row counts. Wherever that row lies,
    rounding puts about 1 / dim of its variance there, so this needs no bank.
    """
    return np.sqrt((_moves(scorer, patches, exact) ** 2).mean(1) / patches.shape[3])


def _frame_errors(scorer: Scorer, outputs: Outputs, exact: Outputs) -> _Errors:
    def scores(outputs: Outputs) -> np.ndarray:
        """The score, and the novelty before its cap, which would hide any error in `features`."""
        novelty = scorer.novelty
        uncapped = novelty.uncapped(outputs.features) if novelty else np.zeros(len(outputs))
        return np.stack([scorer.search(outputs).distances[:, -1], uncapped])

    expected, moves = scores(exact), geometry.distance(outputs.head, exact.head, scorer.curvature)
    return np.abs(scores(outputs) - expected).sum(0) + _HEAD_MOVE * moves, np.abs(expected).max(0)


def _patch_errors(scorer: PatchScorer, patches: np.ndarray, exact: np.ndarray) -> _Errors:
    found, expected = (peak(scorer.heat(scorer.distances(each))) for each in (patches, exact))
    errors = np.abs(found - expected) + heat_noise(scorer, patches, exact)
    return np.maximum(errors, _CELL_MOVE * _moves(scorer, patches, exact).max(1)), expected


def _moves(scorer: PatchScorer, patches: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Of each watched cell, in units of heat: by the triangle inequality, a bound on its change."""
    return scorer.weight * geometry.distance(patches, exact, CURVATURE)[:, ~scorer.ignored]
