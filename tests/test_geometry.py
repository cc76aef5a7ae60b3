import json
from pathlib import Path

import numpy as np
import pytest
import torch

from hod_edge import geometry
from hod_edge.training.heads import lorentz_distances
from hod_edge.training.losses import contrastive_loss

CASES = json.loads(Path(__file__).with_name("lorentz_golden.json").read_text())["cases"]
golden = pytest.mark.parametrize("case", CASES, ids=lambda c: f"c{c['curvature']}-dim{c['dim']}")
libraries = pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])


@golden
@libraries
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances_match_fifty_digit_values(case, wrap, dtype):
    c, tangents, expected = case["curvature"], np.array(case["tangents"]), case["distances"]
    rows = wrap(tangents.astype(dtype))
    found = np.asarray(geometry.pairwise_distance(rows, rows, c))
    r = geometry.radius(tangents, c)
    outer = np.maximum.outer(r, r)
    tolerance = 4 * np.finfo(dtype).eps * (np.cosh(outer) / c**0.5 + expected)
    tolerance += 1e-14 * np.cosh(outer)  # the constant under the square root
    assert found.dtype == dtype
    assert (abs(found - expected) <= tolerance)[outer < (9 if dtype is np.float32 else 13)].all()


@golden
@libraries
def test_points_and_logits_match_fifty_digit_values(case, wrap):
    c = case["curvature"]
    tangents, points, orientations, offsets = (
        wrap(np.array(case[key])) for key in ("tangents", "points", "orientations", "offsets")
    )
    logits = geometry.hyperplane_logits(tangents, orientations, offsets, c)
    np.testing.assert_allclose(geometry.exp_origin(tangents, c), points, rtol=1e-13)
    np.testing.assert_allclose(geometry.log_origin(points, c), tangents, rtol=1e-13)
    np.testing.assert_allclose(logits, case["logits"], rtol=1e-10, atol=1e-12)


@golden
def test_contrastive_loss_matches_fifty_digit_values(case):
    distances = lorentz_distances(torch.tensor(case["batch_tangents"]), case["curvature"])
    for expected in case["losses"]:
        labels = torch.tensor(case["batch_labels"])
        loss = contrastive_loss(distances, labels, expected["temperature"])
        assert loss.item() == pytest.approx(expected["mean"], rel=1e-5)


@libraries
@pytest.mark.parametrize("seed", range(10))
def test_maps_away_from_the_origin_obey_their_identities(wrap, seed):
    rng = np.random.default_rng(seed)
    c = float(rng.uniform(0.1, 3))
    start, a, b = wrap(rng.normal(0, 0.5, (3, 20, rng.integers(1, 8))))
    base = geometry.exp_origin(start, c)
    moved_a, moved_b = (geometry.transport_from_origin(base, v, c) for v in (a, b))
    end = geometry.exp_map(base, moved_a, c)

    def assert_close(found, expected):
        np.testing.assert_allclose(found, expected, atol=1e-7)

    assert_close(geometry.inner(base, moved_a), 0)
    assert_close(geometry.inner(moved_a, moved_b), (a * b).sum(-1))
    assert_close(geometry.inner(end, end), -1 / c)
    assert_close(geometry.log_map(base, end, c), moved_a)
    assert_close(geometry.distance(start, geometry.log_origin(end, c), c), geometry.norm(a))


def test_bounding_keeps_direction_and_short_vectors():
    tangents = np.array([[0, 0], [0.003, 0.004], [30, 40]], np.float32)
    bounded = geometry.bound_radius(tangents, 5, c=4)
    np.testing.assert_allclose(bounded, [[0, 0], [0.003, 0.004], [1.5, 2]], rtol=1e-5)


def test_gradients_are_finite_at_zero_and_between_equal_rows():
    tangents = torch.tensor([[0.0, 0.0], [1.0, 2.0], [1.0, 2.0]], requires_grad=True)
    c = torch.tensor(0.7, requires_grad=True)
    geometry.pairwise_distance(geometry.bound_radius(tangents, 5, c), tangents, c).sum().backward()
    assert tangents.grad.isfinite().all() and c.grad.isfinite()


def test_a_point_on_a_hyperplane_has_a_gradient():
    tangent = torch.tensor([[0.0, 1.0]], requires_grad=True)
    geometry.hyperplane_logits(tangent, torch.tensor([[1.0, 0.0]]), torch.zeros(1)).backward()
    assert tangent.grad[0, 0] > 1
