import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from hod_edge.statistics.regions import connected_components


def assert_as_scipy(mask):
    labels, count = connected_components(mask)
    expected, expected_count = ndimage.label(mask, np.ones((3, 3)))
    assert count == expected_count
    np.testing.assert_array_equal(labels, expected)


@given(st.integers(0, 1000), st.integers(1, 24), st.integers(1, 24), st.floats(0, 1))
def test_agrees_with_scipy(seed, height, width, density):
    assert_as_scipy(np.random.default_rng(seed).random((height, width)) < density)


@pytest.mark.parametrize("density", [0, 0.41, 1], ids=["empty", "percolating", "full"])
def test_a_large_mask(density):
    assert_as_scipy(np.random.default_rng(0).random((448, 448)) < density)


def test_corners_connect_and_opposite_sides_do_not():
    labels, _ = connected_components(np.array([[0, 0, 0, 255], [255, 0, 0, 0], [0, 255, 0, 0]]))
    assert labels.tolist() == [[0, 0, 0, 1], [2, 0, 0, 0], [0, 2, 0, 0]]
