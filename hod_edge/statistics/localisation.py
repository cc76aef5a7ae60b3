"""How well heat maps find the pixels of a defect: pixel AUROC and AUPRO (Bergmann et al. 2020).

Add every test image to one `PixelHistogram`, good ones too, then give it to either metric.
"""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from hod_edge.errors import HodError
from hod_edge.statistics.regions import connected_components

PRO_LIMIT = 0.3  # the false-positive rate up to which MVTec AD takes AUPRO
_BIN_BITS = 20  # of a float32: its sign, its exponent and 11 bits of mantissa
_SKETCH_BINS, _SKETCH_SHIFT, _SKETCH_FROM = 256, 7, 2.0**-8  # 16 bins an octave, up to 2^8


class PixelHistogram:
    """Pixel counts by heat, in 24 MB however many images are added.

    Values within a relative 2^-11 of each other may share a bin, and then count as tied. The rows
    of `counts` are good pixels, defective ones, and those again as 1 / their region's area.
    """

    def __init__(self, *parts: "PixelHistogram") -> None:
        self.counts: np.ndarray = np.zeros((3, 1 << _BIN_BITS))
        for part in parts:
            self.counts += part.counts

    def add(
        self, heat: np.ndarray, mask: np.ndarray, watched: np.ndarray | None = None
    ) -> np.ndarray:
        """Count one image. `mask` is true on defects, and `heat` is enlarged bilinearly to it.

        Pixels outside `watched` count as nothing. Returns a sketch: this image's own `counts` in a
        few coarse bins, which is enough to tell how a metric varies from image to image.
        """
        heat, mask = np.asarray(heat, np.float32), np.asarray(mask, bool)
        if heat.ndim != 2 or mask.ndim != 2 or not heat.size or not mask.size:
            raise HodError(
                f"A heat map and its mask need rows and columns; got {heat.shape} and {mask.shape}."
            )
        if not np.isfinite(heat).all():
            raise HodError("A heat map contains NaN or infinity, which cannot be ranked.")
        good, defective = (~mask, mask) if watched is None else (~mask & watched, mask & watched)
        bins = _bins(enlarge(heat, mask.shape))
        regions = connected_components(mask)[0][defective]
        low, high = int(bins.min()), int(bins.max()) + 1
        own = np.array(
            [
                np.bincount((bins[where] - low).astype(np.intp), weights, high - low)
                for where, weights in (
                    (good, None),
                    (defective, None),
                    (defective, 1 / np.bincount(regions)[regions]),
                )
            ]
        )
        self.counts[:, low:high] += own
        return _sketch(own, low)


def enlarge(heat: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A float32 heat map at `shape`, (height, width): bilinear between the cells' centres."""
    return np.asarray(Image.fromarray(heat).resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def pixel_auroc(histogram: PixelHistogram) -> float:
    """The chance that a defective pixel is hotter than a good one. Ties count half."""
    return roc_area(histogram.counts[0], histogram.counts[1], 1.0)


def aupro(histogram: PixelHistogram, limit: float = PRO_LIMIT) -> float:
    """The per-region overlap, averaged over false-positive rates from 0 to `limit`.

    The overlap is the mean share of each connected defect that lies above a threshold, so a small
    defect counts as much as a large one.
    """
    if not 0 < limit <= 1:
        raise HodError(f"The false-positive limit must be above 0 and at most 1, not {limit}.")
    return roc_area(histogram.counts[0], histogram.counts[2], limit)


def first_box_touches(boxes: Sequence[Sequence[float]], mask: np.ndarray) -> bool:
    """Whether there is a first box, (left, top, right, bottom), and it overlaps some of `mask`."""
    if not boxes:
        return False
    left, top, right, bottom = (max(side, 0) for side in boxes[0][:4])
    return bool(mask[int(top) : math.ceil(bottom), int(left) : math.ceil(right)].any())


def roc_area(negatives: np.ndarray, positives: np.ndarray, limit: float) -> float:
    """The mean height of the ROC curve of two histograms, up to a false-positive rate."""
    if not negatives.any() or not positives.any():
        raise HodError("The masks must mark some pixels as defective and leave some as good.")
    widths, rises = negatives[::-1] / negatives.sum(), positives[::-1] / positives.sum()
    lefts, heights = widths.cumsum() - widths, rises.cumsum() - rises
    used = (widths > 0) & (lefts < limit)
    spans = np.minimum(widths[used], limit - lefts[used])
    return float(spans @ (heights[used] + rises[used] * spans / widths[used] / 2) / limit)


def _bins(values: np.ndarray) -> np.ndarray:
    """The leading bits of each float32, changed so that they sort as the values do."""
    bits = (values + np.float32(0)).view(np.uint32)  # the sum turns -0 into 0
    return np.where(values < 0, ~bits, bits | np.uint32(1 << 31)) >> (32 - _BIN_BITS)


def _sketch(counts: np.ndarray, low: int) -> np.ndarray:
    """Of `counts` that start at the bin `low`."""
    used = np.flatnonzero(counts.any(0))
    first = int(_bins(np.array([_SKETCH_FROM], np.float32))[0])
    coarse = np.clip((used + low - first) >> _SKETCH_SHIFT, 0, _SKETCH_BINS - 1)
    return np.array([np.bincount(coarse, row[used], _SKETCH_BINS) for row in counts], np.float32)
