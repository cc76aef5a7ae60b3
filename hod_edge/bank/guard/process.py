"""A sparse Gaussian process from embeddings to class codes, which stands in for a trained encoder.

Its posterior mean is the head: at a class's code for the members of that class, and between the
codes for look-alikes. Its posterior variance is the one feature, from which the novelty coordinate
is computed. With m landmarks z, training points x and their codes Y:

    k(a, b) = (1 + |a - b|) exp(-|a - b|)         Matérn 3/2, with k(a, a) = 1
    f(a)    = k(a, z) k(z, z)^(-1/2)              Nyström features; F = f(x), S = F'F
    head    = f (S + noise)^-1 F'Y
    feature = sqrt(-log(f S (S + noise)^-1 f'))   the logarithm is that of 1 - variance
"""

from dataclasses import dataclass

import numpy as np

from hod_edge.scoring.outputs import Outputs
from hod_edge.search.selection import select_rows
from hod_edge.statistics.outliers import squared_distances

_LANDMARKS, _MOST_LANDMARKS = 256, 2048  # and between these, two for each class
_MOST_HEAD = 63  # dimensions, beside the novelty coordinate
_REACH = 1.5  # of each of those, which keeps any head within the radius that a search accepts
_NOISE = 0.1
_DAMPED = 32  # directions in which a class varies most
_SHRINKAGE = 10.0  # of the mean variance: a full whitening would bring out the noise
_GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, rank rows so that any first few lie evenly
_BATCH = 1024
_TINY = np.finfo(float).tiny


def log_polar(embeddings: np.ndarray) -> np.ndarray:
    """(n, width) -> (n, width + 1) float64: the direction, then the logarithm of the length.

    Distances become relative to length, so a faint embedding is not near every other faint one.
    Unlike plain normalising, this still tells an embedding from ten times itself.
    """
    peaks = np.abs(embeddings).max(1, keepdims=True).astype(float).clip(_TINY)
    scaled = embeddings / peaks  # so that no square overflows
    lengths = np.linalg.norm(scaled, axis=1, keepdims=True).clip(1)
    return np.concatenate([scaled / lengths, np.log(peaks) + np.log(lengths)], axis=1)


@dataclass(frozen=True, eq=False)
class GaussianProcess:
    """Of `log_polar` points. The names of its fields are part of a guard's file."""

    centre: np.ndarray  # (width + 1,) float64, as is `spread`; the rest are float32
    spread: np.ndarray  # (1,): the usual distance from the mean of a class
    damping: np.ndarray  # (axes, width + 1): orthogonal, each shorter than 1
    landmarks: np.ndarray  # (m, width + 1)
    head: np.ndarray  # (m, dim - 1)
    explained: np.ndarray  # (m, m): |k(a, z) explained|^2 = 1 - variance

    @classmethod
    def fit(cls, points: np.ndarray, classes: np.ndarray, codes: np.ndarray) -> "GaussianProcess":
        """`classes` has, for each point, the number of its row in `codes`."""
        rng, centre = np.random.default_rng(0), points.mean(0)
        means, members = _means(points, classes)
        residuals = points - means[members]
        damping = _damping(residuals, rng)
        lengths = np.linalg.norm(_damped(residuals, damping), axis=1)
        spread = np.median(lengths[lengths > 0]) if lengths.any() else 1.0
        points = _damped(points - centre, damping) / spread

        count = int(np.clip(2 * len(means), _LANDMARKS, _MOST_LANDMARKS))
        seeds = select_rows(classes, np.arange(len(points)) * _GOLDEN % 1, count)
        landmarks = k_means(points, seeds)[0].astype(np.float32)
        values, vectors = np.linalg.eigh(_kernel(landmarks.astype(float), landmarks))
        nystrom = vectors / np.sqrt(values.clip(1e-6))
        features = _kernel(points, landmarks) @ nystrom
        values, vectors = np.linalg.eigh(features.T @ features)
        values, basis = values.clip(0), nystrom @ vectors
        head = basis / (values + _NOISE) @ (vectors.T @ (features.T @ codes[classes]))
        explained = basis * np.sqrt(values / (values + _NOISE))
        head, explained = head.astype(np.float32), explained.astype(np.float32)
        return cls(centre, np.array([spread]), damping, landmarks, head, explained)

    @property
    def width(self) -> int:
        return len(self.centre) - 1

    def __call__(self, points: np.ndarray) -> Outputs:
        starts = range(0, len(points), _BATCH)
        return Outputs.joined(self._outputs(points[start : start + _BATCH]) for start in starts)

    def _outputs(self, points: np.ndarray) -> Outputs:
        kernel = _kernel(_damped(points - self.centre, self.damping) / self.spread, self.landmarks)
        explained = np.square(kernel @ self.explained).sum(1, keepdims=True).clip(_TINY, 1)
        head, feature = (kernel @ self.head).clip(-_REACH, _REACH), np.sqrt(-np.log(explained))
        return Outputs.named(head.astype(np.float32), feature.astype(np.float32))


def class_codes(count: int) -> np.ndarray:
    """A unit vector for each class: orthogonal if there is room, and else nearly so."""
    if count <= _MOST_HEAD:
        return np.eye(count)
    codes = np.random.default_rng(0).standard_normal((count, _MOST_HEAD))
    return codes / np.linalg.norm(codes, axis=1, keepdims=True)


def k_means(
    points: np.ndarray, seeds: np.ndarray, rounds: int = 3
) -> tuple[np.ndarray, np.ndarray]:
    """The centres that grow from the rows `seeds`, and the number of each point's."""
    centres, members = _means(points, squared_distances(points, points[seeds]).argmin(1))
    for _ in range(rounds - 1):
        centres, members = _means(points, squared_distances(points, centres).argmin(1))
    return centres, members


def _means(points: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    found, members = np.unique(groups, return_inverse=True)
    return np.stack([points[groups == group].mean(0) for group in found]), members


def _kernel(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    distances = np.sqrt(squared_distances(points, landmarks.astype(float)))
    return (1 + distances) * np.exp(-distances)


def _damping(residuals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Axes along which a step counts sqrt(floor / (variance + floor)) times once `_damped`."""
    basis = rng.standard_normal((residuals.shape[1], _DAMPED))
    for _ in range(3):  # subspace iteration
        basis = np.linalg.qr(residuals.T @ (residuals @ basis))[0]
    along = residuals @ basis
    variances, turn = np.linalg.eigh(along.T @ along / len(along))
    floor = _SHRINKAGE * np.square(residuals).mean() + _TINY
    lengths = np.sqrt(1 - np.sqrt(floor / (variances.clip(0) + floor)))
    return (basis @ turn * lengths).T.astype(np.float32)


def _damped(points: np.ndarray, damping: np.ndarray) -> np.ndarray:
    return points - points @ damping.T @ damping
