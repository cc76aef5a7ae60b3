import numpy as np
import pytest

from hod_edge.watch.monitors import Alarm, Drift, Freeze


def alarm_changes(scores, patience=5):
    alarm = Alarm(patience)
    return [frame for frame, score in enumerate(scores) if alarm.feed(score, 1.0)]


def drift_changes(flags):
    drift = Drift(300)
    return [frame for frame, flag in enumerate(flags) if drift.feed(bool(flag), 0.08)]


def test_clear_frames_start_an_alarm_sooner_than_doubtful_ones():
    assert alarm_changes([0] * 10 + [2] * 100 + [0] * 20) == [14, 119]
    assert alarm_changes([1.01] * 100) == [24]
    assert alarm_changes([2, 0, 0], patience=1) == [0, 2]


def test_one_frame_after_a_long_gap_starts_no_alarm():
    alarm = Alarm("2s")
    assert [alarm.feed(9, 1.0, now) for now in (60, 120)] == [False, True]


def test_flickers_neither_start_nor_end_an_alarm():
    assert alarm_changes(([9] * 4 + [0] * 10) * 50) == []
    assert alarm_changes([9] * 5 + ([0] * 4 + [9] * 3) * 50) == [4]


def test_the_promised_rate_raises_nothing():
    flags = np.random.default_rng(0).random(50_000) < 0.06
    assert alarm_changes(1.3 * flags) == drift_changes(flags) == []


def test_drift_is_told_once_and_so_is_its_end():
    rates = np.repeat([0.05, 0.3, 0.02], 1000)
    start, end = drift_changes(np.random.default_rng(0).random(3000) < rates)
    assert 1000 < start < 1300 and 2000 < end < 2300


def test_one_thing_in_view_is_drift_only_if_it_stays():
    assert drift_changes([0] * 50 + [1] * 250 + [0] * 500) == []
    assert drift_changes([0] * 50 + [1] * 1000) == [349]


@pytest.mark.parametrize("cycle, frozen_at", [(1, 3), (4, 6), (20, None)])
def test_freeze(known, cycle, frozen_at):
    """Faint noise that repeats is a codec's, and noise that does not is a sensor's."""
    noise = np.random.default_rng(0).random((20, 28, 28)) < 0.1
    frames, freeze = known[0][0] ^ noise, Freeze(3)
    changes = [now for now in range(20) if freeze.feed(frames[now % cycle], now)]
    assert changes == ([frozen_at] if frozen_at else [])
    freeze.feed(known[0][1], 20)
    assert not freeze.active and freeze.feed(None, 23)
