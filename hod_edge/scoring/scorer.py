"""From an encoder's outputs to a score: sqrt(frame^2 + patches^2).

`frame` is the Lorentz distance to the k-th nearest bank row, and `patches` is as in patches.py.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hod_edge.scoring.novelty import Novelty
from hod_edge.scoring.outputs import Outputs, Table
from hod_edge.scoring.patches import STORED, PatchScorer, peak
from hod_edge.search.index import LorentzIndex

_TAUGHT_GAIN = 0.8


@dataclass(frozen=True, eq=False)
class Bank(Table):
    """The reference images, ready to search."""

    tangents: np.ndarray  # (n, dim) float32
    labels: np.ndarray  # (n,) str
    names: np.ndarray  # (n,) str, relative to the data that they came from
    hashes: np.ndarray  # (n,) uint64, of the encoder's input
    additions: np.ndarray  # (n,) int64, as in `Cluster.addition`


class Nearest(NamedTuple):
    """The k nearest bank rows of each of n images: (n, k), nearest first."""

    distances: np.ndarray
    rows: np.ndarray


class Judged(NamedTuple):
    """All that a verdict needs to know about each of n images."""

    scores: np.ndarray  # (n,)
    nearest: Nearest
    heat: np.ndarray | None  # (n, rows, columns); None without patches
    images: np.ndarray | None = None  # the encoder's input, if a back end has it at hand


@dataclass(frozen=True, eq=False)
class Scorer:
    """Immutable, so any number of threads may share one. Higher scores are less familiar."""

    bank: Bank
    novelty: Novelty | None
    curvature: float
    k: int
    patches: PatchScorer | None = None  # format 1 has none

    def embed(self, outputs: Outputs) -> np.ndarray:
        """Tangent vectors at the origin, (n, dim): the head, then the novelty coordinate."""
        if self.novelty is None:
            return outputs.head
        novelty = self.novelty.coordinate(outputs.features)
        return np.concatenate([outputs.head, novelty[:, None]], axis=1)

    def search(self, outputs: Outputs) -> Nearest:
        return Nearest(*self.index.search(self.embed(outputs), self.k))

    def judge(self, outputs: Outputs, threads: int | None = None) -> Judged:
        distances = self.patches.distances(outputs.patches, threads) if self.patches else None
        return self.combine(self.search(outputs), distances)

    def combine(self, nearest: Nearest, patch_distances: np.ndarray | None) -> Judged:
        """The last step of `judge`, for searches that were made elsewhere."""
        scores = nearest.distances[:, -1]
        if self.patches is None or patch_distances is None:
            return Judged(scores, nearest, None)
        heat = self.patches.heat(patch_distances) * self.heat_gains[nearest.rows[:, :1, None]]
        return Judged(np.hypot(scores, self.patches.score(peak(heat))), nearest, heat)

    def score(self, outputs: Outputs) -> np.ndarray:
        return self.judge(outputs).scores

    def condensed(self, outputs: Outputs, count: int = STORED) -> Outputs:
        """With only the `count` hottest patches of each image, which give the same score."""
        if self.patches is None:
            return outputs
        return replace(outputs, patches=self.patches.hottest(outputs.patches, count))

    def keeping(self, rows: np.ndarray) -> "Scorer":
        """With only these bank rows, and the clusters that still have some."""
        bank, novelty = self.bank[rows], self.novelty
        if novelty:
            left = set(zip(bank.labels.tolist(), bank.additions.tolist(), strict=True))
            clusters = tuple(c for c in novelty.clusters if (c.label, c.addition) in left)
            novelty = replace(novelty, clusters=clusters)
        return replace(self, bank=bank, novelty=novelty)

    @cached_property
    def heat_gains(self) -> np.ndarray:
        """For each bank row, a factor on the heat of the frames that are nearest to it.

        A class or condition taught after the fit, which has a cluster with axes, has far fewer
        patch rows than the fit's. Its fresh frames would otherwise be too hot.
        """
        taught = [c.addition for c in self.novelty.clusters if len(c.axes)] if self.novelty else []
        return np.where(np.isin(self.bank.additions, taught), _TAUGHT_GAIN, 1).astype(np.float32)

    @cached_property
    def index(self) -> LorentzIndex:
        return LorentzIndex(self.bank.tangents, self.curvature, "cpu")
