"""YUV frames give the bytes, and so the verdicts, of their RGB pictures."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hod_edge import Detector, HodError, Watch, _native, yuv_frame
from hod_edge.detector.drawing import draw
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.frames.resize import resize
from hod_edge.frames.yuv_array import YuvArray

WEIGHTS = {"bt601": (0.299, 0.114), "bt709": (0.2126, 0.0722), "bt2020": (0.2627, 0.0593)}
LAYOUTS = ["nv12", "i420", "i422", "yuyv"]


def noise(layout, width, height):
    """Y, U and V. Most of these colours lie outside RGB's, and are clipped."""
    chroma = (height + 1) // 2 if layout in ("nv12", "i420") else height, (width + 1) // 2
    rng = np.random.default_rng(0)
    return [rng.integers(256, size=size, dtype="u1") for size in ((height, width), chroma, chroma)]


def planes_of(layout, y, u, v):
    if layout == "yuyv":
        y = np.pad(y, ((0, 0), (0, y.shape[1] % 2)))
        return [np.dstack([y[:, ::2], u, y[:, 1::2], v]).reshape(len(y), -1)]
    return [y, np.dstack([u, v]).reshape(len(u), -1)] if layout == "nv12" else [y, u, v]


def textbook(y, u, v, matrix="bt601", full_range=False):
    (kr, kb), (height, width) = WEIGHTS[matrix], y.shape
    u, v = (
        c.repeat(1 + (len(c) < height), 0).repeat(2, 1)[:height, :width] - 128.0 for c in (u, v)
    )
    y, u, v = (y / 255, u / 255, v / 255) if full_range else ((y - 16.0) / 219, u / 224, v / 224)
    red, blue = y + 2 * (1 - kr) * v, y + 2 * (1 - kb) * u
    return 255 * np.dstack([red, (y - kr * red - kb * blue) / (1 - kr - kb), blue]).clip(0, 1)


def as_nv12(rgb):
    luma = rgb @ [0.299, 0.587, 0.114]
    u, v = ((rgb[..., c] - luma)[::2, ::2] * 224 / 255 / k for c, k in ((2, 1.772), (0, 1.402)))
    y, u, v = (p.round().astype("u1") for p in (16 + luma * 219 / 255, 128 + u, 128 + v))
    return yuv_frame(planes_of("nv12", y, u, v), "nv12", *y.shape[::-1])


