"""That a model's parts fit together, checked whenever one is read or written."""

import numpy as np

from hod_edge.frames.pixels import is_region
from hod_edge.model.graph import check_graph
from hod_edge.model.model import Encodings, Model, Settings, Variant

MAX_INPUT_SIZE = 1024


def check_model(model: Model) -> None:
    """Raise ValueError, naming the part, if `model` could give a wrong verdict or none."""
    settings = model.settings
    _require("fp32" in model.variants, "there is no FP32 graph")
    for name in ("dim", "input_size", "k", "bank_size"):
        value = getattr(settings, name)
        _require(isinstance(value, int) and value > 0, f"{name} is {value!r}")
    _require(settings.input_size <= MAX_INPUT_SIZE, f"input_size is {settings.input_size}")
    _require(0 < settings.curvature < np.inf, f"curvature is {settings.curvature}")
    _require(is_region(settings.region), f"region is {settings.region}")
    _check_array("trained_on", model.trained_on, "u", (model.trained_on.size,))
    rate = settings.false_alarm_rate
    _require(0 < rate < 1, f"false_alarm_rate is {rate}")
    for name, variant in model.variants.items():
        _require(name.isalnum(), f"a variant is named {name!r}")
        check_graph(variant.graph)
        _check_variant(variant, settings)


def _check_variant(variant: Variant, settings: Settings) -> None:
    head, rank = settings.dim, 0
    if novelty := variant.novelty:
        clusters, rank = novelty.means.shape
        head -= 1
        _check_array("novelty means", novelty.means, "f", (max(clusters, 1), rank))
        _check_array("novelty centres", novelty.centres, "f", (clusters,))
        _check_array("novelty spreads", novelty.spreads, "f", (clusters,))
        _check_array("novelty labels", novelty.labels, "U", (clusters,))
        if added := len(novelty.shapes):
            _check_array("novelty shapes", novelty.shapes, "f", (min(added, clusters), rank, rank))
        positive = np.array([*novelty.spreads, novelty.weight, novelty.cap])
        finite = np.isfinite([*positive, novelty.onset, novelty.depth]).all()
        _require(novelty.depth >= 0, "the novelty depth is negative")
        _require(finite and (positive > 0).all(), "the novelty scale is not a positive number")
    for name in ("bank", "calibration", "probes"):
        _check_encodings(name, getattr(variant, name), head, rank)
    _check_array("scores", variant.scores, "f", (len(variant.calibration),))
    _require(settings.k <= len(variant.bank), f"k = {settings.k} is above the bank's size")


def _check_encodings(name: str, encodings: Encodings, head: int, rank: int) -> None:
    rows = len(encodings)
    _check_array(f"{name} head", encodings.head, "f", (rows, head))
    _check_array(f"{name} features", encodings.features, "f", (rows, rank))
    _check_array(f"{name} labels", encodings.labels, "U", (rows,))
    _check_array(f"{name} names", encodings.names, "U", (rows,))
    _check_array(f"{name} hashes", encodings.hashes, "u", (rows,))


def _check_array(name: str, array: np.ndarray, kind: str, shape: tuple[int, ...]) -> None:
    _require((array.dtype.kind, array.shape) == (kind, shape), f"{name}: wrong shape or type")
    if kind == "f":
        _require(array.itemsize == 4 and np.isfinite(array).all(), f"{name}: not finite float32")


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
