"""The kernels against float64 and against the CPU. Also what the sanitizers run."""

import numpy as np
import pytest

from hod_edge import HodError, LorentzIndex, geometry
from hod_edge.frames.pixels import Pixels, as_pixels
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.scoring.novelty import Novelty, tangents

pytest.importorskip("cuda.bindings")
from hod_edge.cuda.driver import gpu
from hod_edge.cuda.memory import Buffer
from hod_edge.frames.resize_cuda import CudaResize, Staging
from hod_edge.search.index_cuda import FOUND, DeviceBank, shuffled

pytestmark = pytest.mark.gpu


def points(count, dim, seed=0, radius=4.0):
    """In ten clusters, out to about `radius`."""
    centres = np.random.default_rng(0).normal(size=(10, dim))
    rng = np.random.default_rng(seed)
    vectors = centres[rng.integers(10, size=count)] + 0.2 * rng.normal(size=(count, dim))
    return (vectors * radius / np.linalg.norm(centres, axis=1).max()).astype(np.float32)


def assert_exact(distances, rows, queries, bank, curvature=1.0, slack=0.0):
    bank, queries = bank.astype(float), queries.astype(float)
    radius = geometry.radius(np.concatenate([bank, queries]), curvature).max()
    assert ((np.diff(distances) > 0) | (np.diff(distances) == 0) & (np.diff(rows) > 0)).all()
    for place in np.unique(np.linspace(0, len(queries) - 1, 64).astype(int)):
        true = geometry.distance(queries[place], bank, curvature)
        found = distances[place]
        tolerance = 4 * np.finfo("f4").eps * (np.cosh(radius) / curvature**0.5 + found) + slack
        assert (abs(found - true[rows[place]]) <= tolerance).all()
        assert (abs(found - np.sort(true)[: len(found)]) <= tolerance).all()


@pytest.mark.parametrize(
    ("rows", "dim", "k", "queries_per_multiprocessor"),
    [(2000, 16, 5, 0), (3001, 16, 50, 16), (2500, 3, 1000, 2)],
    ids=["one", "batch", "deep"],
)
def test_search_is_exact(rows, dim, k, queries_per_multiprocessor):
    bank = points(rows, dim)
    queries = points(queries_per_multiprocessor * gpu().multiprocessors + 1, dim, seed=1)
    index = LorentzIndex(bank, 0.7, "cuda")
    assert index.device == "cuda"
    assert_exact(*index.search(queries, k), queries, bank, 0.7)


@pytest.mark.parametrize(
    ("rows", "dim", "k", "queries_per_multiprocessor"),
    [(1, 1, 1, 0), (129, 3, 129, 0), (1024, 3, 1024, 0), (900, 129, 200, 8), (70, 4096, 2, 0)],
)
def test_every_shape(rows, dim, k, queries_per_multiprocessor):
    test_search_is_exact(rows, dim, k, queries_per_multiprocessor)


@pytest.mark.parametrize(("dim", "k"), [(2, 50), (16, 50), (64, 200), (128, 300), (16, 1000)])
def test_every_shape_of_the_papers_protocol(real_gpu, dim, k):
    bank, queries = points(50_000, dim), points(10_000, dim, seed=1)
    distances, rows = LorentzIndex(bank, device="cuda").search(queries, k)
    assert_exact(distances, rows, queries, bank)
    on_cpu, _ = LorentzIndex(bank, device="cpu").search(queries, k)
    np.testing.assert_allclose(distances, on_cpu, atol=1e-4)


def test_lists_that_overflow_lose_nothing():
    bank = np.zeros((1200, 16), np.float32)
    bank[shuffled(1200), 0] = np.linspace(3, 0.1, 1200)  # each row met is nearer than all before
    queries = np.zeros((1, 16), np.float32)
    assert_exact(*LorentzIndex(bank, device="cuda").search(queries, 5), queries, bank)


def test_ties_go_to_the_lowest_rows():
    bank = np.tile(points(2, 16), (400, 1))
    distances, rows = LorentzIndex(bank, device="cuda").search(bank[1:2], 7)
    assert (distances == 0).all()
    assert rows.tolist() == [[1, 3, 5, 7, 9, 11, 13]]


