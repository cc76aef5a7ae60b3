"""Holding out, from images/holdout.py to the split that a fit uses."""

from dataclasses import replace

import numpy as np
import pytest

from hod_edge import HodError
from hod_edge.data.sources import from_arrays
from hod_edge.data.stack import ImageStack
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.training.split import split_images


def parts(source, rate=0.05, seed=0):
    with ImageStack(source, Preprocessing(32)) as stack:
        split = split_images(stack, rate, seed)
        rows = [split.training, split.validation, split.calibration]
        assert sorted(np.concatenate(rows)) == list(range(len(stack)))
        return rows


@pytest.mark.parametrize("seed", range(3))
def test_near_copies_stay_on_one_side(training, seed):
    rng = np.random.default_rng(seed)
    objects = rng.permutation(np.arange(100).repeat(6))
    noisy = training[0][objects] + rng.normal(0, 4, (600, 28, 28))
    source = from_arrays(noisy.clip(0, 255).astype(np.uint8), training[1][objects])
    assert sum(len(set(objects[rows])) for rows in parts(source, seed=seed)) == 100


def test_every_class_is_held_out_in_proportion(training):
    labels = training[1][:600]
    calibration = parts(from_arrays(training[0][:600], labels))[2]
    for label in set(labels):
        assert 0.15 < (labels[calibration] == label).sum() / (labels == label).sum() < 0.25


def test_a_recording_gives_up_its_end(training):
    source = replace(from_arrays(training[0][:200], ["a"] * 200), in_time_order=True)
    rows = parts(source)
    assert list(np.concatenate(rows)) == list(range(200))
    assert len(rows[2]) == 40


def test_the_fewest_images(training):
    assert len(parts(from_arrays(training[0][:30], ["a"] * 30))[2]) >= 19
    with pytest.raises(HodError, match="needs 30 and there are 29"):
        parts(from_arrays(training[0][:29], ["a"] * 29))
    with pytest.raises(HodError, match="99 exact copies"):
        parts(from_arrays(training[0][[0] * 100], ["a"] * 100))
