import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import auc, roc_auc_score, roc_curve

from hod_edge.errors import HodError
from hod_edge.statistics.localisation import (
    PixelHistogram,
    aupro,
    enlarge,
    first_box_touches,
    pixel_auroc,
    roc_area,
)


def histogram_of(*pairs):
    histogram = PixelHistogram()
    for heat, mask in pairs:
        histogram.add(heat, mask)
    return histogram


def draw_images(seed, decimals):
    """Noisy heat of either sign over blobs, in images of several sizes. The first is good."""
    rng = np.random.default_rng(seed)
    for index in range(5):
        field = ndimage.gaussian_filter(rng.normal(size=rng.integers(20, 60, 2)), 2)
        mask = (field > field.std()) & (index > 0)
        yield rng.normal(mask * rng.uniform(0, 3)).round(decimals), mask


def region_weights(mask):
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    return np.where(mask, 1 / np.bincount(labels.ravel())[labels], 1)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("decimals", [0, 8], ids=["ties", "distinct"])
def test_agrees_with_scikit_learn(seed, decimals):
    pairs = list(draw_images(seed, decimals))
    columns = zip(*((heat, mask, region_weights(mask)) for heat, mask in pairs), strict=True)
    heat, truth, weights = (np.concatenate(column, axis=None) for column in columns)
    rates, overlaps, _ = roc_curve(truth, heat, sample_weight=weights)
    kept = rates < 0.3
    area = auc(np.r_[rates[kept], 0.3], np.r_[overlaps[kept], np.interp(0.3, rates, overlaps)])

    histogram = histogram_of(*pairs)
    assert pixel_auroc(histogram) == pytest.approx(roc_auc_score(truth, heat), abs=1e-4)
    assert aupro(histogram) == pytest.approx(area / 0.3, abs=1e-4)


def test_a_small_defect_counts_as_much_as_a_large_one():
    mask = np.zeros((40, 40), bool)
    mask[:9, :11] = mask[30, 30] = True
    heat = mask.astype(np.float32)
    heat[30, 30] = -1
    histogram = histogram_of((heat, mask))
    assert (pixel_auroc(histogram), aupro(histogram)) == pytest.approx((0.99, 0.5))


def test_a_coarse_map_is_enlarged_about_its_cell_centres():
    heat = np.random.default_rng(0).random((4, 6), np.float32)
    expected = ndimage.zoom(heat, (8, 5), order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(enlarge(heat, (32, 30)), expected, atol=1e-6)
    assert pixel_auroc(histogram_of((heat, expected > 0.5))) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("heat", "mask", "cause"),
    [
        ([[np.nan]], [[1, 0]], "NaN"),
        ([1.0], [[1, 0]], "rows and columns"),
        ([[1.0]], np.ones((2, 2, 3)), "rows and columns"),
        ([[1.0]], [[0, 0]], "defective"),
        ([[1.0]], [[1, 1]], "good"),
    ],
)
def test_unusable_input_is_refused(heat, mask, cause):
    with pytest.raises(HodError, match=cause):
        pixel_auroc(histogram_of((heat, mask)))


def test_a_percentage_is_refused():
    with pytest.raises(HodError, match="at most 1"):
        aupro(histogram_of(([[1.0]], [[1, 0]])), 30)


def test_the_first_box_touches_the_pixels_that_it_overlaps():
    mask = np.zeros((9, 20), bool)
    mask[2, 15] = True
    on, off = [(-3, -3, 15.2, 2.2), (15, 2, 16, 3)], [(0, 0, 15, 9), (0, 3, 20, 9), (0, -5, 20, -1)]
    assert all(first_box_touches([box, *off], mask) for box in on)
    assert not any(first_box_touches([box, *on], mask) for box in off)
    assert not first_box_touches([], mask)


def test_unwatched_pixels_count_as_nothing_and_a_sketch_is_close():
    rng, mask = np.random.default_rng(0), np.zeros((40, 60), bool)
    mask[5:15, 20:50] = True
    heat = rng.gamma(4, 0.2, mask.shape) + 0.5 * mask
    whole, part = PixelHistogram(), PixelHistogram()
    sketch = whole.add(heat, mask, np.broadcast_to(np.arange(60) < 30, mask.shape))
    part.add(heat[:, :30], mask[:, :30])
    np.testing.assert_array_equal(whole.counts, part.counts)
    assert roc_area(sketch[0], sketch[1], 1) == pytest.approx(pixel_auroc(part), abs=0.005)
