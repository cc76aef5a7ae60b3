"""Watching video files."""

import ctypes
import gc
import sys
from itertools import cycle, islice
from pathlib import Path

import av
import numpy as np
import pytest

import hod_edge
from hod_edge import HodError, HodWarning, Watch

TINY = Path(__file__).parents[1] / "released" / "format1.hod"


def test_a_file_gives_every_frame_as_rgb(small, film, known):
    images = [np.dstack([image, image // 2, image // 3]) for image in known[0][:12]]
    *moments, last = Watch(small, film(image[..., ::-1] for image in images))
    assert [moment.frame for moment in moments] == list(range(12))
    assert np.array_equal([moment.image for moment in moments], images)
    assert [moment.verdict.score for moment in moments] == list(small.score(images))
    assert last.verdict is None and last.events[-1]["frames"] == 12


def test_a_damaged_frame_is_counted_and_passed(small, film, known):
    path = film(known[0][:40], codec="MJPG")
    with av.open(path) as container:
        packet = list(container.demux())[10]
    with path.open("r+b") as file:
        file.seek(packet.pos)
        file.write(bytes(packet.size))
    with pytest.warns(HodWarning, match="Frames lost: about 1"):
        *moments, last = Watch(small, path)
    assert [moment.frame for moment in moments] == [*range(10), *range(11, 40)]
    summary = last.events[-1]
    assert [summary[key] for key in ("frames", "lost", "skipped", "seconds")] == [39, 1, 0, 3.9]


@pytest.mark.parametrize("every, drifts", [(4, 1), (1000, 0)])
def test_drift_when_the_model_promises_no_rate(small, film, known, every, drifts, altered):
    familiar = known[0][small.score(known[0]) < small.threshold][:300]
    path = film(255 - image if n % every == 0 else image for n, image in enumerate(familiar))
    events = Watch(altered(small, false_alarm_range=(0.0, 1.0)), path).events()
    expected = [0, 2 * small.model.settings.false_alarm_rate]
    assert [e["expected"] for e in events if e["event"] == "drift"] == [expected] * drifts


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def test_memory_is_flat(small, film, known):
    """By the allocators' own counts: in the resident size, a leak would first fill freed memory."""
    if not (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        pytest.skip("needs glibc 2.33")
    mallinfo.restype = MallocInfo

    def bytes_in_use():
        gc.collect()
        counts = mallinfo().counts
        mapped, on_the_heap = counts[4], counts[7]
        return mapped + on_the_heap + 16 * sys.getallocatedblocks()  # Python's smallest block

    images = np.concatenate([known[0], 255 - known[0][:20]])[:, ::2, ::2]
    watch = Watch(small, film(islice(cycle(images), 12_100)))
    early, late = (
        bytes_in_use() for moment in watch if moment.verdict and moment.frame in (2000, 12_000)
    )
    assert late - early < 6 * 10_000  # a list that gained an item for each frame would fail


@pytest.mark.trains
def test_fit_on_a_video_holds_on_later_footage(film, known, tmp_path, names):
    """A fixed view under slowly changing light, with things passing and a noisy sensor."""
    rng, view = (
        np.random.default_rng(0),
        np.vstack([np.hstack(known[0][n : n + 3]) for n in (0, 3, 6)]),
    )

    def frame(number):
        image = view * (0.8 + 0.1 * np.sin(number / 15)) + rng.normal(10, 2, view.shape)
        left = 2 * number % 70
        image[50:64, left : left + 14] = known[0][20 + number // 35, ::2, ::2]
        return image.clip(0, 255).astype(np.uint8)

    frames = [frame(number) for number in range(450)]
    quick = {"effort": "fast", "input_size": 96, "steps": 30, "progress": False}
    detector = hod_edge.fit(film(frames[:300]), output=tmp_path / "m.hod", **quick)
    [summary] = Watch(detector, film(frames[300:])).events()
    assert summary["flagged"] <= 0.12 * 150
    other = [image.repeat(3, 0).repeat(3, 1) for image in known[0][:15]]
    events = Watch(detector, film([*frames[300:350], *other, *frames[350:400]])).events()
    assert names(events) == ["alarm_start", "alarm_end", "summary"]


@pytest.mark.parametrize(
    "source, options", [("gone.mp4", {}), (".", {}), (TINY, {}), (0, {"patience": 0})]
)
def test_bad_arguments(small, source, options):
    with pytest.raises(HodError, match=r"not a video|above 0"):
        Watch(small, source, **options)
