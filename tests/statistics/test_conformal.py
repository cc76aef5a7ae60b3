import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal, stats

from hod_edge import HodError
from hod_edge.statistics.conformal import (
    Calibration,
    conformal_threshold,
    exceeds_rate,
    images_needed,
)
from hod_edge.statistics.dependence import autocorrelation_time


def calibrated(scores, rate, run=1):
    weights = np.full(len(scores), 1 / run, np.float32)
    return Calibration(conformal_threshold(scores, weights, rate), rate, scores, weights)


@pytest.mark.parametrize(("rate", "count"), [(0.05, 19), (0.01, 99), (0.1, 9), (0.03, 33)])
def test_fewest_images(rate, count):
    assert images_needed(rate) == count
    assert calibrated(np.arange(count, dtype=float), rate).threshold == count - 1
    with pytest.raises(HodError, match=f"needs {count} held-out"):
        calibrated(np.arange(count - 1.0), rate)


@given(st.lists(st.integers(0, 30), min_size=19, max_size=200), st.sampled_from([0.05, 0.1, 0.5]))
def test_flagged_means_a_p_value_within_the_rate(scores, rate):
    calibration = calibrated(np.array(scores, float), rate)
    fresh = np.arange(-1, 32, 0.5)
    assert np.array_equal(fresh > calibration.threshold, calibration.p_values(fresh) <= rate)


def test_the_promise_holds_and_so_does_its_range():
    # For uniform scores, the true false-alarm rate is 1 - threshold.
    draws = np.random.default_rng(0).random((4000, 100))
    rates = np.array([1 - calibrated(scores, 0.05).threshold for scores in draws])
    low, high = calibrated(draws[0], 0.05).false_alarm_range
    assert 0.047 < rates.mean() < 0.051
    assert np.mean((low < rates) & (rates < high)) == pytest.approx(0.9, abs=0.02)
    assert (low, high) == pytest.approx(stats.beta(5, 96).ppf([0.05, 0.95]), abs=1e-4)


@pytest.mark.parametrize("rate", [0, 1, 5, -0.1, float("nan")])
def test_impossible_rates(rate):
    with pytest.raises(HodError, match="between 0 and 1"):
        images_needed(rate)


def test_a_nan_never_becomes_a_threshold():
    with pytest.raises(HodError, match="not finite"):
        calibrated(np.array([*range(30), np.nan]), 0.05)


def test_no_few_frames_of_a_short_recording_set_the_threshold():
    calibration = calibrated(np.r_[np.linspace(0, 1, 297), [50] * 3], 0.05, run=30)
    assert calibration.threshold <= 1
    assert calibration.false_alarm_range == (0, 1) and calibration.images_lacking == 270


def test_the_range_holds_for_related_frames():
    """Scores that follow an autoregressive process, whose autocorrelation time is 19."""
    noise = np.random.default_rng(0).normal(size=(200, 1000))
    inside = []
    for scores in signal.lfilter([0.19**0.5], [1, -0.9], noise):
        calibration = calibrated(scores, 0.05, autocorrelation_time(scores - scores.mean()))
        low, high = calibration.false_alarm_range
        inside.append(low <= stats.norm.sf(calibration.threshold) <= high < 0.25)
    assert np.mean(inside) >= 0.9
    assert autocorrelation_time(noise[0]) < 1.2


@given(st.integers(0, 60), st.sampled_from([0.001, 0.01]))
def test_the_binomial_test(count, significance):
    expected = stats.binom.sf(count - 1, 200, 0.05) < significance
    assert exceeds_rate(np.arange(200) < count, 0.05, significance) == expected
