"""Video files as cameras, recorders and broken disks leave them."""

import gc
import os
import platform
import socket
import struct
import warnings
from fractions import Fraction
from itertools import product

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hod_edge import HodError, HodWarning
from hod_edge.data import decoder
from hod_edge.data.sources import open_source
from hod_edge.data.stack import ImageStack, image_hash
from hod_edge.data.video import MOST_FRAMES, Recording
from hod_edge.frames.pixels import as_pixels
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.frames.video_frame import own_planes
from hod_edge.frames.yuv_array import YuvArray

pytestmark = pytest.mark.filterwarnings("error::hod_edge.HodWarning")
H264 = {"g": "20", "bf": "2", "b_strategy": "0", "sc_threshold": "0", "preset": "veryfast"}
LAYOUTS = {"mjpeg": "yuvj420p", "ffv1": "bgr0"}


def write(path, frames, codec="libx264", ticks=None, layout=None, tags=None, **options):
    """`ticks` are the frames' times in 25ths of a second, and `options` the container's."""
    with av.open(str(path), "w", options=options) as container:
        track = container.add_stream(codec, 25, H264 if codec == "libx264" else {})
        encoder = track.codec_context
        encoder.pix_fmt = layout or LAYOUTS.get(codec, "yuv420p")
        for name, value in (tags or {}).items():
            setattr(encoder, name, value)
        for number, frame in enumerate(frames):
            if number == 0:
                encoder.width, encoder.height = frame.width, frame.height
            frame.pts, frame.time_base = ticks[number] if ticks else number, Fraction(1, 25)
            container.mux(track.encode(frame))
        container.mux(track.encode())
    return path


def counter(numbers, scale=1):
    """Each frame shows its number in binary, in red."""
    for number in numbers:
        image = np.zeros((16 * scale, 128 * scale, 3), np.uint8)
        image[..., 0] = 255 * (number >> np.arange(16) & 1).repeat(8 * scale)
        yield av.VideoFrame.from_ndarray(image)


def shown(pixels):
    return int((pixels.resized((16, 16))[8, :, 0] > 128) @ (1 << np.arange(16)))


def numbers_as_data(path):
    return [shown(sample.load()) for sample in open_source(path).samples]


def packet_spans(path):
    with av.open(str(path)) as container:
        return [(p.pos, p.pos + p.size) for p in container.demux() if p.size]


def erase(path, start, stop):
    content = bytearray(path.read_bytes())
    content[start:stop] = bytes(stop - start)
    path.write_bytes(content)


@pytest.fixture(params=["one thread", "several"])
def threads(request, monkeypatch):
    if request.param == "several":
        monkeypatch.setattr(decoder, "_WORTH_THREADS", 0)


@pytest.mark.parametrize(
    "name, codec",
    [
        ("a.avi", "mjpeg"),
        ("a.avi", "libx264"),
        ("кадр 1.MP4", "libx264"),
        (os.fsdecode(b"entr\xe9e.mkv"), "ffv1"),
        ("cam:1.ts", "mpeg2video"),
        ("a%d.mjpeg", "mjpeg"),
        ("a.h264", "libx264"),
    ],
    ids=ascii,
)
def test_short_video_gives_every_frame_at_its_time(tmp_path, monkeypatch, threads, name, codec):
    path = write(tmp_path / f"new.{name.split('.')[1].lower()}", counter(range(50)), codec)
    monkeypatch.chdir(tmp_path)
    path = path.rename(name)
    source = open_source(name)
    assert source.count == 50
    for _ in range(2):
        assert [(s.name, shown(s.load())) for s in source.samples] == [
            (f"{name}#{number}", number) for number in range(50)
        ]
    assert [frame.seconds for frame in Recording(path)] == pytest.approx(np.arange(50) / 25)


def test_a_title_in_latin_1(tmp_path):
    path = write(tmp_path / "a.avi", counter(range(3)), "mjpeg")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert numbers_as_data(path) == [0, 1, 2]


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from([1, 1, 2, 7, 5000]), min_size=2, max_size=40),
    st.sampled_from(["a.mp4", "a.mkv"]),
)
def test_uneven_rates_lose_nothing(tmp_path_factory, steps, name):
    ticks = np.cumsum([0, *steps]).tolist()
    path = write(tmp_path_factory.mktemp("v") / name, counter(range(len(ticks))), "mpeg4", ticks)
    assert numbers_as_data(path) == list(range(len(ticks)))
    assert [25 * frame.seconds for frame in Recording(path)] == pytest.approx(ticks)


def test_timestamps_that_wrap_or_start_again_and_a_new_size(tmp_path):
    wrap = int(2**33 / 90_000 * 25)
    first = write(tmp_path / "1.ts", counter(range(100)), ticks=range(wrap - 70, wrap + 30))
    second = write(tmp_path / "2.ts", counter(range(100, 150), scale=2))
    (path := tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    frames = list(Recording(path))
    assert [shown(frame.pixels) for frame in frames] == list(range(150))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(150) / 25)
    assert [frames[n].pixels.array.shape[0] for n in (99, 100)] == [16, 32]


