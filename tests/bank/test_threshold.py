import numpy as np
from hod_edge.bank.threshold import worst_of_each_stretch

from hod_edge.statistics.conformal import Calibration


def test_unrelated_frames_all_count():
    scores = np.random.default_rng(0).normal(size=300)
    assert list(worst_of_each_stretch(scores, 0.05)) == list(range(300))


def test_the_rate_holds_on_slowly_changing_footage():
    rng, singly, by_stretch = np.random.default_rng(0), [], []
    for _ in range(200):
        footage = np.convolve(rng.normal(size=3000), np.ones(20), "valid")
        held_out, later = footage[:120], footage[120:]
        rows = worst_of_each_stretch(held_out, 0.05)
        singly.append(np.mean(later > Calibration(held_out, 0.05).threshold))
        by_stretch.append(np.mean(later > Calibration(held_out[rows], 0.05).threshold))
    assert np.mean(by_stretch) < 0.07 < 0.08 < np.mean(singly)
