"""Frames as other programs hold them: encoded, in tensors, and as crops."""

import io

import numpy as np
import pytest
from PIL import Image

import hod_edge
from hod_edge import HodError


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OnlyArray:
    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return self._array


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_bytes_are_judged_as_their_file_is(fitted_path, scene, tmp_path, suffix, kind):
    exif = Image.Exif()
    exif[0x0112] = 6  # turned
    Image.fromarray(scene.frames(1)[0][:, :192]).save(path := tmp_path / f"a.{suffix}", exif=exif)
    detector, content = hod_edge.Detector(fitted_path, channels="bgr"), kind(path.read_bytes())
    assert detector.predict(content) == detector.predict(path)
    assert detector.score(content).tolist() * 2 == detector.score([content, path]).tolist()


def test_bytes_that_are_cut_short_are_refused(detector, scene):
    Image.fromarray(scene.frames(1)[0]).save(file := io.BytesIO(), "JPEG")
    with pytest.raises(HodError, match=r"these bytes.*damaged"):
        detector.predict(file.getvalue()[:3000])


@pytest.mark.parametrize("kind", [OnlyDlpack, OnlyArray])
def test_tensors_are_judged_as_arrays_are(detector, known, kind):
    frames = known[0][:3, ..., None].copy()
    assert detector.predict(kind(frames[0])) == detector.predict(frames[0])
    assert np.array_equal(detector.score(kind(frames)), detector.score(frames))
    assert np.array_equal(detector.score(kind(frames[0])), detector.score(frames[:1]))


def test_torch_tensors(detector, scene):
    torch = pytest.importorskip("torch")
    frame = scene.frames(1)[0][:, :192]
    planes = torch.tensor(frame).permute(2, 0, 1).contiguous()
    assert detector.predict(planes.permute(1, 2, 0)) == detector.predict(frame)
    for tensor, cause in (
        (planes, r"channels-first.*permute"),
        (planes[0] / 255, "float32"),
        ((planes[0] / 255).requires_grad_(), "Pass uint8"),
    ):
        with pytest.raises(HodError, match=cause):
            detector.predict_batch(tensor)


@pytest.mark.filterwarnings("ignore:The frame is")
def test_a_batch_of_crops_gets_the_verdicts_of_each(detector, known, unknown):
    images = [*known[0][:5], *unknown[0][:6]]
    crops = [image.repeat(1 + n % 3, 0).repeat(1 + n % 2, 1) for n, image in enumerate(images)]
    together = detector.predict_batch(crops)
    assert {verdict.is_ood for verdict in together} == {False, True}
    for verdict, alone in zip(together, map(detector.predict, crops), strict=True):
        assert (verdict.label, verdict.reason) == (alone.label, alone.reason)
        assert verdict.score == pytest.approx(alone.score, rel=1e-4)
        assert [box[:4] for box in verdict.boxes] == [box[:4] for box in alone.boxes]
    assert detector.predict_batch([]) == []
    with pytest.raises(HodError, match="use predict_batch"):
        detector.predict(crops)