def test_novelty_coordinate(stream):
    rng = np.random.default_rng(0)
    means, spreads = rng.normal(size=(19, 37)).astype("f4"), rng.uniform(0.5, 1, 19).astype("f4")
    shapes = (rng.normal(size=(2, 37, 37)) / 37**0.5).astype("f4")
    novelty = Novelty(means, 2 * spreads, spreads, np.full(19, ""), 0.3, -0.5, 4.0, shapes, 0.7)
    noise = rng.normal(size=(6, 37)) * np.array([0, 0.6, 0.6, 9, 0, 0])[:, None]
    features, heads = (means[[0, 3, 18, 5, 0, 0]] + noise).astype("f4"), points(6, 15, seed=1)
    queries, bank = tangents(heads[:4], features[:4], novelty), points(200, 16)
    assert (
        queries[0, -1] == 0 < queries[1:3, -1].min() < queries[1:3, -1].max() < queries[3, -1] == 4
    )
    features[4, 36], heads[5, 0] = np.inf, np.nan

    found, inputs = Buffer(6 * 5 * FOUND.itemsize), [stream.upload(x) for x in (heads, features)]
    device_bank = DeviceBank(stream, bank, 1.0, novelty)
    device_bank.enqueue(6, 5, inputs[0].address, inputs[1].address, found.address)
    result = stream.download(found, FOUND).reshape(6, 5)
    assert_exact(result["distance"][:4], result["row"][:4].astype(int), queries, bank, slack=1e-5)
    assert np.isnan(result["distance"][4:]).all()


def resized(stream, frame, size):
    out, staging = Buffer(size * size * 3), Staging()
    resize = CudaResize(stream, size, out)
    resize.load(frame, staging)
    resize.enqueue()
    return stream.download(out, np.uint8).reshape(size, size, 3)


LAYOUTS = {
    "plain": lambda image: image,
    "mirrored": lambda image: image[::-1, ::-1, ::-1],
    "cropped": lambda image: image[3:40, 100:105],
    "turned": lambda image: image.swapaxes(0, 1),
    "grey": lambda image: image[:, :, 1],
    "one pixel": lambda image: image[-1:, -1:],
    "repeated": lambda image: np.broadcast_to(image[70], (9, *image.shape[1:])),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_resize_gives_the_cpus_bytes(stream, on_device, scene, layout):
    deep = np.dstack([scene, scene[..., :1]]).astype(np.uint16) * 251
    for base, bgr in ((scene, False), (deep, True)):
        view = LAYOUTS[layout](base)
        expected = as_pixels(view, bgr).resized(23)
        for frame in (view, on_device(stream, base, view)):
            np.testing.assert_array_equal(resized(stream, as_pixels(frame, bgr), 23), expected)


@pytest.mark.parametrize("levels", [(0, 4095), (7775, 8525), (8000, 8001)])
def test_resize_applies_the_cpus_levels(stream, on_device, scene, levels):
    preprocessing = Preprocessing(23, (0.1, 0.0, 0.9, 0.8), levels)
    for array in (scene, scene.astype(np.uint16) * 35):
        expected = preprocessing(as_pixels(array))
        assert np.ptp(expected) > 100
        for frame in (array, on_device(stream, array, array)):
            view = preprocessing.view(as_pixels(frame))
            np.testing.assert_array_equal(resized(stream, view, 23), expected)


@pytest.mark.parametrize("shape", [(1080, 1920, 3), (4099, 4111, 1), (1, 100_003, 1)])
def test_every_shape_of_frame(stream, shape):
    frame = Pixels(np.random.default_rng(0).integers(200, 256, shape, np.uint8))
    np.testing.assert_array_equal(resized(stream, frame, 128), frame.resized(128))


def test_every_shape_past_the_kernels_limits(simulator):
    bank = points(1100, 3)
    index = LorentzIndex(bank, device="cuda")
    assert_exact(*index.search(bank[:2], 1100), bank[:2], bank)
    assert index.search(bank[:0], 3)[0].shape == (0, 3)
    with pytest.raises(HodError, match="up to 4096"):
        LorentzIndex(np.zeros((1, 4097)), device="cuda")
    assert [LorentzIndex(points(rows, 3)).device for rows in (9999, 10_000)] == ["cpu", "cuda"]
