import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from hod_edge import LorentzIndex
from hod_edge.search.coreset import coreset


def covering_radius(points, rows):
    return LorentzIndex(points[rows]).search(points, 1)[0].max()


def one_at_a_time(points, count):
    rows = [0]
    while len(rows) < count:
        rows.append(LorentzIndex(points[rows]).search(points, 1)[0].argmax())
    return rows


def test_it_covers_like_the_plain_greedy_choice(training):
    points = training[0][:1500, 2::4, 2::4].reshape(1500, -1).astype(np.float32) / 4000
    radius = covering_radius(points, coreset(points, 60))
    assert radius <= 1.1 * covering_radius(points, one_at_a_time(points, 60))
    assert radius < 0.9 * covering_radius(points, np.arange(60))


@settings(max_examples=30)
@given(st.integers(1, 1500), st.integers(1, 40), st.integers(1, 60), st.integers(0, 99))
def test_each_distinct_point_is_chosen_once_until_there_are_enough(count, distinct, most, seed):
    rng = np.random.default_rng(seed)
    kinds = rng.integers(distinct, size=count)
    points = rng.normal(0, 0.1, (distinct, 8)).astype(np.float32)[kinds]
    chosen = kinds[coreset(points, most)]
    assert len(set(chosen)) == len(chosen) == min(most, len(set(kinds)))


def test_gaps_that_are_left_stale_change_no_choice(training, monkeypatch):
    points = training[0][:, 2::6, 2::6].reshape(len(training[0]), -1).astype(np.float32) / 4000
    monkeypatch.setattr("hod_edge.search.coreset._CANDIDATES", 64)
    lazily = coreset(points, 300)
    monkeypatch.setattr("hod_edge.search.coreset._LOWERING", 1e-9)  # every gap is kept exact
    assert np.array_equal(np.sort(lazily), np.sort(coreset(points, 300)))
