"""The novelty coordinate: how far an image's whitened features lie outside every known cluster.

A head trained to tell a few classes apart discards whatever else is in the picture, and with it
the evidence that the picture is of something else altogether. The last of the `dim` coordinates
keeps that evidence. Its clusters lie outside the graph, so they can change without a new engine.

    d        = features - mean
    distance = sqrt(|d|^2 - |axes d|^2)
    height   = floor + max(slope * (distance - radius), 0)
    novelty  = min(cap, the lowest height of any cluster)
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hod_edge import geometry
from hod_edge.search.index import LorentzIndex

FITTED = 0  # the `addition` of whatever the fit made

_ONSET = (
    0.5  # spreads inside the median distance, at which a fitted cluster's height starts to rise
)
_BALANCE = 1.5
_CAP = 4.0  # as a hyperbolic radius
_MOST_AXES = 16
_SHRINKAGE = 0.3  # of the mean variance


@dataclass(frozen=True, eq=False)
class Cluster:
    """An ellipsoid of familiar features. Without `axes` it is a ball."""

    label: str
    mean: np.ndarray  # (rank,) float32
    axes: np.ndarray  # (any, rank) float32: orthogonal, each shorter than 1
    radius: float
    slope: float
    floor: float = 0.0
    addition: int = FITTED  # counts the updates; its bank rows carry the same number

    def distances(self, features: np.ndarray) -> np.ndarray:
        return Novelty((self,), np.inf).distances(features)[:, 0]


class Packed(NamedTuple):
    """Clusters as arrays. Those of cluster c are ``axes[starts[c]:starts[c + 1]]``."""

    means: np.ndarray
    axes: np.ndarray
    starts: np.ndarray
    radii: np.ndarray
    slopes: np.ndarray
    floors: np.ndarray


@dataclass(frozen=True, eq=False)
class Novelty:
    clusters: tuple[Cluster, ...]
    cap: float

    def coordinate(self, features: np.ndarray) -> np.ndarray:
        """(n, rank) -> (n,) float32."""
        return np.minimum(self.uncapped(features), self.cap).astype(np.float32)

    def uncapped(self, features: np.ndarray) -> np.ndarray:
        packed = self.packed
        rises = packed.slopes * (self.distances(features) - packed.radii)
        return (packed.floors + np.maximum(rises, 0)).min(1)

    def distances(self, features: np.ndarray) -> np.ndarray:
        """(n, rank) -> (n, clusters), as one matrix product. Its terms cancel, hence float64."""
        points, (matrix, offsets), count = features.astype(float), self._terms, len(self.clusters)
        products = points @ matrix - offsets
        squares = (points * points).sum(1, keepdims=True) - 2 * products[:, :count]
        if products.shape[1] > count:
            # Column count - 1 is no axis, and only gives the running sums a start.
            sums = np.square(products[:, count - 1 :]).cumsum(1)
            squares -= np.diff(sums[:, self.packed.starts])
        return np.sqrt(np.maximum(squares, 0))

    @cached_property
    def packed(self) -> Packed:
        means, axes, *scalars = zip(
            *((c.mean, c.axes, c.radius, c.slope, c.floor) for c in self.clusters), strict=True
        )
        starts = np.cumsum([0, *map(len, axes)])
        return Packed(np.stack(means), np.concatenate(axes), starts, *np.array(scalars))

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.packed)

    @cached_property
    def _terms(self) -> tuple[np.ndarray, np.ndarray]:
        means, axes = self.packed.means.astype(float), self.packed.axes.astype(float)
        own_means = means.repeat(np.diff(self.packed.starts), axis=0)
        offsets = np.r_[(means * means).sum(1) / 2, (axes * own_means).sum(1)]
        return np.concatenate([means, axes]).T, offsets


def ball(label: str, mean: np.ndarray, radius: float, slope: float = 1.0) -> Cluster:
    return Cluster(label, mean, np.empty((0, len(mean)), np.float32), float(radius), float(slope))


def gaussian(label: str, features: np.ndarray) -> Cluster:
    """A cluster whose distance is the Mahalanobis distance to `features`, up to a factor.

    The covariance is that of probabilistic PCA, shrunk: a few principal axes of variance v over an
    even floor f. Along each, a step counts sqrt(f / (v + f)) times.
    """
    mean = features.mean(0)
    _, lengths, axes = np.linalg.svd(features - mean, full_matrices=False)
    variances, count = lengths**2 / len(features), min(_MOST_AXES, len(features) // 4)
    floor = (variances[count:].sum() + _SHRINKAGE * variances.sum()) / len(mean) + 1e-12
    axes = axes[:count] * np.sqrt(variances / (variances + floor))[:count, None]
    return Cluster(label, mean, axes.astype(np.float32), 0.0, 1.0)


def class_balls(features: np.ndarray, groups: np.ndarray, labels: np.ndarray) -> Novelty:
    """One ball for each of the `groups` of training `features`, still to be `scaled`.

    Each slope is 1 / the group's relative size, so the height is a distance in units of that size.
    """
    members = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    means = np.stack([features[rows].mean(0) for rows in members])
    means[:, -1] = 0  # the last feature is the length of what the others leave out
    own = [
        np.linalg.norm(features[r] - mean, axis=1) + 1e-6
        for r, mean in zip(members, means, strict=True)
    ]
    # The square root keeps a loose class from swallowing the look-alikes of tight ones.
    sizes = np.sqrt([*map(np.median, own)] / np.median(np.concatenate(own))).clip(0.7, 1.4)
    balls = zip(members, means, sizes, strict=True)
    return Novelty(
        tuple(ball(str(labels[r[0]]), mean, 0, 1 / size) for r, mean, size in balls), np.inf
    )


def scaled(
    balls: Novelty, held_out: np.ndarray, weight: float, curvature: float, rate: float
) -> Novelty:
    """`balls` with a height of ``weight * ((h - median) / spread + 1/2)`` in place of h.

    `held_out` are the heights h of images that they were not fitted on, and the spread is from
    their median to their 90th percentile. `rate` is the false-alarm rate.
    """
    median, ninetieth, tail = np.quantile(held_out, [0.5, 0.9, 1 - rate]).tolist()
    spread, cap = max(ninetieth - median, 0.05 * median, 1e-6), _CAP / curvature**0.5
    onset = median - _ONSET * spread
    # Familiar images near the cap would leave nothing room to score above them.
    slope = min(weight / spread, cap / max(6 * spread, 3 * (tail - onset)))
    clusters = (replace(c, radius=onset / c.slope, slope=slope * c.slope) for c in balls.clusters)
    return Novelty(tuple(clusters), cap)


def balancing_weight(
    heads: Sequence[tuple[np.ndarray, np.ndarray]], k: int, curvature: float = 1.0
) -> float:
    """The weight at which an unusual novelty counts for a little more than an unusual head.

    `heads` holds, for each fold, the head outputs of a bank and of held-out images. How tightly a
    head packs its classes varies a hundredfold between data sets, so no fixed weight suits all.
    """
    found = (LorentzIndex(bank, curvature, "cpu").search(held, k)[0][:, -1] for bank, held in heads)
    unusual = max(float(np.quantile(np.concatenate(list(found)), 0.9)), 0.02)
    # At radius r, a step across the ray is sinh(r) / r times as long as it looks.
    radius = float(np.median(geometry.radius(heads[0][0], curvature)))
    return float(_BALANCE * unusual * radius / np.sinh(radius) / (1 + _ONSET))
