import numpy as np
import pytest

from hod_edge.training.neighbours import choose_k


@pytest.mark.parametrize("curvature", [0.0, 1.0])
def test_k_rises_past_a_few_mislabelled_rows(curvature):
    known, unknown = np.random.default_rng(0).normal([[[0]], [[2]]], 0.1, (2, 200, 2))
    bank = np.concatenate([known[:100], unknown[:4]])
    k, area = choose_k(bank, known[100:], unknown[100:], curvature)
    assert (k, area) == (5, 1)
