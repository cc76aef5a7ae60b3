from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_sample_image

from hod_edge import HodError, _native
from hod_edge.frames.resize import MAX_SIDE, MAX_SIZE, resize


def noise(shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def axis_weights(source, target):
    """The (target, source) matrix of one axis, from the definitions."""
    pixel, index, scale = np.arange(source), np.arange(target)[:, None], source / target
    if source >= target:
        overlap = np.minimum(pixel + 1, (index + 1) * scale) - np.maximum(pixel, index * scale)
        return overlap.clip(0) / scale
    centre = ((index + 0.5) * scale - 0.5).clip(0, source - 1)
    return (1 - abs(pixel - centre)).clip(0)


def assert_is_rounded_reference(pixels, size):
    levels = np.round(pixels / 257) if pixels.itemsize == 2 else pixels
    down, across = map(axis_weights, pixels.shape[:2], size)
    planes = [down @ plane @ across.T for plane in np.moveaxis(levels[..., :3], 2, 0)]
    assert abs(resize(pixels, size) - np.dstack(planes)).max() <= 0.5 + 1e-9


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.integers(1, 200), st.integers(1, 200), st.sampled_from([1, 3, 4])),
    size=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    dtype=st.sampled_from([np.uint8, np.uint16]),
)
def test_matches_float64(shape, size, dtype):
    assert_is_rounded_reference(noise(shape, dtype), size)


@pytest.mark.parametrize(
    ("shape", "size"),
    [((1080, 1920, 3), 128), ((2000, 9, 3), 3), ((9, 2000, 3), 3), ((3001, 3001, 1), 2)],
)
def test_large_sums_do_not_overflow(shape, size):
    assert_is_rounded_reference(noise(shape), (size, size))
    assert (resize(np.full(shape, 255, np.uint8), (size, size)) == 255).all()


@pytest.mark.parametrize(("side", "size"), [(None, 128), (None, 224), (32, 128), (50, 96)])
def test_matches_opencv_on_a_photograph(side, size):
    cv2 = pytest.importorskip("cv2")
    photo = load_sample_image("china.jpg")[200:, 150:][:side, :side]
    method = cv2.INTER_LINEAR if side else cv2.INTER_AREA
    expected = cv2.resize(photo, (size, size), interpolation=method)
    assert abs(resize(photo, (size, size)).astype(int) - expected).max() <= 1


def test_every_16_bit_value_scales_by_257():
    ramp = np.arange(65536, dtype=np.uint16).reshape(256, 256, 1)
    assert (resize(ramp, (256, 256)) == np.round(ramp / 257)).all()


