from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter
from scipy.stats import binomtest

from hod_edge.statistics.intervals import Evidence, bootstrap, effective_size, wilson
from hod_edge.statistics.metrics import auroc, miss_rate

NORMAL = NormalDist()


@given(st.integers(0, 300), st.integers(1, 300))
def test_wilson_is_scipys(hits, others):
    for count in (hits, others):
        expected = binomtest(count, hits + others).proportion_ci(method="wilson")
        assert wilson(count / (hits + others), hits + others) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("figure", "truth"), [(auroc, NORMAL.cdf(2 / 2**0.5)), (miss_rate, NORMAL.cdf(1.645 - 2))]
)
def test_a_bootstrap_interval_mostly_holds_the_truth(figure, truth):
    rng, intervals = np.random.default_rng(0), []
    for _ in range(100):
        known, unknown = rng.normal(0, 1, 100), rng.normal(2, 1, 40)
        samples = [Evidence(known, 100), Evidence(unknown, 40)]
        intervals.append(bootstrap(figure(known, unknown), figure, samples))
    low, high = np.transpose(intervals)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.88
    assert np.mean(high - low) < 6 * np.std((high + low) / 2)


@pytest.mark.parametrize("count", [1, 5])
def test_a_few_images_that_are_all_right_prove_little(count):
    samples = [Evidence(np.arange(50.0), 50), Evidence(np.arange(count) + 50.0, count)]
    low, high = bootstrap(1, auroc, samples)
    assert low < 0.6 and high == 1


def test_related_frames_count_for_less_but_sorted_classes_do_not():
    noise, groups = np.random.default_rng(0).normal(size=2000), np.arange(2000) // 500
    assert effective_size(noise + 3 * groups, groups) > 1700
    assert 60 < effective_size(lfilter([1], [1, -0.9], noise), groups) < 200  # 2000 / 19
