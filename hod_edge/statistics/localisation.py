"""How well heat maps find the pixels of a defect: pixel AUROC and AUPRO (Bergmann et al. 2020).

Add every test image to one `PixelHistogram`, good ones too, then give it to either metric.
"""

import numpy as np
from PIL import Image

from hod_edge.errors import HodError
from hod_edge.statistics.regions import connected_components

_BIN_BITS = 20  # of a float32: its sign, its exponent and 11 bits of mantissa


class PixelHistogram:
    """Pixel counts by heat, in 24 MB however many images are added.

    Values within a relative 2^-11 of each other may share a bin, and then count as tied.
    """

    def __init__(self) -> None:
        self.good = np.zeros(1 << _BIN_BITS)
        self.defective = np.zeros(1 << _BIN_BITS)
        self.overlap = np.zeros(1 << _BIN_BITS)  # each defective pixel as 1 / its region's area

    def add(self, heat: np.ndarray, mask: np.ndarray) -> None:
        """Count one image. `mask` is true on defects, and `heat` is enlarged bilinearly to it."""
        heat, mask = np.asarray(heat, np.float32), np.asarray(mask, bool)
        if heat.ndim != 2 or mask.ndim != 2 or not heat.size or not mask.size:
            raise HodError(
                f"A heat map and its mask need rows and columns; got {heat.shape} and {mask.shape}."
            )
        if not np.isfinite(heat).all():
            raise HodError("A heat map contains NaN or infinity, which cannot be ranked.")
        bins = _bins(enlarge(heat, mask.shape))
        regions = connected_components(mask)[0][mask]
        _count(self.good, bins[~mask])
        _count(self.defective, bins[mask])
        _count(self.overlap, bins[mask], 1 / np.bincount(regions)[regions])


def enlarge(heat: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A float32 heat map at `shape`, (height, width): bilinear between the cells' centres."""
    return np.asarray(Image.fromarray(heat).resize((shape[1], shape[0]), Image.Resampling.BILINEAR))


def pixel_auroc(histogram: PixelHistogram) -> float:
    """The chance that a defective pixel is hotter than a good one. Ties count half."""
    return _area(histogram.good, histogram.defective, 1.0)


def aupro(histogram: PixelHistogram, limit: float = 0.3) -> float:
    """The per-region overlap, averaged over false-positive rates from 0 to `limit`.

    The overlap is the mean share of each connected defect that lies above a threshold, so a small
    defect counts as much as a large one.
    """
    if not 0 < limit <= 1:
        raise HodError(f"The false-positive limit must be above 0 and at most 1, not {limit}.")
    return _area(histogram.good, histogram.overlap, limit)


def _bins(values: np.ndarray) -> np.ndarray:
    """The leading bits of each float32, changed so that they sort as the values do."""
    bits = (values + np.float32(0)).view(np.uint32)  # the sum turns -0 into 0
    return np.where(values < 0, ~bits, bits | np.uint32(1 << 31)) >> (32 - _BIN_BITS)


def _count(totals: np.ndarray, bins: np.ndarray, weights: np.ndarray | None = None) -> None:
    if len(bins):
        low = int(bins.min())
        counts = np.bincount((bins - low).astype(np.intp), weights)
        totals[low : low + len(counts)] += counts


def _area(negatives: np.ndarray, positives: np.ndarray, limit: float) -> float:
    """The mean height of the ROC curve of two histograms, up to a false-positive rate."""
    if not negatives.any() or not positives.any():
        raise HodError("The masks must mark some pixels as defective and leave some as good.")
    widths, rises = negatives[::-1] / negatives.sum(), positives[::-1] / positives.sum()
    lefts, heights = widths.cumsum() - widths, rises.cumsum() - rises
    used = (widths > 0) & (lefts < limit)
    spans = np.minimum(widths[used], limit - lefts[used])
    return float(spans @ (heights[used] + rises[used] * spans / widths[used] / 2) / limit)