@pytest.mark.parametrize(
    "name, count", [("a.mp4", 2_000), ("a.mp4", 20_000), ("a.mkv", 20_000), ("a.h264", 14_000)]
)
def test_long_video_is_spread_over_the_frames_that_are_there(tmp_path, name, count):
    ticks = [number + 50_000 * (number > 100) for number in range(count)]
    path = write(tmp_path / name, counter(range(count)), ticks=ticks)
    samples = [(s.name, shown(s.load())) for s in open_source(path).samples]
    numbers = [number for _, number in samples]
    assert all(name.endswith(f"#{number}") for name, number in samples)
    assert len(set(numbers)) == MOST_FRAMES and numbers == sorted(numbers)
    assert np.diff([0, *numbers, count]).max() < count / 300


@pytest.mark.parametrize(
    "name, codec", [("a.avi", "mjpeg"), ("a.mp4", "libx264"), ("a.mkv", "mpeg4")]
)
def test_cut_off_video_gives_all_that_is_left(tmp_path, threads, name, codec):
    options = {"movflags": "faststart"} if name == "a.mp4" else {}
    path = write(tmp_path / name, counter(range(200)), codec, **options)
    path.write_bytes(path.read_bytes()[: packet_spans(path)[100][0] + 6])
    with pytest.warns(HodWarning, match=r"cut off. Frames lost: about (99|100|101)\."):
        assert numbers_as_data(path) == list(range(100))


@pytest.mark.parametrize("name", ["a.avi", "a.mov", "a.mkv"])
@pytest.mark.parametrize("last", [40, 59])
def test_frames_after_damage_keep_their_times(tmp_path, name, last):
    options = {"cluster_size_limit": "1"} if name == "a.mkv" else {}
    path = write(tmp_path / name, counter(range(100)), "mjpeg", **options)
    spans = packet_spans(path)
    erase(path, spans[40][0], spans[last][1])
    recording = Recording(path)
    with pytest.warns(HodWarning, match="damaged"):
        times = {shown(frame.pixels): 25 * frame.seconds for frame in recording}
    assert list(times) == [*range(40), *range(last + 1, 100)] == pytest.approx([*times.values()])
    assert recording.lost == last - 39


def test_a_dropout_is_counted_and_takes_its_time(tmp_path):
    ticks = [*range(50), *range(5000, 5050)]
    path = write(tmp_path / "a.ts", counter(range(100)), "mpeg2video", ticks)
    with pytest.warns(HodWarning, match="about 4950"):
        assert [25 * frame.seconds for frame in Recording(path)] == pytest.approx(ticks)


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return [write(folder / f"a.{kind}", counter(range(60))) for kind in ("mp4", "mkv", "ts", "avi")]


@given(st.integers(0, 3), st.floats(0, 1), st.binary(min_size=1, max_size=400), st.booleans())
def test_any_damage_gives_frames_in_order_or_a_clear_error(whole_files, kind, place, junk, cut):
    content = whole_files[kind].read_bytes()
    start, path = int(place * len(content)), whole_files[kind].with_stem("damaged")
    path.write_bytes(content[:start] + junk + (b"" if cut else content[start + len(junk) :]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", HodWarning)
        try:
            times = [frame.seconds for frame in Recording(path).spread()]
        except HodError as error:
            assert path.name in str(error)
        else:
            assert times and times == sorted(times)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_are_upright(tmp_path, known, turns, mirrored):
    image = np.dstack([np.hstack(known[0][:2])] * 3)
    path = write(tmp_path / "a.mov", [av.VideoFrame.from_ndarray(image)], "png", layout="rgb24")
    a, b, c, d = [(1, 0, 0, 1), (0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0)][turns]  # clockwise
    a, c = (-a, -c) if mirrored else (a, c)
    content = bytearray(path.read_bytes())
    matrix = [value << 16 for value in (a, b, 0, c, d)]
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, *matrix)
    path.write_bytes(content)
    [frame] = Recording(path)
    turned = np.rot90(image, -turns)
    assert np.array_equal(frame.pixels.array, turned[:, ::-1] if mirrored else turned)


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    "matrix, kr, kb",
    [(1, 0.2126, 0.0722), (2, 0.299, 0.114), (3, 0.299, 0.114), (9, 0.2627, 0.0593)],
    ids=["709", "unstated", "reserved", "2020"],
)
def test_colours_follow_the_stated_matrix_and_range(tmp_path, bits, full, matrix, kr, kb):
    colour = np.array([200, 60, 120]) / 255
    luma = colour @ [kr, 1 - kr - kb, kb]
    chroma = (colour[[2, 0]] - luma) / (2 - 2 * np.array([kb, kr]))
    yuv = [255 * luma, *128 + 255 * chroma] if full else [16 + 219 * luma, *128 + 224 * chroma]
    layout = "yuv420p" if bits == 8 else "yuv420p10le"
    frame = av.VideoFrame(64, 64, layout)
    for plane, value in zip(frame.planes, yuv, strict=True):
        np.frombuffer(plane, np.uint8 if bits == 8 else np.uint16)[:] = round(value * 2**bits / 256)
    tags = {"colorspace": matrix, "color_range": 1 + full, "color_trc": 3, "color_primaries": 3}
    [frame] = Recording(write(tmp_path / "a.h264", [frame], layout=layout, tags=tags))
    assert frame.pixels.array.itemsize == (1 if bits == 8 else 2)
    assert frame.pixels.resized((1, 1)).ravel() == pytest.approx(255 * colour, abs=3)


