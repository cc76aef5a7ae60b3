"""Calibrating moves the threshold as far as the evidence says, and never blinds the model."""

import numpy as np
import pytest

from hod_edge import HodError, HodWarning, bank_add, calibrate
from hod_edge.data.sources import from_arrays

pytestmark = pytest.mark.filterwarnings("ignore:Images unlike all the rest")


def test_the_rate_is_restored_under_new_conditions(tiny, training, as_class, flagged):
    shifted = np.roll(training[0][300:], 3, axis=2)
    assert flagged(tiny, shifted[600:]) > 0.15
    update = calibrate(tiny, as_class(shifted[:600]), false_alarm_rate=0.1)
    assert 0.06 < flagged(tiny, shifted[600:]) < 0.15
    assert update.images["held_out"] + update.images["strays"] == 600
    assert update.after.fp32.scorer.novelty is update.before.fp32.scorer.novelty


@pytest.mark.parametrize("start", range(0, 120, 30))
def test_a_few_images_and_a_stray_cost_no_catch(model_copy, known, photo_crops, start):
    rows = slice(start, start + 30)
    source = from_arrays([*known[0][rows], *photo_crops("flower", 1)], [*known[1][rows], "coat"])
    with pytest.warns(HodWarning, match=r"left out(.|\n)*#30"):
        update = calibrate(model_copy, source)
    assert 0.85 < update.after.fp32.threshold / update.before.fp32.threshold <= 1


def test_a_still_clip_cannot_set_the_threshold_of_all(model_copy, known, as_class, flagged):
    noise = np.random.default_rng(0).normal(0, 1, (400, 28, 28))
    calibrate(model_copy, as_class((known[0][0] + noise).clip(0, 255).astype(np.uint8)))
    assert flagged(model_copy, known[0]) < 0.15


def test_a_calibration_that_would_blind_is_refused(model_copy, known, as_class):
    content, negatives = model_copy.read_bytes(), as_class(255 - known[0][:60])
    with pytest.raises(HodError, match=r"would catch only.*flags 100% of these.*bank add"):
        calibrate(model_copy, negatives)
    assert model_copy.read_bytes() == content
    update = calibrate(model_copy, negatives, force=True)
    assert update.after.fp32.threshold > 1.5 * update.before.fp32.threshold


def test_the_training_images_can_change_the_rate(model_copy, training_folder, known, flagged):
    """Only those that were held out count, with the scores that they had then."""
    update = calibrate(model_copy, training_folder, false_alarm_rate=0.2)
    unlearnt = len(update.before.fp32.held_out) + len(update.before.strays)
    assert update.images["held_out"] <= unlearnt < update.images["skipped"]
    assert 0.12 < flagged(model_copy, known[0]) < 0.3
    update = calibrate(model_copy, training_folder, false_alarm_rate=0.02)
    assert flagged(model_copy, known[0]) < 0.06 and update.after.fp32.catch()["foreign"] == 1


def test_what_was_learnt_is_skipped(tiny, training, bags, as_class):
    with pytest.raises(HodError, match="0 of these 200"):
        calibrate(tiny, from_arrays(training[0][:200], training[1][:200]))
    bank_add(tiny, as_class(bags[:9], "coat"))
    assert calibrate(tiny, as_class([*training[0][150:300], *bags[:9]])).images["skipped"] == 59


def test_foreign_classes_are_left_out(tiny, known, bags):
    source = from_arrays([*known[0], *bags], [*known[1], *["bag"] * len(bags)])
    with pytest.warns(HodWarning, match="left out: bag"):
        assert calibrate(tiny, source).images["skipped"] == len(bags)
