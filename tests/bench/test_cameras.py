import av
import cameras
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hod_edge.frames.pixels import as_pixels


@given(st.integers(0, 100), st.integers(0, 100))
def test_the_count_of_cameras_does_not_depend_on_the_guess(limit, guess):
    assert cameras.most_held(lambda number: float(number <= limit), guess) == limit


def test_the_clip_is_the_same_picture_in_1080p(tmp_path):
    (video := tmp_path / "a.y4m").write_bytes(
        b"YUV4MPEG2 W32 H16 F25:1\n"
        + 3 * (b"FRAME\n" + b"\x70" * 512 + b"\x60" * 128 + b"\xb0" * 128)
    )
    with av.open(str(video)) as container:
        colour = as_pixels(next(container.decode(video=0))).resized((1, 1)).ravel()
    clip = tmp_path / "a.h264"
    assert len(cameras.encode(video, clip, 2, 10)) == 2
    for frame in cameras.decoded(clip):
        assert (frame.width, frame.height, frame.colorspace) == (1920, 1080, 1)
        assert as_pixels(frame).resized((1, 1)).ravel() == pytest.approx(colour.tolist(), abs=4)
