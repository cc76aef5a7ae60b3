"""Patch evidence: how far each cell of a frame lies from the nearest familiar patch.

This is PatchCore's score (Roth et al. 2022), on patch embeddings of at most 64 dimensions.

    heat  = weight * max(distance to the nearest bank row - offset, 0)
    peak  = the mean of the four highest heats
    score = clip(5 * (peak - onset), 0, peak)
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hod_edge.search.index import LorentzIndex

CURVATURE = 1.0
HOTTEST = 4  # cells that make a score: even a small thing shows in several, and noise in one
ONSET_SLOPE = 5.0
STORED = 8  # patches that a model keeps of each held-out image and challenge
OF_THE_FIT = ""  # the label of the fit's rows, which all of its classes share


@dataclass(frozen=True, eq=False)
class PatchScorer:
    tangents: np.ndarray  # (n, patch_dim) float32
    labels: np.ndarray  # (n,) str: the class that each row was taught for
    ignored: np.ndarray  # (rows, columns) bool: cells whose heat is always 0
    offset: float = 0.0  # the distance of a typical familiar patch
    weight: float = 1.0  # makes heat comparable with a frame's distance
    onset: float | None = 0.0  # below this peak the frame's evidence decides alone; None: always

    def distances(self, patches: np.ndarray, threads: int | None = None) -> np.ndarray:
        """(n, rows, columns, patch_dim) -> (n, rows, columns)."""
        found, _ = self.index.search(patches.reshape(-1, patches.shape[3]), 1, threads)
        return found.reshape(patches.shape[:3])

    def heat(self, distances: np.ndarray) -> np.ndarray:
        heat = np.float32(self.weight) * np.maximum(distances - np.float32(self.offset), 0)
        if heat.shape[1:] == self.ignored.shape:  # `hottest` has left those cells out already
            heat[:, self.ignored] = 0
        return heat

    def score(self, peaks: np.ndarray) -> np.ndarray:
        if self.onset is None:
            return np.zeros_like(peaks)
        return (np.float32(ONSET_SLOPE) * (peaks - np.float32(self.onset))).clip(0, peaks)

    def hottest(self, patches: np.ndarray, count: int) -> np.ndarray:
        """Each image's `count` furthest patches, as a grid of one row. They give the same score.

        Once the bank has grown, they give at most the score that all of the patches would.
        """
        if patches.shape[1:3] == self.ignored.shape:
            patches = patches[:, None, ~self.ignored]
        if patches.shape[2] <= count:
            return patches
        order = np.argsort(-self.distances(patches), kind="stable")[..., :count]
        return np.take_along_axis(patches, order[..., None], 2)

    def keeping(self, rows: np.ndarray) -> "PatchScorer":
        return replace(self, tangents=self.tangents[rows], labels=self.labels[rows])

    @cached_property
    def index(self) -> LorentzIndex:
        return LorentzIndex(self.tangents, CURVATURE, "cpu")


def peak(maps: np.ndarray) -> np.ndarray:
    """The mean of each map's highest cells: (n, rows, columns) -> (n,)."""
    cells = maps.reshape(len(maps), maps.shape[1] * maps.shape[2])
    return np.sort(cells)[:, -HOTTEST:].mean(1)
