"""The flagged frames that a watch keeps."""

import av
import cv2
import numpy as np
import pytest

from hod_edge import HodWarning, Watch


def test_saved_frames_stay_under_the_limit(small, intrusion_film, tmp_path, until):
    folder = tmp_path / "kept"
    folder.mkdir()
    (folder / "mine.jpg").write_bytes(b"x" * 50_000)
    for _ in range(2):  # the second run counts what the first left
        start = until(Watch(small, intrusion_film, save=folder, save_limit=0.01), "alarm_start")
        assert small.is_ood(start["saved"])
        list(Watch(small, intrusion_film, save=folder, save_limit=0.01))
        saved = sorted(folder.glob("flagged-*"))
        assert 8_000 < sum(path.stat().st_size for path in saved) <= 10_000
    assert any(path.stem.endswith("069") for path in saved) and (folder / "mine.jpg").exists()


def test_failing_to_save_does_not_stop_the_watch(small, intrusion_film, tmp_path, names):
    watch = Watch(small, intrusion_film, save=tmp_path / "kept")
    (tmp_path / "kept").rmdir()
    (tmp_path / "kept").touch()
    with pytest.warns(HodWarning, match="not being saved") as caught:
        assert names(watch.events()) == ["alarm_start", "alarm_end", "summary"]
    assert len(caught) == 1


def test_16_bit_frames_are_judged_and_saved_whole(small, known, tmp_path, until):
    images = 65535 - known[0][:8].astype(np.uint16) * 255
    with av.open(tmp_path / "a.mkv", "w") as container:
        track = container.add_stream("ffv1", 10, width=28, height=28, pix_fmt="gray16le")
        for image in images:
            container.mux(track.encode(av.VideoFrame.from_ndarray(image, "gray16le")))
        container.mux(track.encode())
    *moments, _ = Watch(small, tmp_path / "a.mkv", save=tmp_path / "kept", patience=1)
    assert np.array_equal([moment.image for moment in moments], np.stack([images] * 3, 3))
    start = until(moments, "alarm_start")
    assert np.array_equal(cv2.imread(start["saved"], -1), images[start["frame"]])
