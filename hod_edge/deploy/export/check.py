"""Comparing an exported graph, on onnxruntime as it comes, with what `Detector` computes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from hod_edge.backends.cpu import CpuEncoder
from hod_edge.deploy.export.graph import preprocessing_graph, scoring_graph
from hod_edge.deploy.export.scoring import FLAGGED, TOLERANCE
from hod_edge.detector.verdict import Neighbour, majority_label
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.resize import Shape, resize
from hod_edge.model.model import Model, Variant
from hod_edge.model.probes import probe_images
from hod_edge.scoring.outputs import Outputs
from hod_edge.search.selection import spread

_MOST_OF_A_KIND = 48  # held-out images, challenges or clusters
_MOST_RELABELLED = 0.02  # of the inputs: rounding can swap two neighbours, and so tip a vote
_MOST_REROUNDED = 0.001  # of the resize's samples, by one level, where its sums outgrow float32
_BATCH_BYTES = 1 << 20

Arrays = Mapping[str, np.ndarray]


def check_export(graph: bytes, model: Model, frame: Shape | None = None) -> float:
    """Raise if `graph` is not `model`. Returns the largest error, as a share of the threshold.

    The whole graph runs on the probe images. Those lie far from all that is familiar, so its
    scoring nodes also run alone, on stored outputs near the threshold.
    """
    preprocessing, probes = model.preprocessing, probe_images(model.preprocessing.shape)
    if frame:
        images = np.stack([resize(probe, frame) for probe in probes[[0, -1]]])
        images ^= np.random.default_rng(0).integers(32, size=images.shape, dtype=np.uint8)
        pixels = np.stack([preprocessing(Pixels(image)) for image in images])
    else:
        images, pixels = probes, preprocessing.paint(probes.copy())
    errors = np.abs(run(preprocessing_graph(model, frame), {"images": images})["pixels"] - pixels)
    if not (errors.max() <= 1 and errors.mean() <= _MOST_REROUNDED):
        raise _differs("resizes a frame differently")

    whole = _compare(run(graph, {"images": images}), CpuEncoder(model.fp32.graph)(pixels), model)
    near = _near_the_threshold(model.fp32)
    inputs = {name: array for name, array in vars(near).items() if array.size}
    return max(whole, _compare(run(scoring_graph(model), inputs), near, model))


def run(graph: bytes, inputs: Arrays) -> Arrays:
    """A graph's outputs by name."""
    import onnxruntime

    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    count, size = len(next(iter(inputs.values()))), sum(a[0].nbytes for a in inputs.values())
    results, step = defaultdict(list), min(max(_BATCH_BYTES // size, 1), 8)
    for start in range(0, count, step):
        batch = {name: array[start : start + step] for name, array in inputs.items()}
        for output, array in zip(session.get_outputs(), session.run(None, batch), strict=True):
            results[output.name].append(array)
    return {name: np.concatenate(arrays) for name, arrays in results.items()}


def _compare(results: Arrays, outputs: Outputs, model: Model) -> float:
    scorer, threshold = model.fp32.scorer, model.fp32.threshold
    judged, worst = scorer.judge(outputs), 0.0
    for name, expected in (("score", judged.scores), ("heat", judged.heat)):
        if expected is not None:
            scale = np.maximum(expected, max(threshold, 1e-30))  # far above it, errors are relative
            error = float((np.abs(results[name] - expected) / scale).max())
            if not error <= TOLERANCE:
                raise _differs(f"moves a {name} by {error:.1%} of the threshold")
            worst = max(worst, error)

    flagged, classes = results["score"] > threshold, model.classes
    if not np.array_equal(results["is_ood"], flagged):
        raise _differs("flags other frames")
    voters = scorer.bank.labels[judged.nearest.rows].tolist()
    labels = [majority_label(tuple(Neighbour(label, "", 0) for label in row)) for row in voters]
    expected = np.where(flagged, FLAGGED, np.searchsorted(classes, labels))
    if np.mean(results["label"] != expected) > _MOST_RELABELLED:
        raise _differs("names other classes")
    return worst


def _near_the_threshold(variant: Variant) -> Outputs:
    """Held-out images from familiar to flagged, challenges, and points on the clusters' slopes."""
    held_out, challenges = variant.held_out, variant.challenges.outputs
    by_score = np.argsort(held_out.scores)[::-1]
    outputs = held_out.images.outputs[by_score[spread(len(held_out), _MOST_OF_A_KIND)]]
    outputs += challenges[spread(len(challenges), _MOST_OF_A_KIND)] + _on_slopes(variant)
    patches, rng = variant.scorer.patches, np.random.default_rng(0)
    if patches is None:
        return outputs
    # Only an image's hottest patches are stored. Bank rows, which have no heat, fill the grid.
    rows = rng.integers(len(patches.tangents), size=(len(outputs), patches.ignored.size))
    grids, watched = patches.tangents[rows], np.flatnonzero(~patches.ignored)
    for grid, (hottest,) in zip(grids, outputs.patches, strict=True):
        grid[rng.choice(watched, len(hottest), replace=False)] = hottest
    return replace(outputs, patches=grids.reshape(-1, *variant.probes.patches.shape[1:]))


def _on_slopes(variant: Variant) -> Outputs:
    """A row of each cluster, moved towards a familiar image until it is half a threshold up."""
    bank, novelty, held_out = variant.scorer.bank, variant.scorer.novelty, variant.held_out
    if novelty is None:
        return held_out.images.outputs[:0]
    clusters = [novelty.clusters[c] for c in spread(len(novelty.clusters), _MOST_OF_A_KIND)]
    outputs = held_out.images.outputs[np.full(len(clusters), held_out.scores.argmin())]
    for cluster, head, features in zip(clusters, outputs.head, outputs.features, strict=True):
        own = (bank.labels == cluster.label) & (bank.additions == cluster.addition)
        head[:] = bank.tangents[own.argmax(), :-1]
        wanted = max(cluster.radius + variant.threshold / 2 / cluster.slope, 0)
        share = wanted / max(cluster.distances(features[None])[0], 1e-6)
        features[:] = cluster.mean + share * (features - cluster.mean)
    return outputs


def _differs(how: str) -> HodError:
    return HodError(
        f"The exported graph {how}, compared with the detector, so nothing was written. "
        "Use hod_edge.Detector for this model."
    )
