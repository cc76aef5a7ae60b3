"""Updates of a model in which patches lead."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from hod_edge import Detector, HodError, bank_add, bank_remove, calibrate
from hod_edge.bank import patches
from hod_edge.model.file import load_model
from hod_edge.scoring.patches import OF_THE_FIT

SPOT, ELSEWHERE = (150, 120, 174, 144), (20, 20, 100, 90)


@pytest.fixture
def path(scene_path, tmp_path):
    return Path(shutil.copy(scene_path, tmp_path / "scene.hod"))


def infrared(frames):
    rng, (down, across) = np.random.default_rng(0), np.mgrid[-1:1:192j, -1:1:256j]
    lamp = 230 * (1 - 0.4 * (down**2 + across**2))
    greys = ((frame @ [0.2, 1.0, -0.2] / 255).clip(0) ** 1.8 * lamp for frame in frames)
    return [(grey + rng.normal(10, 6, grey.shape)).clip(0, 255).astype("u1") for grey in greys]


def test_one_moment_teaches_a_condition(path, scene, flagged):
    fresh = scene.frames(20, seed=3)
    assert flagged(path, infrared(fresh)) == 1
    bank_add(path, infrared(scene.frames(5, seed=2) * 6))
    assert flagged(path, infrared(fresh)) <= 0.15
    assert flagged(path, infrared(scene.with_object(frame, ELSEWHERE) for frame in fresh)) == 1
    assert flagged(path, [scene.with_object(frame, SPOT) for frame in fresh]) == 1


def test_a_taught_object_comes_and_goes(path, scene, flagged):
    shown, fresh = ([scene.with_object(f, SPOT) for f in scene.frames(12, s)] for s in (2, 3))
    before = Detector(path).score(fresh)
    bank_add(path, shown, label="flower")
    assert flagged(path, fresh) <= 0.2
    barred = np.array(scene.frames(8, seed=4))
    barred[:, 20:60:4, 20:60] = 0, 255, 0
    assert flagged(path, barred) == 1
    bank_remove(path, "flower")
    assert Detector(path).score(fresh) == pytest.approx(before)


def test_added_rows_are_bounded_and_the_fits_stay(path, scene, monkeypatch):
    monkeypatch.setattr(patches, "MOST_ADDED_ROWS", 10)
    fitted = load_model(path).fp32.scorer.patches.tangents
    for box in (SPOT, ELSEWHERE):
        bank_add(path, [scene.with_object(frame, box) for frame in scene.frames(3)], force=True)
    after = load_model(path).fp32.scorer.patches
    assert np.array_equal(after.tangents[after.labels == OF_THE_FIT], fitted)
    assert len(after.tangents) == len(fitted) + 10


def test_a_covered_lens_is_not_taught(path):
    dark = np.random.default_rng(0).normal((38, 24, 16), 3, (20, 192, 256, 3)).astype("u1")
    with pytest.raises(HodError, match="is blank"):
        bank_add(path, dark)


def test_the_fitted_class_cannot_be_removed(path):
    with pytest.raises(HodError, match="judges by patches"):
        bank_remove(path, "normal")


def test_calibrating_keeps_the_tolerance_and_the_catch(path, scene, flagged):
    calibrate(path, scene.frames(60, seed=5))
    frames = scene.frames(10, seed=6)
    assert flagged(path, [(0.7 * frame).astype("u1") for frame in frames]) <= 0.1
    assert flagged(path, [scene.with_object(frame, SPOT) for frame in frames]) == 1
