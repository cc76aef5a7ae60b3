"""`Scorer` and the verdict in ONNX. The formulas are in scoring/."""

from collections.abc import Mapping, Sequence

import numpy as np

from hod_edge.deploy.export.builder import Tensor, joined
from hod_edge.deploy.export.search import nearest
from hod_edge.model.model import Model
from hod_edge.scoring.novelty import Cluster, Novelty
from hod_edge.scoring.patches import CURVATURE, HOTTEST, ONSET_SLOPE, PatchScorer

FLAGGED = -1  # the `label` of a flagged frame
TOLERANCE = 0.01  # of a score or heat, as a share of the threshold


def add_verdict(outputs: Mapping[str, Tensor], model: Model) -> None:
    """Declares `score`, `is_ood`, `label` and, with patches, `heat`, from the encoder's `outputs`.

    A graph cannot raise, so a frame that `Detector` would refuse to judge scores infinity.
    """
    scorer, tangents, builder = model.fp32.scorer, outputs["head"], outputs["head"].builder
    threshold = float(model.fp32.threshold)
    if scorer.novelty:
        tangents = joined([tangents, _novelty(outputs["features"], scorer.novelty)], 1)
    found = nearest(
        tangents, scorer.bank.tangents, scorer.curvature, scorer.k, TOLERANCE * threshold
    )
    score, sound = found.distances.op("Gather", [scorer.k - 1], axis=1), found.sound
    if patches := scorer.patches:
        heat, sound_patches = _heat(outputs["patches"], patches, TOLERANCE * threshold)
        heat = heat * builder.op("Gather", scorer.heat_gains, found.rows.op("Gather", [0], axis=1))
        sound = sound & sound_patches
        if patches.onset is not None:
            hottest, _ = heat.top(min(HOTTEST, patches.ignored.size), largest=True)
            peak = hottest.op("ReduceMean", axes=[1])
            rise = ((peak - float(patches.onset)) * ONSET_SLOPE).op("Relu").op("Min", peak)
            score = (score * score + rise * rise).op("Sqrt")

    score = score.where(sound, np.inf).reshape(-1)
    familiar = score.op("LessOrEqual", threshold)
    classes = np.searchsorted(model.classes, scorer.bank.labels).astype(np.int32)
    label = _majority(builder.op("Gather", classes, found.rows), scorer.k)
    builder.output("score", score, np.float32)
    builder.output("is_ood", familiar.op("Not"), bool)
    builder.output("label", label.where(familiar, np.int32(FLAGGED)), np.int32)
    if patches:
        grid = patches.ignored.shape
        builder.output("heat", heat.where(sound, np.inf).reshape(0, *grid), np.float32, *grid)


def _novelty(features: Tensor, novelty: Novelty) -> Tensor:
    """(n, rank) -> (n, 1). Infinite for features that are not finite, which the cap would hide."""
    balls = [cluster for cluster in novelty.clusters if not len(cluster.axes)]
    ellipsoids = [cluster for cluster in novelty.clusters if len(cluster.axes)]
    heights = joined([_heights(features, kind) for kind in (balls, ellipsoids) if kind], 0)
    lowest = heights.op("ReduceMin", axes=[0], keepdims=0).op("Min", float(novelty.cap))
    finite = features.squared_norm(keepdims=True).op("LessOrEqual", np.finfo(np.float32).max)
    return lowest.where(finite, np.inf)


def _heights(features: Tensor, clusters: Sequence[Cluster]) -> Tensor:
    """(n, rank) -> (clusters, n, 1). Means are subtracted first, so float32 is enough."""
    steps = features - np.stack([cluster.mean for cluster in clusters])[:, None]
    squares = steps.squared_norm(keepdims=True)
    if most := max(len(cluster.axes) for cluster in clusters):
        axes = np.stack([np.pad(c.axes.T, [(0, 0), (0, most - len(c.axes))]) for c in clusters])
        squares = (squares - (steps @ axes).squared_norm(keepdims=True)).op("Relu")
    scalars = np.array([(c.radius, c.slope, c.floor) for c in clusters], float)
    radii, slopes, floors = scalars.T[..., None, None]
    return ((squares.op("Sqrt") - radii) * slopes).op("Relu") + floors


def _heat(patches: Tensor, scorer: PatchScorer, resolution: float) -> tuple[Tensor, Tensor]:
    """(n, rows, columns, dim) -> the heat, (n, cells), and whether all of it is sound, (n, 1)."""
    cells, queries = scorer.ignored.size, patches.reshape(-1, scorer.tangents.shape[1])
    found = nearest(queries, scorer.tangents, CURVATURE, 1, resolution / scorer.weight, cells)
    weights = np.where(scorer.ignored.ravel(), 0.0, scorer.weight)
    heat = (found.distances.reshape(-1, cells) - float(scorer.offset)).op("Relu") * weights
    sound_cells = found.sound.cast(np.float32).reshape(-1, cells).sum(keepdims=True)
    return heat, sound_cells.op("Equal", float(cells))


def _majority(classes: Tensor, k: int) -> Tensor:
    """(n, k) int32 -> (n,): the commonest class, and of equals the nearest."""
    votes = classes.reshape(0, k, 1).op("Equal", classes.reshape(0, 1, k)).cast(np.float32).sum()
    _, winner = (votes - np.arange(k) / k).top(1, largest=True)
    return classes.op("GatherElements", winner, axis=1).reshape(-1)
