"""USB cameras and GStreamer pipelines, which come through OpenCV's capture."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from hod_edge import HodError, Watch, yuv_frame


@pytest.mark.parametrize(
    "layout",
    ["BGR", "BGRx", "RGB", "NV12", "I420", "YUY2", "GRAY8"]
    + [f"{layout},colorimetry=bt709" for layout in ("NV12", "I420", "YUY2")],
)
def test_gstreamer_pipeline(small, layout):
    pipeline = f"videotestsrc is-live=true pattern=red ! video/x-raw,format={layout} ! appsink"
    if cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        moment = next(moment for moment in Watch(small, pipeline) if moment.verdict)
        red = [81] * 3 if layout == "GRAY8" else [255, 0, 0]
        assert moment.image.shape == (240, 320, 3)
        assert moment.image[0, 0] == pytest.approx(red, abs=6)
    else:
        with pytest.raises(HodError, match="no GStreamer"):
            Watch(small, pipeline)


@pytest.mark.parametrize(
    "ending, converted",
    [
        ("video/x-raw,format=NV12 ! appsink drop=1", "{BGR,GRAY8}"),
        ('appsink caps="video/x-raw, format=I420"', "{BGR,GRAY8}"),
        ("video/x-raw, format=(string)GRAY16_LE !appsink", "GRAY16_LE"),
    ],
)
def test_a_pipeline_is_made_to_end_in_a_known_format(small, monkeypatch, ending, converted):
    asked, closed = [], SimpleNamespace(isOpened=lambda: False, release=lambda: None)
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
    monkeypatch.setattr(cv2, "VideoCapture", lambda text, _: asked.append(text) or closed)
    with pytest.raises(HodError, match=r"Cannot open videotestsrc \*\*\*:"):
        list(Watch(small, f"videotestsrc name=s3cret ! {ending}"))
    *_, converter, caps, sink = (part.strip() for part in asked[0].split("!"))
    assert (converter, caps) == ("videoconvert", f"video/x-raw,format={converted}")
    assert sink.startswith("appsink") and "caps" not in sink


@pytest.mark.parametrize(
    "caps, shape, colours",
    [
        ("format=NV12,colorimetry=bt709", (36, 32), {"matrix": "bt709"}),
        ("colorimetry=(string)1:4:0:0, format=I420", (36, 32), {"full_range": True}),
        ("format=YUY2,colorimetry=2:6:0:0 ! queue", (24, 32, 2), {"matrix": "bt2020"}),
    ],
)
def test_a_pipeline_that_names_its_colours_is_not_converted(
    small, monkeypatch, caps, shape, colours
):
    array, asked = np.random.default_rng(0).integers(256, size=shape, dtype="u1"), []
    capture = SimpleNamespace(
        isOpened=lambda: True, read=lambda: (True, array), get=lambda _: 24.0, release=lambda: None
    )
    monkeypatch.setattr(cv2.videoio_registry, "hasBackend", lambda _: True)
    monkeypatch.setattr(cv2, "VideoCapture", lambda text, _: asked.append(text) or capture)
    watch = Watch(small, f"videotestsrc ! video/x-raw,{caps} ! appsink")
    image = next(moment.image for moment in watch if moment.verdict)
    layout = caps.partition("format=")[2][:4]
    assert f"videoconvert ! video/x-raw,format={layout},colorimetry=" in asked[0]
    assert np.array_equal(image, yuv_frame(array, layout, 32, 24, **colours).array)


@pytest.mark.parametrize(
    "shape, colour",
    [((24, 32, 3), [3, 2, 1]), ((24, 32, 4), [3, 2, 1]), ((24, 32), [1, 1, 1])]
    + [(shape, None) for shape in [(36, 32), (24, 32, 2), (1, 900)]],
)
def test_a_camera_gives_rgb_or_is_refused(small, monkeypatch, shape, colour):
    array = np.ones(shape, np.uint8) * np.arange(1, np.prod(shape[2:]) + 1, dtype=np.uint8)
    capture = SimpleNamespace(
        isOpened=lambda: True, read=lambda: (True, array), get=lambda _: 24.0, release=lambda: None
    )
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: capture)
    frames = (moment.image for moment in Watch(small, 0) if moment.verdict)
    if colour:
        assert np.array_equal(next(frames), np.tile(colour, (24, 32, 1)))
    else:
        with pytest.raises(HodError, match="NV12"):
            next(frames)
