import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hod_edge import HodError, _native
from hod_edge.search.index import MAX_RADIUS, LorentzIndex, rows_within

GOLDEN = json.loads((Path(__file__).parents[1] / "lorentz_golden.json").read_text())["cases"]
EPS = np.finfo(np.float32).eps


@pytest.fixture(scope="module", params=_native.Isa, ids=lambda isa: isa.name)
def every_isa(request):
    best = _native.active_isa()
    if request.param.value > best.value:
        pytest.skip("not on this processor")
    _native.limit_isa(request.param)
    yield
    _native.limit_isa(best)


def true_distances(queries, bank, curvature):
    """In float64, by the law of cosines in its half-angle form: not the index's formula."""

    def polar(tangents):
        norms = np.linalg.norm(tangents.astype(float), axis=1)
        return np.sqrt(curvature) * norms, tangents / np.maximum(norms, 1e-300)[:, None]

    (r, heading), (s, bank_heading) = polar(queries), polar(bank)
    half_chord = np.linalg.norm(heading[:, None] - bank_heading, axis=2) / 2
    radial = np.sinh((r[:, None] - s) / 2) ** 2
    angular = np.outer(np.sinh(r), np.sinh(s)) * half_chord**2
    return 2 * np.arcsinh(np.sqrt(radial + angular)) / np.sqrt(curvature)


def tolerance(radius, distances, curvature):
    return 4 * EPS * (np.cosh(radius) / np.sqrt(curvature) + distances)


def points(kind, count, dim, seed=0):
    """Tangents of norm at most 1."""
    rng = np.random.default_rng(seed)
    tangents = rng.normal(size=(count, dim))
    if kind == "clusters":
        tangents = 0.05 * tangents + rng.normal(size=(7, dim))[rng.integers(7, size=count)]
    elif kind == "duplicates":
        tangents = tangents[rng.integers(min(count, 5), size=count)]
    elif kind == "grid":
        tangents = tangents.round()
    elif kind == "every scale":
        tangents *= 10 ** rng.uniform(-30, 0, (count, 1))
    return (tangents / max(np.linalg.norm(tangents, axis=1).max(), 1)).astype(np.float32)


KINDS = ["spread", "clusters", "duplicates", "grid", "every scale"]


@pytest.mark.usefixtures("every_isa")
class TestExactness:
    @pytest.mark.parametrize("case", GOLDEN, ids=lambda case: f"{case['curvature']}-{case['dim']}")
    def test_golden_distances(self, case):
        tangents, curvature = np.array(case["tangents"]), case["curvature"]
        distances, rows = LorentzIndex(tangents, curvature).search(tangents, len(tangents))
        expected = np.take_along_axis(np.array(case["distances"]), rows, 1)
        radii = np.sqrt(curvature) * np.linalg.norm(tangents, axis=1)
        allowed = tolerance(np.maximum(radii[:, None], radii[rows]), expected, curvature)
        assert (abs(distances - expected) <= allowed).all()

    @pytest.mark.parametrize("dim", [2, 16, 64])
    def test_close_pairs_at_radius_six(self, dim):
        bank, step = points("spread", 200, dim), points("spread", 200, dim, seed=1)
        bank *= 6 / np.linalg.norm(bank, axis=1, keepdims=True)
        step /= np.linalg.norm(step, axis=1, keepdims=True)
        step -= bank * (step * bank).sum(1, keepdims=True) / 36
        queries = bank + step * np.float32(0.6 / np.sinh(6)) + bank / 60  # 0.1 across and along
        distances, rows = LorentzIndex(bank).search(queries, 200)
        expected = true_distances(queries, bank, 1.0).diagonal()
        assert expected.max() < 0.2
        np.testing.assert_allclose(distances[rows == np.arange(200)[:, None]], expected, rtol=1e-3)

    @settings(max_examples=120, deadline=None, derandomize=True)
    @given(
        kind=st.sampled_from(KINDS),
        count=st.sampled_from([1, 2, 63, 64, 65, 128, 4097]) | st.integers(1, 700),
        dim=st.sampled_from([1, 2, 3, 16, 33, 128]),
        radius=st.sampled_from([0.5, 3.0, 6.0]),
        curvature=st.sampled_from([0.1, 1.0, 2.5]),
        data=st.data(),
    )
    def test_matches_float64(self, kind, count, dim, radius, curvature, data):
        k = data.draw(st.sampled_from([1, count]) | st.integers(1, count))
        tangents = points(kind, count + 4, dim, seed=k) * np.float32(radius / np.sqrt(curvature))
        bank, queries = tangents[:count], tangents[-6:]
        distances, rows = LorentzIndex(bank, curvature).search(queries, k)

        assert (distances.dtype, rows.dtype) == (np.float32, np.int64)
        truth = true_distances(queries, bank, curvature)
        allowed = tolerance(radius, distances, curvature)
        assert (abs(distances - np.sort(truth)[:, :k]) <= allowed).all()
        assert (abs(distances - np.take_along_axis(truth, rows, 1)) <= allowed).all()
        farther, tied = np.diff(distances) > 0, np.diff(distances) == 0
        assert (farther | (tied & (np.diff(rows) > 0))).all()

    @pytest.mark.parametrize("kind", KINDS)
    @pytest.mark.parametrize(
        ("dim", "radius"), [(1, 3), (2, MAX_RADIUS - 0.1), (3, 6), (16, 3), (50, 3)]
    )
    def test_skipping_blocks_loses_nothing(self, kind, dim, radius):
        tangents = radius * points(kind, 9000, dim)
        index, queries = LorentzIndex(tangents[:-35]), tangents[-70:]
        everything, _ = index.search(queries, len(index))
        for k in (1, 10, 200):
            assert np.array_equal(index.search(queries, k)[0], everything[:, :k])

    @pytest.mark.parametrize("kind", KINDS)
    @pytest.mark.parametrize(("dim", "radius"), [(16, 0.5), (17, 6), (64, 1e-15), (256, 3)])
    def test_rounding_rows_to_bytes_loses_nothing(self, kind, dim, radius):
        """A batch with k = 1 goes through the bytes, and one with k = 2 does not."""
        tangents = np.float32(radius) * points(kind, 700, dim)
        index, near = LorentzIndex(tangents[:-35] / 2), tangents[-67:] / 2
        for queries in (near, -near, 1.5 * near, 5 * near, points("spread", 67, dim, seed=1)):
            distances, rows = index.search(queries, 1)
            expected, expected_rows = index.search(queries, 2)
            assert np.array_equal(distances[:, 0], expected[:, 0])
            distinct = expected[:, 0] < expected[:, 1]  # or two keys may round to one distance
            assert np.array_equal(rows[distinct, 0], expected_rows[distinct, 0])

    def test_a_tie_among_rounded_rows_goes_to_the_lowest(self):
        bank = np.tile(points("spread", 20, 32), (50, 1))
        assert LorentzIndex(bank).search(bank[:20], 1)[1].ravel().tolist() == list(range(20))

    def test_ties_go_to_the_lowest_rows(self):
        bank = np.tile(3 * points("spread", 5, 4), (1000, 1))
        distances, rows = LorentzIndex(bank).search(bank[:5], 70)
        assert not distances.any()
        assert np.array_equal(rows, np.arange(350).reshape(70, 5).T)


