"""Mahalanobis and relative Mahalanobis distance (Ren et al. 2021), in float64.

The interface is that of the `ood-detection` package. So are the values, wherever there are enough
samples to estimate a covariance; elsewhere it is shrunk, and the scores stay meaningful.
"""

import numpy as np
from numpy.typing import ArrayLike

from hod_edge.errors import HodError

_SAMPLES_PER_DIMENSION = 10  # with fewer, the smallest eigenvalues are far too small
_SINGULAR = 1e-10  # smallest eigenvalue over largest; rounding to float32 stays below this
_LEAST_SHRINKAGE = 1e-6


class OODMetric:
    """One Gaussian per class, with a shared covariance, against one for all the data.

    Args:
        train_embedding: (n, dim).
        train_labels: (n,) of any sortable values, from at least two classes.

    Attributes:
        classes: The distinct labels, sorted.
        means: (classes, dim), in that order.
        covariance: (dim, dim), within classes.
        means_bg: (1, dim).
        covariance_bg: (dim, dim), `covariance` plus the covariance between classes.
    """

    def __init__(self, train_embedding: ArrayLike, train_labels: ArrayLike) -> None:
        self.means, self.covariance = compute_mean_and_covariance(train_embedding, train_labels)
        self.classes, counts = np.unique(np.asarray(train_labels), return_counts=True)
        if len(self.classes) < 2:
            raise HodError(
                "With one class the relative distance is 0 for every input. "
                "Give two or more classes, or use compute_mahalanobis_distance."
            )
        shares = counts / counts.sum()
        self.means_bg = shares[None] @ self.means
        # Shrinking each covariance apart would make them differ where the data says nothing, and
        # that difference would drown the score.
        offsets = self.means - self.means_bg
        self.covariance_bg = self.covariance + (offsets.T * shares) @ offsets

        # The two Gaussians then agree outside the span of the class means, so score within it.
        whitening = _whitening(self.covariance)
        _, spreads, axes = np.linalg.svd(
            np.sqrt(shares)[:, None] * offsets @ whitening, full_matrices=False
        )
        self._projection = whitening @ axes.T
        self._centres = offsets @ self._projection
        self._precision_bg = 1 / (1 + spreads**2)

    def compute_rmd(self, embedding: ArrayLike) -> np.ndarray:
        """(n, dim) -> (n,): squared distance to the nearest class less that to the background."""
        rows = _matrix(embedding, "embedding", self.means.shape[1])
        rows = (rows - self.means_bg) @ self._projection
        return _squared_distances(rows, self._centres).min(1) - rows**2 @ self._precision_bg


def compute_mean_and_covariance(
    embedding: ArrayLike, labels: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """Class means (classes, dim), in the order of the sorted labels, and their shared covariance.

    If that is singular, or has under ten samples per dimension, it is shrunk towards a multiple of
    the identity (Ledoit and Wolf 2004).
    """
    rows, labels = _matrix(embedding, "embedding"), np.asarray(labels)
    if labels.shape != (len(rows),) or not len(rows):
        raise HodError(
            f"Give one label per row, and at least one row: got {labels.shape} for {rows.shape}."
        )
    try:
        _, members, counts = np.unique(labels, return_inverse=True, return_counts=True)
    except TypeError as error:
        raise HodError("The labels cannot be sorted. Give them all one type.") from error
    sums = np.add.reduceat(rows[np.argsort(members)], np.cumsum(counts) - counts)
    means = sums / counts[:, None]
    residuals = rows - means[members]
    if not residuals.any():
        raise HodError("No class varies, so there is no covariance. Give more samples per class.")

    covariance = residuals.T @ residuals / len(rows)
    if len(rows) - len(means) >= _SAMPLES_PER_DIMENSION * rows.shape[1]:
        smallest, largest = np.linalg.eigvalsh(covariance)[[0, -1]]
        if smallest > _SINGULAR * largest:
            return means, covariance
    return means, _ledoit_wolf(covariance, residuals)


def compute_mahalanobis_distance(
    embedding: ArrayLike, means: ArrayLike, covariance: ArrayLike
) -> np.ndarray:
    """The *squared* distance from each row (n, dim) to each mean: (n, classes).

    A singular covariance is pseudo-inverted, which ignores the directions that it lacks.
    """
    means = _matrix(means, "means")
    dim = means.shape[1]
    rows, covariance = _matrix(embedding, "embedding", dim), _matrix(covariance, "covariance", dim)
    if len(covariance) != dim or not len(means):
        raise HodError(f"Give at least one mean and a {dim} x {dim} covariance.")
    centre, whitening = means.mean(0), _whitening(covariance)  # centred, or the product cancels
    return _squared_distances((rows - centre) @ whitening, (means - centre) @ whitening)


def _ledoit_wolf(covariance: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    target = np.eye(len(covariance)) * np.trace(covariance) / len(covariance)
    gap = np.sum((covariance - target) ** 2)
    noise = (np.mean(np.sum(residuals**2, 1) ** 2) - np.sum(covariance**2)) / len(residuals)
    shrinkage = max(noise / gap, _LEAST_SHRINKAGE) if noise < gap else 1.0
    return (1 - shrinkage) * covariance + shrinkage * target


def _whitening(covariance: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariance)
    kept = variances > variances[-1] * len(variances) * np.finfo(np.float64).eps
    return axes[:, kept] / np.sqrt(variances[kept])


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(np.sum(a**2, 1)[:, None] - 2 * a @ b.T + np.sum(b**2, 1), 0)


def _matrix(values: ArrayLike, name: str, dim: int | None = None) -> np.ndarray:
    try:
        matrix = np.asarray(values, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise HodError(f"Cannot read the {name} ({error}). Give an array of numbers.") from error
    if matrix.ndim != 2 or not matrix.shape[1] or dim not in (None, matrix.shape[1]):
        raise HodError(f"The {name} must have shape (n, {dim or 'dim'}), not {matrix.shape}.")
    if not np.isfinite(matrix).all():
        raise HodError(f"There is NaN or infinity in the {name}. Remove those rows.")
    return matrix