@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize("matrix", WEIGHTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_colours_are_the_standards(layout, matrix, full_range):
    samples = noise(layout, 201, 75)
    frame = yuv_frame(
        planes_of(layout, *samples), layout, 201, 75, matrix=matrix, full_range=full_range
    )
    error = np.asarray(frame.array) - textbook(*samples, matrix, full_range)
    assert error.min() > -3 and error.max() < 0.05  # up to three products are rounded down


@settings(max_examples=200)
@given(
    layout=st.sampled_from(LAYOUTS),
    size=st.tuples(st.integers(1, 300), st.integers(1, 60)),
    shape=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    region=st.tuples(*[st.floats(0, 0.49)] * 2, *[st.floats(0.5, 1)] * 2),
    steps=st.tuples(*[st.sampled_from([1, -1])] * 2),
    transposed=st.booleans(),
    isa=st.sampled_from(_native.Isa),
)
def test_any_view_resizes_as_its_picture(layout, size, shape, region, steps, transposed, isa):
    array = yuv_frame(planes_of(layout, *noise(layout, *size)), layout, *size).array
    picture, index = np.asarray(array), np.s_[:: steps[0], :: steps[1]]
    if transposed:
        array, picture = array.transpose(), picture.swapaxes(0, 1)
    preprocessing = Preprocessing(shape, region, ignored=np.tri(*shape, -9, dtype=bool))
    expected = preprocessing(Pixels(picture[index]))
    _native.limit_isa(isa)
    try:
        assert isinstance(view := preprocessing.view(Pixels(array[index])).array, YuvArray)
        assert np.array_equal(preprocessing(Pixels(array[index])), expected)
        assert np.array_equal(view, preprocessing.view(Pixels(picture[index])).array)
    finally:
        _native.limit_isa(_native.Isa.avx512)


@pytest.mark.parametrize("size", [(3001, 3001), (1920, 1080)])
def test_large_frames(size):
    frame = yuv_frame(noise("i420", *size), "i420", *size)
    assert np.array_equal(frame.resized((2, 160)), resize(np.asarray(frame.array), (2, 160)))


@pytest.mark.parametrize("size", [(64, 48), (37, 21), (1, 1)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_form_of_buffer_is_the_same_frame(layout, size):
    planes = planes_of(layout, *noise(layout, *size))
    strides = [160, *[160 if layout == "nv12" else 80] * 2]
    padded = [
        np.pad(p, ((0, 0), (0, n - p.shape[1]))) for p, n in zip(planes, strides, strict=False)
    ]
    whole = b"".join(plane.tobytes() for plane in padded)
    forms = [
        (b"".join(plane.tobytes() for plane in planes), None),
        (memoryview(whole), 160),
        (np.frombuffer(whole, "u1"), 160),
        ([bytearray(plane.tobytes()) for plane in padded], None),
        (tuple(big[:, : p.shape[1]] for big, p in zip(padded, planes, strict=True)), None),
    ]
    if size == (64, 48):
        forms += [(np.frombuffer(whole, "u1").reshape(-1, 160), None)]
        forms += [([plane.reshape(len(plane), -1, 2) for plane in planes], None)]
    expected = np.asarray(yuv_frame(planes, layout, *size).array)
    for data, stride in forms:
        frame = yuv_frame(data, layout.upper(), *size, stride=stride)
        assert np.array_equal(pickle.loads(pickle.dumps(frame)).array, expected)


NV12 = np.zeros((72, 64), "u1")


@pytest.mark.parametrize(
    "data, changes, message",
    [
        (bytes(4607), {}, "64 x 48 NV12 takes 4608 bytes .* has 4607"),
        (bytes(5760), {}, "give `stride`"),
        (NV12, {"width": 48, "height": 64}, "48 x 64 NV12 takes 6144"),
        (NV12, {"layout": "yuyv"}, "A row of 64 x 48 YUYV takes 128 bytes"),
        (bytes(4608), {"stride": 32}, "takes 64 bytes, and these have 32"),
        ([NV12[:48]], {}, "has 2 planes, and 1 were given"),
        ([NV12[48:], NV12[:48]], {}, "Plane 0 of 64 x 48 NV12 is 48 rows"),
        ([NV12[:48], bytes(9)], {}, "Plane 1"),
        (NV12[::-1], {}, "in order"),
        (NV12.repeat(2, 1)[:, ::2], {}, "no gaps"),
        (NV12.astype("u2"), {}, "uint8 samples, not uint16"),
        (b"", {}, "uint8 samples"),
        (None, {}, "not NoneType"),
        (NV12, {"layout": "nv21"}, "one of nv12"),
        (NV12, {"matrix": 709}, "one of bt601"),
        (NV12, {"width": 64.0}, "whole numbers"),
        (NV12, {"height": 0}, "above 0"),
        (NV12, {"width": 10**6, "height": 10**6}, "megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(data, changes, message):
    with pytest.raises(HodError, match=message):
        yuv_frame(data, **{"layout": "nv12", "width": 64, "height": 48} | changes)


@settings(max_examples=300)
@given(
    st.sampled_from(LAYOUTS),
    st.tuples(st.integers(1, 5), st.integers(1, 5)),
    st.integers(1, 60),
    st.none() | st.integers(1, 12),
)
def test_no_size_reaches_past_the_buffer(layout, size, length, stride):
    buffer = np.zeros(length, "u1")
    try:
        planes = yuv_frame(buffer, layout, *size, stride=stride).array.planes
    except HodError:
        return
    assert all(np.shares_memory(plane[-1:, -1:], buffer) for plane in planes)


def test_verdicts_are_the_pictures(scene, scene_path):
    [clean] = scene.frames(1)
    frames = [as_nv12(clean), as_nv12(scene.with_object(clean))]
    pictures = [np.asarray(frame.array) for frame in frames]
    detector = Detector(scene_path, device="cpu")
    verdicts = detector.predict_batch(frames)
    assert verdicts == detector.predict_batch(pictures)
    assert [verdict.reason for verdict in verdicts] == [None, "object"]
    assert Detector(scene_path, device="cpu", channels="bgr").score(frames[1]) == pytest.approx(
        [verdicts[1].score], rel=1e-4
    )
    both = frames[1], Pixels(pictures[1])
    assert len({draw(p, verdicts[1], detector.model.preprocessing).tobytes() for p in both}) == 1


def test_a_watch_converts_only_when_asked(scene, scene_path, monkeypatch, tmp_path):
    clean = scene.frames(3)
    frames = [*map(as_nv12, clean), *[as_nv12(scene.with_object(clean[0]))] * 8]
    detector, convert, converted = Detector(scene_path, device="cpu"), YuvArray.__array__, []
    monkeypatch.setattr(
        YuvArray, "__array__", lambda own, *_, **__: converted.append(own) or convert(own)
    )
    moments = list(Watch(detector, frames, patience=1, fps=1))
    assert {"alarm_start", "frozen"} <= {e["event"] for m in moments for e in m.events}
    assert not converted
    assert np.abs(moments[0].image.astype(int) - clean[0]).mean() < 4 and len(converted) == 1
    list(Watch(detector, frames[:4], save=tmp_path))
    assert len(converted) == 2 and len(list(tmp_path.iterdir())) == 1
