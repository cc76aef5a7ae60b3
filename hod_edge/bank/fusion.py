"""Joining patch evidence to frame evidence, for one score with one threshold.

Among several classes the frame decides, and patches speak only when they are far from usual. In a
model of one class the patches lead, and the frame has a smaller say.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hod_edge.bank.building import Evidence
from hod_edge.bank.patches import covering
from hod_edge.bank.strays import if_few
from hod_edge.scoring.outputs import Outputs
from hod_edge.scoring.patches import ONSET_SLOPE, PatchScorer, peak
from hod_edge.scoring.scorer import Scorer
from hod_edge.search.selection import spread
from hod_edge.statistics.outliers import upper_fence

_BEYOND_USUAL = 1.25
_COVERED = 64  # patches for each row of the bank, at most
_FRAME_SAY = {"patches": 0.2, "both": 1.0}  # relative to the patches'
_STRAY = 7.0  # spreads of `upper_fence`
_FEWEST_TO_SCREEN = 50  # images


class Copies(NamedTuple):
    """Some of the images under nuisance, and the rows that they were made from."""

    outputs: Outputs
    sources: np.ndarray


class Scores(NamedTuple):
    """Of held-out images, and of copies of some of them."""

    images: np.ndarray
    copies: np.ndarray

    @property
    def usual(self) -> float:
        copies = np.quantile(self.copies, 0.9) if len(self.copies) else 0
        return float(max(np.quantile(self.images, 0.95), copies, 1e-6))

    @property
    def spread(self) -> float:
        return max(self.usual - float(np.median(self.images)), 0.05 * self.usual)

    @property
    def far(self) -> float:
        return max(upper_fence(self.images), _BEYOND_USUAL * self.usual)


class Fused(NamedTuple):
    """As `Evidence`, for a scorer that has patches."""

    scorer: Scorer
    rows: np.ndarray
    scores: Scores
    strays: np.ndarray


@dataclass(frozen=True)
class Fusion:
    patches: np.ndarray  # of every image
    copies: Copies
    ignored: np.ndarray  # cells
    most_rows: int
    leading: str  # "frame", "patches" or "both"
    judges: bool  # or else the patches only give a heat map
    tolerant: bool  # whether the copies count towards the threshold

    def fused(
        self, scorer: Scorer, evidence: Evidence, training: np.ndarray, folds: Sequence[np.ndarray]
    ) -> Fused:
        """`scorer` and `evidence` are of frames alone. Each of the `folds` lists held-out rows."""
        sources, rows, strays = self.copies.sources, evidence.rows, evidence.strays.copy()
        gaps, copy_gaps = self._held_out_distances(training, folds)
        offset = float(np.median(gaps[rows][:, ~self.ignored]))
        plain = replace(self._covering(training[:1]), offset=offset)
        heats, copy_heats = (peak(plain.heat(each)) for each in (gaps, copy_gaps))
        distances = np.zeros(len(gaps), np.float32)
        distances[rows] = evidence.scores
        if self.leading != "frame" and len(rows) > _FEWEST_TO_SCREEN:
            # Something small is in view, which no frame score gave away.
            odd = if_few(heats[rows] > upper_fence(heats[rows], _STRAY))
            strays[rows[odd]], rows = True, rows[~odd]
        held = np.isin(sources, rows)
        # The bank may hold a copy's source, so the copy gets at least the source's held-out score.
        copy_distances = np.maximum(scorer.score(self.copies.outputs), distances[sources])
        counted = held & self.tolerant
        frame = Scores(distances[rows], copy_distances[counted])
        patches = self._covering(training[~strays[training]])
        weight, onset = self._balance(frame, Scores(heats[rows], copy_heats[held]))
        patches = replace(patches, offset=offset, weight=weight, onset=onset)
        pairs = zip(frame, Scores(heats[rows], copy_heats[counted]), strict=True)
        scores = Scores(*(np.hypot(f, patches.score(weight * p)) for f, p in pairs))
        return Fused(replace(scorer, patches=patches), rows, scores, strays)

    def _balance(self, frame: Scores, patch: Scores) -> tuple[float, float | None]:
        """The patches' weight and onset."""
        if self.leading == "frame":
            onset = frame.usual * (1 - 1 / ONSET_SLOPE)
            return frame.usual / patch.far, onset if self.judges else None
        # One spread of either moves sqrt(frame^2 + (weight * patch)^2) by its usual * its spread.
        ratio = frame.usual * frame.spread / (patch.usual * patch.spread)
        return math.sqrt(ratio / _FRAME_SAY[self.leading]), 0.0

    def _held_out_distances(
        self, training: np.ndarray, folds: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each cell of the images and of the copies; 0 for those in no fold."""
        copies = self.copies.outputs.patches
        gaps, copy_gaps = (np.zeros(each.shape[:3], np.float32) for each in (self.patches, copies))
        for held in folds:
            scorer = self._covering(np.setdiff1d(training, held))
            own = np.isin(self.copies.sources, held)
            gaps[held], copy_gaps[own] = map(scorer.distances, (self.patches[held], copies[own]))
        return gaps, copy_gaps

    def _covering(self, rows: np.ndarray) -> PatchScorer:
        copies = self.copies.outputs.patches[np.isin(self.copies.sources, rows)]
        rows = rows[spread(len(rows), _COVERED * self.most_rows // self.ignored.size + 1)]
        return covering(np.concatenate([self.patches[rows], copies]), self.ignored, self.most_rows)
