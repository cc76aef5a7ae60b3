"""That a model's parts fit together, checked whenever one is read or written."""

import math
from dataclasses import fields

import numpy as np

from hod_edge.frames.appearance import BLOCKS, Appearance
from hod_edge.frames.pixels import is_region
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.frames.resize import Shape
from hod_edge.model.graph import Signature, check_graph, signature
from hod_edge.model.model import FOCUSES, PRECISIONS, Model, Variant
from hod_edge.model.probes import PROBE_COUNT
from hod_edge.scoring.novelty import Novelty
from hod_edge.scoring.patches import STORED, PatchScorer
from hod_edge.search.index import MAX_RADIUS

MAX_INPUT_SIZE = 1024


def check_model(model: Model) -> None:
    """Raise ValueError, naming the part, if `model` could give a wrong verdict or none."""
    settings = model.settings
    _require({"fp32"} <= model.variants.keys() <= {"fp32", "int8"}, "the list of variants")
    for field in fields(settings):
        _require(type(getattr(settings, field.name)) is field.type, field.name)
    _require(settings.focus in FOCUSES, "focus")
    _require(settings.bank_size > 0, "bank_size")
    _require(0 < settings.false_alarm_rate < 1, "false_alarm_rate")
    _require({model.precision, *model.refused} <= {None, *PRECISIONS}, "precision")
    _require(type(model.threshold_by_hand) is bool, "threshold_by_hand")
    texts = (model.last_change, *model.strays, *model.refused.values())
    _require(all(isinstance(text, str) for text in texts), "a text")
    _check_array("trained_on", model.trained_on, "u", model.trained_on.size)
    _check_preprocessing(model.preprocessing)
    for variant in model.variants.values():
        _check_variant(variant, model.preprocessing.shape, model.dim)


def _check_preprocessing(preprocessing: Preprocessing) -> None:
    shape, (black, white) = preprocessing.shape, preprocessing.levels
    sound = all(type(side) is int and 0 < side <= MAX_INPUT_SIZE for side in shape)
    _require(sound and len(shape) == 2, "the input size")
    _require(is_region(preprocessing.region), "region")
    _require(type(black) is type(white) is int and 0 <= black < white <= 65535, "levels")
    _require(preprocessing.aspect is None or 0 < preprocessing.aspect < math.inf, "aspect")
    if preprocessing.ignored is not None:
        _check_array("the mask", preprocessing.ignored, "b", *shape)
        _require(preprocessing.ignored_share < 1, "a mask of everything")


def _check_variant(variant: Variant, shape: Shape, dim: int) -> None:
    scorer, bank, held_out = variant.scorer, variant.scorer.bank, variant.held_out
    rank = _checked_rank(scorer.novelty) if scorer.novelty else 0
    head = dim - 1 if rank else dim
    expected: Signature = {"images": ("uint8", (None, *shape, 3))}
    expected["head"] = "float32", (None, head)
    if rank:
        expected["features"] = "float32", (None, rank)
    whole = stored = 0, 0, 0
    if scorer.patches:
        whole, stored = _checked_patch_shapes(scorer.patches)
        expected["patches"] = "float32", (None, *whole)
    check_graph(variant.graph)
    _require((found := signature(variant.graph)) == expected, f"the graph's signature, {found},")

    _require(0 <= variant.threshold < math.inf, "the threshold")
    _require(0 <= variant.stray_share < 1, "stray_share")
    _require(0 < scorer.curvature < math.inf, "curvature")
    _require(type(scorer.k) is int and 0 < scorer.k <= len(bank), "k")
    _check_array("the bank", bank.tangents, "f", len(bank), dim)
    _require(
        np.linalg.norm(bank.tangents, axis=1).max() <= MAX_RADIUS / scorer.curvature**0.5,
        "the bank",
    )
    _check_array("the bank's additions", bank.additions, "i", len(bank))
    for images, count in ((bank, len(bank)), (held_out.images, len(held_out))):
        _check_array("labels", images.labels, "U", count)
        _check_array("names", images.names, "U", count)
        _check_array("hashes", images.hashes, "u", count)
    _check_array("scores", held_out.scores, "f", len(held_out))
    _check_array("weights", held_out.weights, "f", len(held_out))
    _require(held_out.weights.min() > 0 and held_out.weights.max() <= 1, "weights")
    _check_array("kinds", variant.challenges.kinds, "U", len(variant.challenges))
    _check_array("the nuisance scores", variant.nuisance, "f", variant.nuisance.size)
    if variant.appearance:
        _check_appearance(variant.appearance)
    for name, outputs, count, patches in (
        ("probes", variant.probes, PROBE_COUNT, whole),
        ("held-out images", held_out.images.outputs, len(held_out), stored),
        ("challenges", variant.challenges.outputs, len(variant.challenges), stored),
    ):
        _check_array(f"the head of the {name}", outputs.head, "f", count, head)
        _check_array(f"the features of the {name}", outputs.features, "f", count, rank)
        _check_array(f"the patches of the {name}", outputs.patches, "f", count, *patches)


def _check_appearance(usual: Appearance) -> None:
    measures = usual.contrast, usual.sharpness, usual.textured, usual.backdrop
    _require(all(0 <= measure < math.inf for measure in measures), "the appearance")
    if usual.layout is not None:
        _check_array("the layout", usual.layout, "f", BLOCKS, BLOCKS)
        _require(usual.layout.min() >= 0, "the layout")


def _checked_rank(novelty: Novelty) -> int:
    rank = novelty.clusters[0].mean.size
    _require(0 < novelty.cap < math.inf, "the novelty cap")
    for cluster in novelty.clusters:
        _check_array("a cluster's mean", cluster.mean, "f", rank)
        _check_array("a cluster's axes", cluster.axes, "f", len(cluster.axes), rank)
        finite = all(map(math.isfinite, (cluster.radius, cluster.slope, cluster.floor)))
        typed = isinstance(cluster.label, str) and type(cluster.addition) is int
        _require(finite and typed and cluster.slope > 0 >= cluster.floor, "a cluster")
    return rank


def _checked_patch_shapes(patches: PatchScorer) -> tuple[tuple[int, int, int], ...]:
    """Of one image's patches: as the graph gives them, and as they are stored."""
    (count, dim), (rows, columns) = patches.tangents.shape, patches.ignored.shape
    _check_array("the patch bank", patches.tangents, "f", count, dim)
    _require(np.linalg.norm(patches.tangents, axis=1).max() <= MAX_RADIUS, "the patch bank")
    _check_array("the patch bank's labels", patches.labels, "U", count)
    _check_array("the ignored cells", patches.ignored, "b", rows, columns)
    _require(watched := int((~patches.ignored).sum()), "a mask of every cell")
    _require(0 <= patches.offset < math.inf and 0 < patches.weight < math.inf, "the heat's scale")
    _require(patches.onset is None or 0 <= patches.onset < math.inf, "the patches' onset")
    return (rows, columns, dim), (1, min(watched, STORED), dim)


def _check_array(name: str, array: np.ndarray, kind: str, *shape: int) -> None:
    _require((array.dtype.kind, array.shape) == (kind, shape), f"the shape or type of {name}")
    if kind == "f" and not (array.dtype == np.float32 and np.isfinite(array).all()):
        raise ValueError(f"{name}: not finite float32")


def _require(holds: object, part: str) -> None:
    if not holds:
        raise ValueError(f"{part} is not valid")
