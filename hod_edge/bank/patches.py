"""The patch bank: a coreset of the training images' patches, and the rows that updates add."""

from dataclasses import replace

import numpy as np

from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.frames.resize import Shape, resize
from hod_edge.scoring.patches import HOTTEST, OF_THE_FIT, PatchScorer
from hod_edge.search.coreset import coreset

MOST_ADDED_ROWS = 1024

_IGNORED = 230  # 255ths of a cell


def ignored_cells(preprocessing: Preprocessing, grid: Shape) -> np.ndarray:
    """Those that lie almost wholly under the mask. Enough for a score are always left."""
    if preprocessing.ignored is None:
        return np.zeros(grid, bool)
    covered = resize(np.uint8(255) * preprocessing.ignored[..., None], grid)[..., 0]
    return covered > max(_IGNORED, np.sort(covered, axis=None)[:HOTTEST].max())


def covering(patches: np.ndarray, ignored: np.ndarray, most_rows: int) -> PatchScorer:
    """A scorer of plain distances to a coreset of `patches`, (n, rows, columns, patch_dim)."""
    points = patches[:, ~ignored].reshape(-1, patches.shape[3])
    tangents = points[coreset(points, most_rows)]
    return PatchScorer(tangents, np.full(len(tangents), OF_THE_FIT), ignored)


def taught_patches(
    scorer: PatchScorer, patches: np.ndarray, labels: np.ndarray, heat: float
) -> PatchScorer:
    """With the fewest rows that bring the heat of all `patches` down to `heat`.

    They come from `PatchScorer.hottest`. Where room runs out, the added rows are thinned evenly,
    old and new alike, and the fit's are never touched.
    """
    points, labels = patches.reshape(-1, patches.shape[3]), labels.repeat(patches.shape[2])
    radius = scorer.offset + heat / scorer.weight
    rows = coreset(points, MOST_ADDED_ROWS, scorer.distances(patches).ravel(), radius)
    scorer = replace(
        scorer,
        tangents=np.concatenate([scorer.tangents, points[rows]]),
        labels=np.concatenate([scorer.labels, labels[rows]]),
    )
    fitted = scorer.labels == OF_THE_FIT
    if len(added := np.flatnonzero(~fitted)) <= MOST_ADDED_ROWS:
        return scorer
    gaps, _ = scorer.keeping(fitted).index.search(scorer.tangents[added], 1)
    kept = added[coreset(scorer.tangents[added], MOST_ADDED_ROWS, gaps[:, 0])]
    return scorer.keeping(np.r_[np.flatnonzero(fitted), kept])
