"""Comparing the whole path that frames take on a GPU with the CPU's. It needs no onnxruntime."""

from dataclasses import replace

import numpy as np

from hod_edge.backends.cuda_pipeline import Pipeline
from hod_edge.backends.engines.precisions import variant_of
from hod_edge.backends.engines.probing import check_probes
from hod_edge.errors import HodError
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.yuv import yuv_frame
from hod_edge.model.model import Model, Variant
from hod_edge.model.probes import probe_images
from hod_edge.scoring.outputs import Outputs
from hod_edge.scoring.patches import CURVATURE, PatchScorer
from hod_edge.search.index_cuda import check_neighbours

_NOVELTY_ROUNDING = 0.005  # of the threshold: the kernel's float32 against the scorer's float64
_LONGEST_STEP = 2.0  # in range for the search, however little the patches weigh


def check_pipeline(pipeline: Pipeline, model: Model, precision: str) -> float:
    """Raise at the first stage that differs. Returns the share of its tolerance the engine used."""
    variant, shape = model.variants[variant_of(precision)], model.preprocessing.shape
    scorer, frames = variant.scorer, _frames(probe_images(shape))
    with pipeline.resize.unmasked():  # as the probes are stored
        results = pipeline.run(frames, *pipeline.engine.tensors)
    if not np.array_equal(results["images"], [frame.resized(shape) for frame in frames]):
        raise HodError("The GPU's resize differs from the CPU's.")
    if model.preprocessing.ignored is not None:  # a probe has no black of its own
        painted = pipeline.run(frames[:1], "images")["images"][0]
        if not np.array_equal(painted, model.preprocessing.paint(frames[0].resized(shape))):
            raise HodError("The GPU ignores other pixels than the CPU.")
    outputs = pipeline.outputs(results)
    used = check_probes(lambda images: outputs[: len(images)], model, precision)
    near = _near_clusters(variant)
    if scorer.patches:
        near = replace(near, patches=_near_rows(scorer.patches, variant.threshold, len(near)))
    found = np.concatenate([results["found"], pipeline.search(near)])
    _check_searches(*pipeline.scorer.split(found), outputs + near, variant)
    return used


def _check_searches(
    of_frames: np.ndarray, of_cells: np.ndarray, outputs: Outputs, variant: Variant
) -> None:
    scorer, slack = variant.scorer, _NOVELTY_ROUNDING * variant.threshold
    queries, bank = scorer.embed(outputs), scorer.bank.tangents
    check_neighbours(of_frames, scorer.search(outputs), queries, bank, scorer.curvature, slack)
    if patches := scorer.patches:
        queries = outputs.patches.reshape(of_cells.size, -1)
        found, expected = of_cells.reshape(-1, 1), patches.index.search(queries, 1)
        check_neighbours(found, expected, queries, patches.tangents, CURVATURE)


def _frames(probes: np.ndarray) -> list[Pixels]:
    """Frames that resize to exactly the probes, and then some that need fractional weights."""
    frames = list(map(Pixels, probes))
    frames[1] = Pixels(probes[1].repeat(2, 0).repeat(3, 1))
    frames[2] = Pixels(probes[2][..., ::-1].copy(), bgr=True)
    frames[3] = Pixels(probes[3].astype(np.uint16) * 257)
    noise = np.random.default_rng(0).integers(
        4096, size=(45, 3 * len(probes[0]) + 1, 4), dtype="u2"
    )
    frames += [Pixels(noise, True, (200, 3900)), Pixels(probes[-1][3:, 1:, :1])]
    return frames + _yuv_frames()


def _yuv_frames() -> list[Pixels]:
    """Noise, of which much is clipped: plain, cropped at odd offsets, and turned."""
    noise = np.random.default_rng(0).integers(256, size=(72, 64), dtype="u1")
    nv12 = yuv_frame(noise, "nv12", 61, 48, matrix="bt709").array
    i420 = yuv_frame(noise, "i420", 64, 48, full_range=True).array
    yuyv = yuv_frame(noise, "yuyv", 32, 72, matrix="bt2020").array
    return [Pixels(nv12), Pixels(i420[3:, 5:]), Pixels(yuyv.transpose()[::-1, 1:])]


def _near_clusters(variant: Variant) -> Outputs:
    """Bank rows' heads, with features halfway up their clusters' slopes.

    The probes lie far from every cluster, where the novelty coordinate is only its cap.
    """
    probes, bank, novelty = variant.probes, variant.scorer.bank, variant.scorer.novelty
    heads, rng = bank.tangents[:, : probes.head.shape[1]], np.random.default_rng(0)
    if novelty is None:
        return replace(probes, head=heads[rng.integers(len(bank), size=len(probes))])
    places = np.linspace(0, len(novelty.clusters) - 1, len(probes) - 1).astype(int)
    rows, features = [], []
    for place in (*places, np.diff(novelty.packed.starts).argmax()):
        cluster = novelty.clusters[place]
        step = rng.normal(size=len(cluster.mean)) + 3 * cluster.axes.sum(0)
        distance = cluster.radius + variant.threshold / 2 / cluster.slope
        unit = cluster.distances((cluster.mean + step)[None])[0]
        features.append(cluster.mean + step * max(distance, 0) / unit)
        rows.append(
            ((bank.labels == cluster.label) & (bank.additions == cluster.addition)).argmax()
        )
    return replace(probes, head=heads[rows], features=np.array(features, np.float32))


def _near_rows(patches: PatchScorer, threshold: float, count: int) -> np.ndarray:
    """`count` grids of patches around the bank's rows, from no heat to twice the threshold.

    The probes' patches lie far from most rows, and would not miss them.
    """
    rng, (rows, dim) = np.random.default_rng(0), patches.tangents.shape
    cells = count * patches.ignored.size
    steps = rng.normal(size=(cells, dim))
    lengths = rng.uniform(0, patches.offset + 2 * threshold / patches.weight, (cells, 1))
    steps *= np.minimum(lengths, _LONGEST_STEP) / np.linalg.norm(steps, axis=1, keepdims=True)
    points = patches.tangents[np.linspace(0, rows - 1, cells).round().astype(int)] + steps
    return points.astype(np.float32).reshape(count, *patches.ignored.shape, dim)
