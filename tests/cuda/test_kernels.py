"""The kernels against float64 and against the CPU. Also what the sanitizers run."""

from dataclasses import replace

import numpy as np
import pytest

from hod_edge import HodError, LorentzIndex, geometry, yuv_frame
from hod_edge.backends.backend import on_host
from hod_edge.frames.pixels import Pixels, as_pixels
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.scoring.novelty import Novelty, ball, gaussian

pytest.importorskip("cuda.bindings")
from hod_edge.cuda.driver import gpu
from hod_edge.cuda.memory import Buffer
from hod_edge.frames.resize_cuda import CudaResize
from hod_edge.search.index_cuda import FOUND, Clusters, DeviceBank, shuffled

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
    [(2000, 16, 5, 0), (3001, 16, 50, 16), (2500, 3, 1000, 2), (600, 62, 1, 16), (600, 62, 1, 5)],
    ids=["one", "batch", "deep", "patches", "few patches"],
)
def test_search_is_exact(rows, dim, k, queries_per_multiprocessor):
    bank = points(rows, dim)
    queries = points(queries_per_multiprocessor * gpu().multiprocessors + 1, dim, seed=1)
    index = LorentzIndex(bank, 0.7, "cuda")
    assert index.device == "cuda"
    assert_exact(*index.search(queries, k), queries, bank, 0.7)


