"""The novelty coordinate: how far the backbone's features lie from every known class.

A head trained to tell a few classes apart discards whatever else is in the picture, and with it
the evidence that the picture is of something else altogether. So the graph also puts out whitened
low-rank features, and the last of the `dim` coordinates is computed from those. Its arrays stay
outside the graph, so that classes can come and go without rebuilding an engine.
"""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Novelty:
    """``clip(weight * (min((|features - mean| - centre) / spread) - onset), 0, cap)``.

    Each row of the arrays is one cluster of known images, and belongs to the class in `labels`.
    Held-out images of a cluster lie `centre` from its `mean`, and a tenth of them more than
    `spread` beyond that.

    The graph whitens only the classes that it was fitted on. So the clusters added since, which
    come last, each have a matrix in `shapes`: their distance is ``|(features - mean) @ shape|``.
    They also reach `depth` lower than 0. A head sends all that is foreign to much the same place,
    so at 0 the bank rows of an added class would vouch for every stranger of little novelty.
    """

    means: np.ndarray  # (clusters, rank) float32
    centres: np.ndarray  # (clusters,) float32
    spreads: np.ndarray  # (clusters,) float32
    labels: np.ndarray  # (clusters,) str
    weight: float
    onset: float
    cap: float
    # (added clusters, rank, rank) float32
    shapes: np.ndarray = field(default_factory=lambda: np.empty((0, 0, 0), np.float32))
    depth: float = 0.0

    def excess(self, features: np.ndarray) -> np.ndarray:
        """In spreads beyond the centre of the best-fitting cluster: (n, rank) -> (n,)."""
        return self._excesses(features).min(1)

    def coordinate(self, features: np.ndarray) -> np.ndarray:
        heights = np.maximum(self.weight * (self._excesses(features) - self.onset), 0)
        heights[:, len(self.means) - len(self.shapes) :] -= self.depth
        return np.minimum(heights.min(1), self.cap)

    def _excesses(self, features: np.ndarray) -> np.ndarray:
        distances = mean_distances(features, self.means)
        if added := len(self.shapes):
            shaped = (features - self.means[-added:, None]) @ self.shapes
            distances[:, -added:] = np.linalg.norm(shaped, axis=2).T
        return (distances - self.centres) / self.spreads


def mean_distances(features: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Euclidean, (n, rank) and (clusters, rank) -> (n, clusters) float32."""
    a, b = features.astype(np.float64), means.astype(np.float64)  # the expansion cancels
    squared = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    return np.sqrt(np.maximum(squared, 0)).astype(np.float32)


def tangents(head: np.ndarray, features: np.ndarray, novelty: Novelty | None) -> np.ndarray:
    """The graph's two outputs as points to search by, (n, dim)."""
    if novelty is None:
        return head
    return np.concatenate([head, novelty.coordinate(features)[:, None]], axis=1)
