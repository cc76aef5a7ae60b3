import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hod_edge import HodError
from hod_edge.statistics.conformal import Calibration, images_needed


@pytest.mark.parametrize(("rate", "count"), [(0.05, 19), (0.01, 99), (0.1, 9), (0.03, 33)])
def test_fewest_images(rate, count):
    assert images_needed(rate) == count
    assert Calibration(np.arange(count, dtype=float), rate).threshold == count - 1
    with pytest.raises(HodError, match=f"needs {count} held-out"):
        Calibration(np.arange(count - 1.0), rate)


@given(st.lists(st.integers(0, 30), min_size=19, max_size=200), st.sampled_from([0.05, 0.1, 0.5]))
def test_flagged_means_a_p_value_within_the_rate(scores, rate):
    calibration = Calibration(np.array(scores, float), rate)
    fresh = np.arange(-1, 32, 0.5)
    assert np.array_equal(fresh > calibration.threshold, calibration.p_values(fresh) <= rate)


def test_the_promise_holds_and_so_does_its_range():
    # For uniform scores, the true false-alarm rate is 1 - threshold.
    draws = np.random.default_rng(0).random((4000, 100))
    rates = np.array([1 - Calibration(scores, 0.05).threshold for scores in draws])
    low, high = Calibration(draws[0], 0.05).false_alarm_range()
    assert 0.047 < rates.mean() < 0.051
    assert np.mean((low < rates) & (rates < high)) == pytest.approx(0.9, abs=0.02)
    assert (low, high) == pytest.approx(stats.beta(5, 96).ppf([0.05, 0.95]), abs=1e-4)


@pytest.mark.parametrize("rate", [0, 1, 5, -0.1, float("nan")])
def test_impossible_rates(rate):
    with pytest.raises(HodError, match="between 0 and 1"):
        images_needed(rate)


def test_a_nan_never_becomes_a_threshold():
    with pytest.raises(HodError, match="not finite"):
        Calibration(np.array([*range(30), np.nan]), 0.05)