@pytest.mark.parametrize(
    ("rows", "dim", "k", "queries_per_multiprocessor"),
    [
        *[(1, 1, 1, 0), (129, 3, 129, 0), (1024, 3, 1024, 0), (900, 129, 200, 8), (70, 4096, 2, 0)],
        *[(17, 3, 16, 0), (5000, 3, 16, 0), (128, 256, 1, 0), (9000, 2, 1, 15)],
    ],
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
    bank = np.zeros((4000, 16), np.float32)
    bank[shuffled(4000), 0] = np.linspace(3, 0.1, 4000)  # each row met is nearer than all before
    queries = np.zeros((1, 16), np.float32)
    assert_exact(*LorentzIndex(bank, device="cuda").search(queries, 5), queries, bank)


def test_a_search_leaves_nothing_for_the_next():
    bank = points(600, 62)
    index = LorentzIndex(bank, device="cuda")
    for queries in (bank[:9], points(9, 62, seed=1)):
        assert_exact(*index.search(queries, 1), queries, bank)


def test_ties_go_to_the_lowest_rows():
    bank = np.tile(points(2, 16), (400, 1))
    distances, rows = LorentzIndex(bank, device="cuda").search(bank[1:2], 7)
    assert (distances == 0).all()
    assert rows.tolist() == [[1, 3, 5, 7, 9, 11, 13]]


def assert_novelty(stream, novelty, features):
    """A bank of one row, far down the last axis, gives the coordinate itself as a distance."""
    bank, count = np.array([[0, -2]], "f4"), len(features)
    device_bank = DeviceBank(stream, bank, 1.0, Clusters(*novelty.packed, novelty.cap))
    found, heads = Buffer(count * FOUND.itemsize), np.zeros(count, "f4")
    inputs = [stream.upload(x) for x in (heads, features)]
    device_bank.enqueue(count, 1, inputs[0].address, inputs[1].address, found.address)
    with np.errstate(invalid="ignore"):
        expected = np.where(np.isfinite(features).all(1), novelty.coordinate(features), np.nan)
    np.testing.assert_allclose(stream.download(found, FOUND)["distance"] - 2, expected, atol=2e-4)
    return expected


def mixed_clusters(balls, rank):
    """Ordinary balls; then, with sunken floors, a tiny steep ball, 16 axes and `rank` axes."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(balls + 3, rank)).astype("f4")
    spread = rng.normal(size=(80, rank)) * np.geomspace(1, 0.01, rank)
    axes = np.linalg.qr(rng.normal(size=(rank, rank)))[0] * rng.uniform(0.1, 0.99, (rank, 1))
    clusters = [ball("", mean, rng.uniform(-0.2, 1), rng.uniform(0.5, 1)) for mean in means[:-3]]
    clusters += [
        replace(ball("", means[-3], 1e-4, 5e4), floor=-0.6),
        replace(gaussian("", (means[-2] + spread).astype("f4")), radius=0.5, slope=9, floor=-0.6),
        replace(ball("", means[-1], 0.5, 9), axes=axes.astype("f4"), floor=-0.7),
    ]
    features = []
    for cluster in (clusters[0], clusters[balls - 1], *clusters[-3:]):
        step = rng.normal(size=rank) + 5 * cluster.axes.sum(0)
        step /= cluster.distances((cluster.mean + step)[None])
        features.append(cluster.mean + step * (cluster.radius + 0.3 / cluster.slope))
    return Novelty(tuple(clusters), 4.0), np.array(features, "f4")


def test_novelty_coordinate(stream):
    novelty, on_slopes = mixed_clusters(16, 37)
    others = np.array(
        [novelty.clusters[-3].mean, [9] * 37, [0] * 36 + [np.inf], [np.nan] * 37], "f4"
    )
    heights = assert_novelty(stream, novelty, np.concatenate([on_slopes, others]))
    np.testing.assert_allclose(heights[:7], [0.3, 0.3, -0.3, -0.3, -0.4, -0.6, 4], atol=0.01)


def test_every_shape_of_novelty(stream):
    novelty, on_slopes = mixed_clusters(400, 150)
    assert_novelty(stream, novelty, on_slopes)
    assert_novelty(stream, replace(novelty, clusters=novelty.clusters[:1]), on_slopes)


def test_every_shape_of_batch_holds_one_large_frame(stream, simulator):
    if not simulator:
        pytest.skip("only the simulated driver counts memory")
    frames = [Pixels(np.full((3000, 4000, 3), level, np.uint8)) for level in (10, 200)]
    before, out, seen = set(simulator.allocations), Buffer(3), Buffer(3 * 8)
    resize = CudaResize(stream, (1, 1), out)
    for place in range(8):
        resize.load(frames[place % 2])
        resize.enqueue()
        stream.copy(seen.address + 3 * place, out.address, 3)
    assert stream.download(seen, np.uint8)[::3].tolist() == [10, 200] * 4
    held = sum(simulator.allocations[new][0] for new in set(simulator.allocations) - before)
    assert held < 2.01 * frames[0].array.nbytes


def resized(stream, frame, shape):
    out = Buffer(shape[0] * shape[1] * 3)
    resize = CudaResize(stream, shape, out)
    resize.load(frame)
    resize.enqueue()
    return stream.download(out, np.uint8).reshape(*shape, 3)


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
def test_resize_gives_the_cpus_bytes(stream, on_device, picture, layout):
    deep = np.dstack([picture, picture[..., :1]]).astype(np.uint16) * 251
    for base, bgr in ((picture, False), (deep, True)):
        view = LAYOUTS[layout](base)
        expected = as_pixels(view, bgr).resized((23, 37))
        for frame in (view, on_device(stream, base, view)):
            np.testing.assert_array_equal(
                resized(stream, as_pixels(frame, bgr), (23, 37)), expected
            )


@pytest.mark.parametrize("layout, rows", [("nv12", 60), ("i420", 60), ("i422", 80), ("yuyv", 40)])
def test_yuv_resize_gives_the_cpus_bytes(stream, on_device, layout, rows):
    noise = np.random.default_rng(0).integers(256, size=(rows, 72), dtype="u1")
    views = [
        lambda array: array,
        lambda array: array[3:, 5:-1],
        lambda array: array[:-1, 1:][::-1, ::-1],
        lambda array: array.transpose()[::-1, 1:],
        lambda array: array[1:, :-1].transpose()[:, ::-1],
    ]
    host, device = (
        yuv_frame(data, layout, 35, 40, matrix="bt709").array
        for data in (noise, on_device(stream, noise, noise))
    )
    for view in views:
        expected = Pixels(np.asarray(view(host))).resized((11, 37))
        for array in (host, device):
            np.testing.assert_array_equal(resized(stream, Pixels(view(array)), (11, 37)), expected)
    np.testing.assert_array_equal(on_host(Pixels(device)).array, host)
    with pytest.raises(HodError, match="GPU memory"):
        Pixels(device).resized((11, 37))


@pytest.mark.parametrize("levels", [(0, 4095), (7775, 8525), (8000, 8001)])
def test_resize_applies_the_cpus_levels(stream, on_device, picture, levels):
    preprocessing = Preprocessing((23, 37), (0.1, 0.0, 0.9, 0.8), levels)
    for array in (picture, picture.astype(np.uint16) * 35):
        expected = preprocessing(as_pixels(array))
        assert np.ptp(expected) > 100
        for frame in (array, on_device(stream, array, array)):
            view = preprocessing.view(as_pixels(frame))
            np.testing.assert_array_equal(resized(stream, view, (23, 37)), expected)


@pytest.mark.parametrize("shape", [(1080, 1920, 3), (4099, 4111, 1), (1, 100_003, 1)])
def test_every_shape_of_frame(stream, shape):
    frame = Pixels(np.random.default_rng(0).integers(200, 256, shape, np.uint8))
    np.testing.assert_array_equal(resized(stream, frame, (128, 96)), frame.resized((128, 96)))


def test_every_shape_past_the_kernels_limits(simulator):
    bank = points(1100, 3)
    index = LorentzIndex(bank, device="cuda")
    assert_exact(*index.search(bank[:2], 1100), bank[:2], bank)
    assert index.search(bank[:0], 3)[0].shape == (0, 3)
    with pytest.raises(HodError, match="up to 4096"):
        LorentzIndex(np.zeros((1, 4097)), device="cuda")
    assert [LorentzIndex(points(rows, 3)).device for rows in (9999, 10_000)] == ["cpu", "cuda"]
