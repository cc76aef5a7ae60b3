"""A novelty cluster for images that the graph was not fitted on.

The graph keeps only the directions in which its own classes vary, and there everything else crowds
together: a ball around a new class would let in other strangers too. The class's own covariance
tells them apart, chiefly by the directions in which it hardly varies.
"""

from dataclasses import replace

import numpy as np

from hod_edge.frames.resize import resize
from hod_edge.scoring.novelty import Novelty

FEW = 20  # images that cannot show how their kind varies, without `jittered` views
_SHRINKAGE = 0.3  # of the mean variance
_FOLDS = 10
_DEPTH = 0.5  # of the threshold
_RIM = 0.12  # of the radius


def jittered(images: np.ndarray, count: int) -> np.ndarray:
    """`count` views of `images` in turn, each a little shifted, lighter or darker, and noisy."""
    rng, size = np.random.default_rng(0), images.shape[1]
    views = np.empty((count, size, size, 3), np.uint8)
    for place, strength in enumerate(rng.random(count)):
        top, bottom, left, right = (strength * rng.uniform(0, size / 16, 4)).astype(int)
        view = resize(images[place % len(images), top : size - bottom, left : size - right], size)
        change = view * rng.uniform(-0.1, 0.1) + rng.uniform(-8, 8) + rng.normal(0, 2, view.shape)
        views[place] = (view + strength * change).round().clip(0, 255)
    return views


def with_cluster(
    novelty: Novelty,
    label: str,
    features: np.ndarray,
    views: np.ndarray | None,
    threshold: float,
    rate: float,
) -> Novelty:
    """Add a cluster that takes in all but about `rate` of the images like these, and little else.

    Its coordinate is lowest for most of them, and rises by `threshold` across a narrow rim. `views`
    are the features of jittered copies, which stand in for the images that a handful lacks.
    """
    points = features if views is None else np.concatenate([features, views])
    mean, shape = _gaussian(points)
    # Images lie closer to a shape fitted on themselves than fresh ones will. Folds are runs,
    # because neighbours in a folder or a recording are often near-copies.
    fresh = []
    for fold in np.array_split(np.arange(len(points)), _FOLDS):
        fold_mean, fold_shape = _gaussian(np.delete(points, fold, axis=0))
        fresh.append(np.linalg.norm((points[fold] - fold_mean) @ fold_shape, axis=1))
    inner = np.quantile(np.concatenate(fresh), 1 - min(2 * rate, 0.5))
    if views is not None:  # each of a handful was picked, so none is an outlier
        inner = max(inner, np.linalg.norm((features - mean) @ shape, axis=1).max())
    spread = max(_RIM * inner, 1e-6) * novelty.weight / max(threshold, 1e-6)

    def longer(array: np.ndarray, row: object) -> np.ndarray:
        return np.array([*array, row], np.float32)

    return replace(
        novelty,
        means=longer(novelty.means, mean),
        centres=longer(novelty.centres, inner - novelty.onset * spread),
        spreads=longer(novelty.spreads, spread),
        labels=np.append(novelty.labels, label),
        shapes=longer(novelty.shapes, shape),
        depth=novelty.depth if len(novelty.shapes) else _DEPTH * threshold,
    )


def widened(novelty: Novelty, clusters: int, factor: float) -> Novelty:
    """With the last `clusters` reaching `factor` times as far."""
    shapes = novelty.shapes.copy()
    shapes[-clusters:] /= factor
    return replace(novelty, shapes=shapes)


def without_class(novelty: Novelty, label: str) -> Novelty:
    kept = novelty.labels != label
    return replace(
        novelty,
        means=novelty.means[kept],
        centres=novelty.centres[kept],
        spreads=novelty.spreads[kept],
        labels=novelty.labels[kept],
        shapes=novelty.shapes[kept[len(kept) - len(novelty.shapes) :]],
    )


def _gaussian(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and the matrix that whitens the shrunk covariance."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(features, rowvar=False)))
    return features.mean(0), axes / np.sqrt(variances + _SHRINKAGE * variances.mean() + 1e-10)
