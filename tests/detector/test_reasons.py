import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter

import hod_edge
from hod_edge.detector import reasons
from hod_edge.frames.appearance import appearance_of, look_of
from hod_edge.frames.pixels import Pixels


@pytest.fixture(scope="module")
def camera(scene_path):
    with hod_edge.Detector(scene_path, device="cpu") as opened:
        yield opened


def noisy(values):
    noise = np.random.default_rng(0).normal(0, 2, values.shape)
    return (values + noise).clip(0, 255).astype(np.uint8)


def blurred(frame, radius):
    return noisy(np.asarray(Image.fromarray(frame).filter(ImageFilter.GaussianBlur(radius))))


def painted(frame, part, colour):
    frame = frame.copy()
    frame[part] = colour
    return noisy(frame)


def panned(frame):
    return np.pad(frame, ((0, 0), (50, 0), (0, 0)), "reflect")[:, :-50]


CHANGES = {
    "covered": {
        "black": lambda frame: frame * 0,
        "white": lambda frame: frame * 0 + 255,
        "a hand": lambda frame: noisy(frame * 0 + np.linspace(0.7, 1, 256)[:, None] * (90, 50, 40)),
        "blinded": lambda frame: noisy(frame * 4.0 + 120),
        "the left half": lambda frame: painted(frame, np.s_[:, :128], 15),
        "the lower half": lambda frame: painted(frame, np.s_[96:], (150, 110, 90)),
    },
    "blurred": {
        "a little": lambda frame: blurred(frame, 2),
        "heavily": lambda frame: blurred(frame, 25),
        "by motion": lambda frame: noisy(np.mean([np.roll(frame, n, 1) for n in range(10)], 0)),
    },
    "moved": {"panned": panned, "upside down": lambda frame: frame[::-1, ::-1]},
    "object": {"a plain one": lambda frame: painted(frame, np.s_[30:160, 40:210], 15)},
}


@pytest.mark.parametrize(("reason", "how"), [(r, how) for r in CHANGES for how in CHANGES[r]])
def test_what_has_happened_to_the_camera_is_named(camera, scene, reason, how):
    verdicts = [camera.predict(CHANGES[reason][how](frame)) for frame in scene.frames(3)]
    assert [verdict.reason for verdict in verdicts] == [reason] * 3


@pytest.mark.parametrize("light", [1, 0.55])
@pytest.mark.parametrize("box", [(150, 120, 182, 152), (40, 30, 220, 170), (0, 0, 128, 192)])
def test_an_object_is_one_however_large(camera, scene, box, light):
    frame = noisy(scene.with_object(scene.frames(1)[0], box) * light)
    assert camera.predict(frame).reason == "object"


def test_a_familiar_frame_is_not_looked_at_again(camera, scene, monkeypatch):
    monkeypatch.delattr(reasons, "look_of")
    assert camera.predict(scene.frames(1)[0]).reason is None


def test_an_unknown_class_is_an_object(detector, tiny, unknown):
    frames = unknown[0][:40]
    assert {detector.predict(frame).reason for frame in frames} == {"object", None}
    assert detector.predict(frames[0] * 0).reason == "covered"
    assert hod_edge.Detector(tiny).predict(frames[0] * 0).reason is None


def test_what_lies_under_a_mask_has_no_say(scene):
    ignored = np.zeros((192, 256), bool)
    ignored[:, :100] = True
    frames = np.array(scene.frames(12))
    usual = appearance_of(frames * ~ignored[..., None], ignored)

    def reason(frame):
        return reasons.diagnose(look_of(frame, ignored), usual)

    frame = frames[0]
    assert reason(painted(frame, ignored, 0)) == "object"
    assert reason(np.where(ignored[..., None], frame, blurred(frame, 3))) == "blurred"
    assert reason(painted(frame, ~ignored, 90)) == "covered"
    assert reason(panned(frame)) == "moved"
    assert appearance_of(frames, np.ones_like(ignored)) is None


@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 40), st.integers(1, 256))
def test_any_picture_gets_a_reason(camera, seed, height, width, levels):
    usual = camera.variant.appearance
    frame = np.random.default_rng(seed).integers(levels, size=(height, width, 3), dtype=np.uint8)
    look = look_of(camera.model.preprocessing(Pixels(frame)), None)
    assert reasons.diagnose(look, usual) in CHANGES