def test_batches_and_threads_change_nothing():
    bank, queries = np.split(3 * points("clusters", 20_300, 16), [20_000])
    index = LorentzIndex(bank, threads=3)
    expected = LorentzIndex(bank, threads=1).search(queries, 7)
    assert np.array_equal(np.hstack([index.search(query[None], 7) for query in queries]), expected)
    with ThreadPoolExecutor(4) as pool:
        assert all(
            np.array_equal(r, expected) for r in pool.map(index.search, [queries] * 8, [7] * 8)
        )


def test_takes_any_real_array_and_keeps_its_own_copy():
    bank = np.array([[0, 0], [1, 0], [0, 3]], np.float32)
    index = LorentzIndex(bank)
    bank[:] = np.nan
    assert (len(index), index.dim, index.device) == (3, 2, "cpu")
    origins = [
        [[0, 0]],
        np.zeros((1, 4), np.float32)[:, ::2],
        np.broadcast_to(np.float16(0), (1, 2)),
    ]
    for origin in origins:
        np.testing.assert_allclose(index.search(origin, np.int64(3))[0], [[0, 1, 3]], rtol=1e-6)
    assert index.search(np.empty((0, 2)), 2)[1].shape == (0, 2)


@pytest.mark.parametrize("dim", [1, 16, 64])
@pytest.mark.parametrize("limit", [40_000, 128_000, 1_000_000])
def test_rows_within_is_the_most_that_fit(dim, limit):
    rows = rows_within(limit, dim)
    fits, overflows = (LorentzIndex(np.zeros((n, dim))).nbytes for n in (rows, rows + 1))
    assert 4 * rows * dim < fits <= limit < overflows
    assert rows_within(100, dim) == 0


@pytest.mark.parametrize(
    ("tangents", "cause"),
    [
        (None, "dtype object"),
        ([["a", "b"]], "dtype"),
        ([[1j, 0]], "dtype complex"),
        ([[1, 2], [3]], "Cannot read|dtype object"),
        ([1, 2], r"shape \(2,\)"),
        (np.zeros((3, 0)), "shape"),
        ([[0, 0], [np.nan, 0]], "Row 1 .* not finite"),
        ([[-np.inf, 0]], "not finite"),
        ([[30, 40]], "radius .* 50"),
        ([[1e300, 0]], "radius"),
    ],
)
def test_refuses_bad_vectors(tangents, cause):
    with pytest.raises(HodError, match=cause):
        LorentzIndex(tangents)
    with pytest.raises(HodError, match=cause):
        LorentzIndex([[0, 0]]).search(tangents, 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [("curvature", value) for value in (0, -1, np.nan, np.inf, "1", None, 1000)]
    + [("threads", 0), ("threads", 1.5), ("device", "gpu")],
)
def test_refuses_bad_settings(name, value):
    with pytest.raises(HodError, match=name):
        LorentzIndex([[1, 0]], **{name: value})


@pytest.mark.parametrize("k", [0, -1, 4, 2.0, None])
def test_refuses_k_out_of_range(k):
    with pytest.raises(HodError, match="from 1 to 3"):
        LorentzIndex(np.eye(3)).search(np.eye(3), k)


def test_refuses_an_empty_bank_and_queries_of_another_width():
    with pytest.raises(HodError, match="empty"):
        LorentzIndex(np.empty((0, 3)))
    with pytest.raises(HodError, match="2 dimensions and the bank has 3"):
        LorentzIndex(np.eye(3)).search(np.eye(2), 1)
