"""Joining patch evidence to frame evidence, for one score with one threshold.

The score is the higher of the two. The leading evidence sets the scale: its usual highest score
is made equal to a score far above the usual ones of the other, which so speaks only when sure.
"""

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

_FAR = 5.0  # spreads of `upper_fence`
_BEYOND_USUAL = 1.25
_COVERED = 64  # patches for each row of the bank, at most
_STRAY = 7.0  # spreads of `upper_fence`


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
    def far(self) -> float:
        return max(upper_fence(self.images, _FAR), _BEYOND_USUAL * self.usual)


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

    def fused(
        self, scorer: Scorer, evidence: Evidence, training: np.ndarray, folds: Sequence[np.ndarray]
    ) -> Fused:
        """`scorer` and `evidence` are of frames alone. Each of the `folds` lists held-out rows."""
        sources, rows, strays = self.copies.sources, evidence.rows, evidence.strays.copy()
        gaps, copy_gaps = self._held_out_distances(training, folds)
        offset = float(np.median(gaps[rows][:, ~self.ignored]))
        plain = replace(self._covering(training[:1]), offset=offset)
        heats, copy_heats = (peak(plain.heat(each)) for each in (gaps, copy_gaps))
        if self.leading != "frame":  # something small in view, which no frame score gave away
            odd = if_few(heats[rows] > upper_fence(heats[rows], _STRAY))
            strays[rows[odd & (len(rows) > 50)]] = True

        distances = np.zeros(len(gaps), np.float32)
        distances[rows], rows = evidence.scores, rows[~strays[rows] | evidence.strays[rows]]
        held = np.isin(sources, rows)
        # The bank may hold a copy's source, so the copy gets at least the source's held-out score.
        copy_distances = np.maximum(scorer.score(self.copies.outputs), distances[sources])
        frame = Scores(distances[rows], copy_distances[held])
        patch = Scores(heats[rows], copy_heats[held])
        patches = self._covering(training[~strays[training]])
        weight, onset = self._balance(frame, patch)
        patches = replace(patches, offset=offset, weight=weight, onset=onset)
        pairs = zip(frame, patch, strict=True)
        scores = Scores(*(np.maximum(f, patches.score(weight * p)) for f, p in pairs))
        return Fused(replace(scorer, patches=patches), rows, scores, strays)

    def _balance(self, frame: Scores, patch: Scores) -> tuple[float, float | None]:
        """The patches' weight and onset."""
        if self.leading == "patches":
            return frame.far / patch.usual, 0.0
        if self.leading == "both":
            return frame.usual / patch.usual, 0.0
        return frame.usual / patch.far, frame.usual * (1 - 1 / ONSET_SLOPE) if self.judges else None

    def _held_out_distances(
        self, training: np.ndarray, folds: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each cell of the images and of the copies; 0 for those in no fold."""
        copies = self.copies.outputs.patches
        gaps, copy_gaps = (np.zeros(each.shape[:3], np.float32) for each in (self.patches, copies))
        for held in folds:
            scorer, own = (
                self._covering(np.setdiff1d(training, held)),
                np.isin(self.copies.sources, held),
            )
            gaps[held], copy_gaps[own] = map(scorer.distances, (self.patches[held], copies[own]))
        return gaps, copy_gaps

    def _covering(self, rows: np.ndarray) -> PatchScorer:
        copies = self.copies.outputs.patches[np.isin(self.copies.sources, rows)]
        rows = rows[spread(len(rows), _COVERED * self.most_rows // self.ignored.size + 1)]
        return covering(np.concatenate([self.patches[rows], copies]), self.ignored, self.most_rows)
