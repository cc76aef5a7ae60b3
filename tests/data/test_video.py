import cv2
import numpy as np
import pytest

from hod_edge import HodError, HodWarning
from hod_edge.data.sources import open_source
from hod_edge.data.video import MOST_FRAMES


def write_counter(path, codec, frames):
    """Each frame shows its number in binary, in red."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, (64, 16))
    for number in range(frames):
        frame = np.zeros((16, 64, 3), np.uint8)
        frame[..., 2] = 255 * (number >> np.arange(16) & 1).repeat(4)
        writer.write(frame)
    writer.release()
    return path


def numbers_shown(source):
    numbers = []
    for sample in source.samples:
        red = sample.load().resized(16)[8, :, 0]
        numbers.append(int((red > 128) @ (1 << np.arange(16))))
        assert sample.name.endswith(f"#{numbers[-1]}")
    return numbers


@pytest.mark.parametrize(
    "name, codec",
    [("a.avi", "MJPG"), ("кадр 1.MP4", "mp4v"), ("a.mkv", "FFV1"), ("a.mjpeg", "MJPG")],
)
def test_short_video_gives_every_frame(tmp_path, name, codec):
    source = open_source(write_counter(tmp_path / name, codec, 40))
    assert source.in_time_order
    assert numbers_shown(source) == numbers_shown(source) == list(range(40))


def test_name_like_an_address(tmp_path, monkeypatch):
    write_counter(tmp_path / "cam:1.avi", "MJPG", 3)
    monkeypatch.chdir(tmp_path)
    assert numbers_shown(open_source("cam:1.avi")) == [0, 1, 2]


@pytest.mark.parametrize("frames", [2_000, 36_000])
def test_long_video_is_sampled_from_start_to_end(tmp_path, frames):
    numbers = numbers_shown(open_source(write_counter(tmp_path / "a.mp4", "mp4v", frames)))
    assert len(set(numbers)) == MOST_FRAMES and numbers == sorted(numbers)
    assert np.diff([0, *numbers, frames]).max() < frames / 300


def test_cut_off_video_is_read_with_a_warning(tmp_path):
    path = write_counter(tmp_path / "a.avi", "MJPG", 200)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.warns(HodWarning, match="cut off"):
        assert 50 < len(list(open_source(path).samples)) < 120


def test_not_a_video(tmp_path):
    (tmp_path / "a.mp4").write_text("nothing")
    with pytest.raises(HodError, match="not a video"):
        open_source(tmp_path / "a.mp4")
