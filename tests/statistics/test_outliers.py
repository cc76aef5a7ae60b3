import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hod_edge.statistics.outliers import bisect, conditions, isolation, upper_fence


@given(st.integers(0, 1000), st.integers(0, 40), st.floats(20, 1e6))
def test_outliers_cannot_lift_the_fence_over_themselves(seed, count, value):
    bulk = np.random.default_rng(seed).gamma(4, size=400) / 2
    fence = upper_fence(np.r_[bulk, [value] * count])
    assert fence < 20 and (bulk > fence).mean() < 0.02


def test_a_small_tight_group_is_isolated_all_the_same():
    points = np.random.default_rng(0).normal(size=(210, 20))
    points[200:] = 4 + points[200:] / 100
    assert isolation(points, 15)[200:].min() > isolation(points, 15)[:200].max()


@pytest.mark.parametrize(("count", "is_condition"), [(8, False), (30, True), (100, True)])
def test_a_condition_is_told_from_strays_by_its_size(count, is_condition):
    points = np.random.default_rng(0).normal(size=(200, 20))
    assert not conditions(points).any()
    points[:count] += 5
    points[-1] -= 500  # a gross stray must not hide the rest
    found = conditions(points)
    assert len(set(found[:count])) == len(set(found[count:-1])) == 1
    assert (found[0] != found[count]) == is_condition


@given(st.integers(2, 20), st.integers(0, 3))
def test_both_halves_have_points_even_if_all_are_alike(count, spread):
    halves = bisect(np.random.default_rng(count).integers(0, spread + 1, (count, 2)).astype("f4"))
    assert min(map(len, halves)) >= 1 and sorted(np.concatenate(halves)) == list(range(count))