@pytest.mark.parametrize("layout, bits", [("gray16le", 16), ("gray12le", 12)])
def test_deep_grey_video_keeps_every_level(tmp_path, known, layout, bits):
    thermal = 3000 + known[0][0].astype(np.uint16)
    frame = av.VideoFrame.from_ndarray(thermal, layout)
    [frame] = Recording(write(tmp_path / "a.mkv", [frame], "ffv1", layout=layout))
    assert np.array_equal(frame.pixels.array[..., 0] >> (16 - bits), thermal)


def test_frames_are_freed_without_the_garbage_collector(tmp_path):
    recording = Recording(write(tmp_path / "a.mp4", counter(range(100))))
    gc.collect()
    gc.disable()
    try:
        assert sum(1 for _ in recording) == 100
        assert sum(type(item) is av.VideoFrame for item in gc.get_objects()) < 5
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "text",
    [
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://127.0.0.1:{}/a.ts\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
        "ffconcat version 1.0\nfile other.ts\n",
        "nothing",
        "",
    ],
)
@pytest.mark.parametrize("name", ["a.mp4", "a.m3u8"])
def test_a_playlist_is_not_a_video_and_is_not_followed(tmp_path, name, text):
    write(tmp_path / "other.ts", counter(range(5)))
    with socket.create_server(("127.0.0.1", 0)) as server:
        (tmp_path / name).write_text(text.format(server.getsockname()[1]))
        with pytest.raises(HodError, match=r"not a video|no video"):
            Recording(tmp_path / name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def noise_frame(layout, width=70, height=46, matrix=2, full=False):
    frame, rng = av.VideoFrame(width, height, layout), np.random.default_rng(0)
    for plane in frame.planes:
        plane.update(rng.bytes(plane.buffer_size))
    frame.colorspace, frame.color_range = matrix, 1 + full
    return frame


@pytest.mark.skipif(platform.machine() != "x86_64", reason="FFmpeg rounds differently elsewhere")
@pytest.mark.parametrize("matrix", [1, 2, 6, 7, 9])
@pytest.mark.parametrize("layout", ["yuv420p", "yuvj420p", "yuv422p", "yuvj422p"])
def test_planes_give_the_bytes_that_stored_models_have_hashed(layout, matrix):
    for height, full in product((46, 45), (False, True)):
        frame = noise_frame(layout, 70, height, matrix, full)
        array = as_pixels(frame).array
        assert isinstance(array, YuvArray) == (height == 46 and matrix != 7)
        assert np.array_equal(array, frame.to_ndarray(format="rgb24"))


@pytest.mark.parametrize("layout", ["nv12", "yuyv422"])
def test_a_hardware_decoders_or_a_webcams_frame_is_not_converted(layout):
    planar = noise_frame("yuv420p" if layout == "nv12" else "yuv422p", 64, matrix=1)
    array = as_pixels(planar.reformat(format=layout)).array
    assert isinstance(array, YuvArray) and np.array_equal(array, as_pixels(planar).array)


@pytest.mark.parametrize("shape", [(16, 20), (96, 64)])
@pytest.mark.parametrize("turns", range(4))
def test_fitting_watching_and_pyav_agree_on_turned_video(tmp_path, turns, shape):
    path = write(tmp_path / "a.mp4", [noise_frame("yuv420p")])
    a, b, c, d = [(1, 0, 0, 1), (0, 1, -1, 0), (-1, 0, 0, -1), (0, -1, 1, 0)][turns]
    content = bytearray(path.read_bytes())
    matrix = [value << 16 for value in (a, b, 0, c, d)]
    struct.pack_into(">5i", content, content.rindex(b"tkhd") + 44, *matrix)
    path.write_bytes(content)
    with av.open(str(path)) as container:
        [decoded] = container.decode(video=0)
    preprocessing = Preprocessing(shape, (0.11, 0.07, 0.9, 1.0))
    expected = preprocessing(as_pixels(np.rot90(np.asarray(own_planes(decoded)), -turns)))
    [watched] = Recording(path)
    assert isinstance(watched.pixels.array, YuvArray)
    assert np.array_equal(preprocessing(watched.pixels), expected)
    assert np.array_equal(preprocessing(as_pixels(decoded)), expected)
    with ImageStack(path, preprocessing) as stack:
        assert stack.hashes.tolist() == [image_hash(expected)]
        assert np.array_equal(stack[np.arange(1)][0], expected)
