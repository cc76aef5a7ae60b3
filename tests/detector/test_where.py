"""A fixed camera's default model: what it finds, where, and what it lets pass."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image, ImageFilter

import hod_edge
from hod_edge.detector.boxes import find_boxes
from hod_edge.model.summary import summarise


@pytest.fixture(scope="module")
def camera(scene_path):
    with hod_edge.Detector(scene_path, device="cpu") as opened:
        yield opened


def share_flagged(detector, frames):
    return np.mean(detector.score(frames) > detector.threshold)


def relit(frame, gains):
    return (frame * np.asarray(gains)).clip(0, 255).astype(np.uint8)


def jpeg(frame):
    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=75)
    return np.asarray(Image.open(file))


def test_one_class_is_judged_by_patches_within_a_megabyte(camera):
    facts = summarise(camera.model)
    assert (facts["focus"], facts["input_shape"]) == ("patches", (224, 288))
    assert facts["bank_bytes"] + facts["patch_bank_bytes"] + facts["novelty_bytes"] <= 1e6


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: relit(frame, 1.12),
        lambda frame: relit(frame, (0.72, 0.66, 0.6)),
        lambda frame: relit(frame, np.linspace(0.75, 1, 256)[:, None]),
        lambda frame: np.pad(frame, ((2, 0), (2, 0), (0, 0)), "edge")[:-2, :-2],
        jpeg,
    ],
    ids=["clean", "bright", "dusk", "cloud", "shake", "jpeg"],
)
def test_nuisance_passes_and_an_object_under_it_does_not(camera, scene, change):
    frames = scene.frames(10)
    assert share_flagged(camera, [change(frame) for frame in frames]) <= 0.1
    assert share_flagged(camera, [change(scene.with_object(frame)) for frame in frames]) == 1


@pytest.mark.parametrize("box", [(150, 120, 170, 140), (0, 0, 20, 20), (236, 90, 256, 110)])
@pytest.mark.parametrize("zoom", [1, 3])
def test_the_first_box_is_on_the_object(camera, scene, box, zoom):
    frame = scene.with_object(scene.frames(1)[0], box).repeat(zoom, 0).repeat(zoom, 1)
    verdict = camera.predict(frame)
    left, top, right, bottom, score = verdict.boxes[0]
    across, down = zoom * np.reshape(box, (2, 2)).mean(0)
    assert left <= across < right and top <= down < bottom
    assert (right - left) * (bottom - top) < 0.12 * frame[..., 0].size
    assert score == verdict.heat.max() >= verdict.score > verdict.threshold


def test_two_objects_get_a_box_each_and_a_familiar_frame_none(camera, scene):
    (frame,) = scene.frames(1)
    familiar = camera.predict(frame)
    assert (familiar.heat.shape, familiar.heat.dtype) == ((14, 18), np.float32)
    assert familiar.boxes == ()
    both = scene.with_object(scene.with_object(frame, (10, 10, 34, 34)), (210, 150, 234, 174))
    assert sorted(box.left > 128 for box in camera.predict(both).boxes) == [False, True]


def test_broken_pictures_are_flagged(camera, scene):
    (frame,) = scene.frames(1)
    noise = np.random.default_rng(0).integers(256, size=frame.shape, dtype=np.uint8)
    blurred = Image.fromarray(frame).filter(ImageFilter.GaussianBlur(6))
    assert share_flagged(camera, [noise, frame * 0, frame * 0 + 255, blurred]) == 1


def test_a_class_model_has_heat_too_and_format_1_has_none(detector, tiny, unknown):
    frame = next(frame for frame in unknown[0] if detector.is_ood(frame))
    verdict, old = detector.predict(frame), hod_edge.Detector(tiny).predict(frame * 0)
    assert verdict.heat.shape == (6, 6) and verdict.boxes
    assert old.is_ood and old.heat is None and old.boxes == ()


@given(
    arrays(np.float32, (5, 7), elements=st.floats(0, 4, width=32)),
    st.integers(1, 2000),
    st.integers(1, 2000),
)
def test_boxes_lie_in_the_region_strongest_first(heat, height, width):
    boxes = find_boxes(heat, 2.0, (0.25, 0.0, 1.0, 0.5), (4 * height, 4 * width))
    assert boxes[0].score == heat.max()
    assert [box.score for box in boxes] == sorted((box.score for box in boxes), reverse=True)
    for box in boxes:
        assert (
            width <= box.left < box.right <= 4 * width and 0 <= box.top < box.bottom <= 2 * height
        )
