"""Holding out, from data/folds.py to the splits that a fit uses."""

import numpy as np
import pytest

from hod_edge import HodError
from hod_edge.data.folds import block_numbers
from hod_edge.data.sources import from_arrays
from hod_edge.data.stack import ImageStack
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.training.split import cross_validation, holdout, usable_rows


def stack_of(images, labels):
    with ImageStack(from_arrays(images, labels), Preprocessing((32, 32))) as stack:
        return stack


@pytest.mark.parametrize("seed", range(3))
def test_near_copies_stay_in_one_block(training, seed):
    rng = np.random.default_rng(seed)
    objects = rng.permutation(np.arange(100).repeat(6))
    noisy = training[0][objects] + rng.normal(0, 4, (600, 28, 28))
    stack = stack_of(noisy.clip(0, 255).astype(np.uint8), training[1][objects])
    blocks = block_numbers(stack.thumbnails, stack.labels, 5)
    assert len(set(zip(objects, blocks, strict=True))) == 100 and set(blocks) == set(range(5))


def test_a_slow_pan_is_cut_into_consecutive_fifths(training):
    strip = np.hstack(training[0][:8])
    stack = stack_of([strip[:, x : x + 112] for x in range(100)], ["a"] * 100)
    folds = cross_validation(stack, stack.labels, 0.05)
    assert list(np.concatenate(folds)) == list(range(100))
    assert [len(fold) for fold in folds] == pytest.approx([20] * 5, abs=8)


def test_every_class_is_held_out_in_proportion(training):
    stack = stack_of(training[0][:600], [*training[1][:598], "rare", "rare"])
    held = stack.labels[holdout(stack, stack.labels, 0.05, seed=0)]
    assert "rare" not in held
    for label in set(training[1]):
        assert 0.18 < (held == label).sum() / (stack.labels == label).sum() < 0.32
    assert 250 <= len(holdout(stack, stack.labels, 0.004, seed=0)) < 350


def test_a_large_set_is_sampled_without_losing_a_class(training):
    stack = stack_of(training[0][:600], ["a"] * 597 + ["rare"] * 3)
    rows = usable_rows(stack, np.ones(600, bool), 100, 0.05)
    assert 130 < len(rows) < 160 and (stack.labels[rows] == "rare").sum() == 3


@pytest.mark.parametrize(
    ("rows", "cause"), [(range(29), "needs 30 and there are 29"), ([0] * 100, "99 exact copies")]
)
def test_too_few_images(training, rows, cause):
    stack = stack_of(training[0][list(rows)], ["a"] * len(rows))
    with pytest.raises(HodError, match=cause):
        usable_rows(stack, np.ones(len(stack), bool), 100, 0.05)