@given(ends=st.sets(st.integers(0, 65535), min_size=2, max_size=2))
@example(ends={0, 1})
@example(ends={65534, 65535})
@example(ends={0, 4095})
def test_every_16_bit_value_follows_the_documented_levels(ends):
    (black, white), ramp = sorted(ends), np.arange(65536).reshape(256, 256, 1)
    within, gain = ramp.clip(black, white) - black, -(-(255 << 24) // (white - black))
    result = resize(ramp.astype(np.uint16), (256, 256), levels=(black, white))
    assert (result == (within * gain + (1 << 23)) >> 24).all()
    assert abs(result - within * 255 / (white - black)).max() < 0.504


@pytest.mark.parametrize("size", [(5, 7), (200, 150)])
def test_levels_come_before_averaging_and_leave_8_bits_alone(size):
    deep, levels = noise((96, 96, 3), np.uint16), (20_000, 30_000)
    shallow = resize(deep, (96, 96), levels=levels)
    for layout in (np.asarray, np.rot90, LAYOUTS["planar"]):
        expected = resize(layout(shallow), size)
        assert (resize(layout(deep), size, levels=levels) == expected).all()
        assert (resize(layout(shallow), size, levels=levels) == expected).all()


@pytest.mark.parametrize("levels", [(5, 5), (9, 3), (-1, 9), (0, 65536)])
def test_refuses_impossible_levels(levels):
    with pytest.raises(HodError, match="Levels are"):
        resize(noise((4, 4, 1), np.uint16), (4, 4), levels=levels)


@pytest.mark.parametrize("size", [(16, 16), (64, 40), (100, 128)])
def test_formats_of_one_picture_agree(size):
    rgba = noise((45, 97, 4))
    rgb, grey = rgba[..., :3].copy(), rgba[..., :1].copy()
    expected = resize(rgb, size)
    assert (resize(rgba, size) == expected).all()
    assert (resize(rgb.astype(np.uint16) * 257, size) == expected).all()
    assert (resize(rgb[..., ::-1].copy(), size, bgr=True) == expected).all()
    assert (resize(rgba[..., [2, 1, 0, 3]], size, bgr=True) == expected).all()
    assert (resize(grey, size, bgr=True) == resize(grey.repeat(3, 2), size)).all()


def unaligned(pixels):
    return np.frombuffer(b"\0" + pixels.tobytes(), pixels.dtype, offset=1).reshape(pixels.shape)


LAYOUTS = {
    "cropped": lambda p: p[3:-5, 7:-2],
    "flipped": lambda p: p[::-1, ::-1, ::-1],
    "mirrored": lambda p: p[:, ::-1],
    "skipping": lambda p: p[::2, ::-3],
    "rotated": np.rot90,
    "fortran": np.asfortranarray,
    "planar": lambda p: p.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "one channel": lambda p: p[..., -1:],
    "one column": lambda p: p[:, 5:6],
    "repeated row": lambda p: np.broadcast_to(p[:1], p.shape),
    "repeated column": lambda p: np.broadcast_to(p[:, :1], p.shape),
    "repeated channel": lambda p: np.broadcast_to(p[..., :1], p.shape),
    "byte-swapped": lambda p: p.astype(p.dtype.newbyteorder()),
    "unaligned and read-only": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_layout_changes_nothing(layout, dtype):
    for channels in (1, 3, 4):
        view = LAYOUTS[layout](noise((61, 150, channels), dtype))
        packed = view.astype(dtype, order="C")
        for size, bgr in [((16, 16), False), ((16, 25), True), ((100, 30), False)]:
            assert (resize(view, size, bgr=bgr) == resize(packed, size, bgr=bgr)).all()


@pytest.mark.parametrize("limit", _native.Isa)
def test_every_instruction_set_gives_the_same_bytes(limit):
    images = [noise((481, 643, 3)), noise((20, 333, 4), np.uint16), noise((32, 32, 1))]
    resized = partial(resize, shape=(48, 64), levels=(900, 50_000))
    expected, best = list(map(resized, images)), _native.active_isa()
    _native.limit_isa(limit)
    try:
        assert np.array_equal(list(map(resized, images)), expected)
    finally:
        _native.limit_isa(best)


def test_threads_fill_one_batch():
    frames, batch = noise((16, 240, 320, 3)), np.zeros((16, 32, 32, 3), np.uint8)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda frame, out: resize(frame, (32, 32), out=out), frames, batch))
    assert np.array_equal(batch, [resize(frame, (32, 32)) for frame in frames])


@pytest.mark.parametrize(
    "out",
    [np.empty((8, 9, 3), np.uint8), np.empty((8, 8, 3)), np.empty((8, 8, 4), np.uint8)[..., :3]],
)
def test_refuses_an_unfit_out(out):
    with pytest.raises(HodError, match="out must be"):
        resize(noise((4, 4, 3)), (8, 8), out=out)


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((4, 4, 3), 0),
        ((4, 4, 3), MAX_SIZE + 1),
        ((0, 4, 3), 8),
        ((4, 4, 2), 8),
        ((1, MAX_SIDE + 1, 1), 8),
    ],
)
def test_refuses_sizes_out_of_range(shape, size):
    with pytest.raises(HodError, match="Cannot resize"):
        resize(np.zeros(shape, np.uint8), (8, size))
