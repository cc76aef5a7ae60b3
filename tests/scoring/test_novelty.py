import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hod_edge.scoring.novelty import Cluster, Novelty, class_balls, gaussian, scaled
from hod_edge.scoring.outputs import Outputs


@given(st.lists(st.integers(0, 6), min_size=1, max_size=5), st.integers(0, 1000))
def test_the_coordinate_follows_its_formula(axis_counts, seed):
    rng, clusters = np.random.default_rng(seed), []
    for count in axis_counts:
        axes = np.linalg.qr(rng.normal(size=(6, 6)))[0][:count] * rng.random((count, 1))
        radius, slope, depth = rng.uniform(0.1, 3, 3)
        mean = rng.normal(size=6).astype("f4")
        clusters.append(Cluster("", mean, axes.astype("f4"), radius, slope, -depth))
    features = rng.normal(0, 2, (9, 6)).astype("f4")

    def height(cluster, point):
        d = point.astype(float) - cluster.mean
        distance = np.sqrt(d @ d - np.square(cluster.axes @ d).sum())
        return cluster.floor + max(cluster.slope * (distance - cluster.radius), 0)

    expected = [min(4, *(height(c, point) for c in clusters)) for point in features]
    assert Novelty(tuple(clusters), 4.0).coordinate(features) == pytest.approx(expected, abs=1e-5)


def test_a_gaussian_is_long_where_its_images_vary():
    points = np.random.default_rng(0).normal(size=(200, 30)) * np.r_[10, np.ones(29)]
    cluster = gaussian("", points.astype("f4"))
    along, across = cluster.distances(cluster.mean + 10 * np.eye(30)[:2])
    assert along < across / 4


@pytest.mark.parametrize("rate", [0.05, 0.001])
def test_familiar_images_stay_well_under_the_cap(rate):
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(3000, 8)) * rng.lognormal(0, 1, (3000, 1))).astype("f4")
    balls = class_balls(features, np.zeros(3000, int), np.full(3000, "a"))
    novelty = scaled(balls, balls.uncapped(features), weight=100, curvature=1, rate=rate)
    heights = novelty.coordinate(features)
    assert 0 < np.quantile(heights, 1 - rate) <= 1.001 * novelty.cap / 3


def test_an_output_that_nothing_reads_is_never_dropped():
    head = np.zeros((2, 3), "f4")
    assert Outputs.named(head=head).features.shape == (2, 0)
    with pytest.raises(TypeError, match="depth"):
        Outputs.named(head=head, depth=head)
