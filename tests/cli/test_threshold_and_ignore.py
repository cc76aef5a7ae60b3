"""The two updates that change what is flagged without teaching anything."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import hod_edge
from hod_edge import Detector, HodError
from hod_edge.bank.threshold import set_threshold
from hod_edge.cli.output import PlainGroup
from hod_edge.cli.update import ignore_command, threshold_command, undo_command
from hod_edge.model.file import load_model
from hod_edge.training.ignore import ignore

COMMANDS = PlainGroup(commands=[threshold_command, ignore_command, undo_command])
MASK = np.zeros((192, 256), bool)
MASK[100:, 130:] = True


def run(*arguments, code=0):
    result = CliRunner().invoke(COMMANDS, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def test_a_threshold_by_hand_says_what_follows_and_can_be_undone(tiny, known, flagged):
    before = tiny.read_bytes()
    output = run("threshold", tiny, 0.2)
    assert Detector(tiny).threshold == 0.2
    promised = np.mean(load_model(tiny).fp32.held_out.scores > 0.2)
    assert f"by hand; it flags {promised:.1%}" in output and "Catches" in output
    assert flagged(tiny, known[0]) == pytest.approx(promised, abs=0.1) and promised > 0.15
    run("undo", tiny)
    assert tiny.read_bytes() == before


def test_a_threshold_that_blinds_needs_force(tiny):
    before = tiny.read_bytes()
    assert "accept 100% of blank frames" in run("threshold", tiny, 1000, code=1)
    for value in (0, -1, "nan", "inf"):
        assert "finite number above 0" in run("threshold", tiny, value, "--force", code=1)
    assert tiny.read_bytes() == before
    figures = json.loads(run("threshold", tiny, 1000, "--force", "--json"))
    assert (figures["threshold"], figures["catch"]["blank"]) == (1000, 0)


@pytest.mark.parametrize("factor", [0.3, 0.97, 1.2])
def test_a_threshold_by_hand_outlasts_teaching_but_not_calibration(tiny, known, unknown, factor):
    twin = shutil.copy(tiny, tiny.with_name("twin.hod"))
    value = factor * Detector(tiny).threshold
    set_threshold(tiny, value, force=True)
    taught = hod_edge.bank_add(tiny, list(unknown[0][:2]), label="coat").after
    assert taught.threshold_by_hand and taught.fp32.threshold == value
    hod_edge.calibrate(tiny, list(known[0][:100]))
    after, expected = load_model(tiny), hod_edge.calibrate(twin, list(known[0][:100])).after
    assert not after.threshold_by_hand and after.fp32.threshold != value
    assert after.fp32.threshold == pytest.approx(expected.fp32.threshold, rel=0.15)


WITHOUT_TORCH = """
import sys
sys.modules.update(torch=None, onnx=None, timm=None)
from hod_edge.cli.update import ignore_command
ignore_command(sys.argv[1:])
"""


def test_a_mask_is_set_and_cleared_without_a_fit(
    scene_path, scene_folder, scene, flagged, tmp_path
):
    path = shutil.copy(scene_path, tmp_path / "m.hod")
    Image.fromarray(MASK).save(tmp_path / "mask.png")
    camera, frames = Detector(path, device="cpu"), scene.frames(20)
    under = [scene.with_object(frame, (135, 105, 256, 192)) for frame in frames[:5]]
    beside = [scene.with_object(frame, (40, 110, 72, 142)) for frame in frames[:5]]

    command = [sys.executable, "-c", WITHOUT_TORCH, path, tmp_path / "mask.png", scene_folder]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Ignored" in output and camera.reload()
    assert camera.model.graphs == load_model(scene_path).graphs
    assert np.array_equal(camera.score(under), camera.score(frames[:5]))
    assert flagged(path, frames) <= 0.15 and flagged(path, beside) == 1
    assert camera.predict(frames[0] * 0).reason == "covered"
    assert "unchanged" in run("ignore", path, tmp_path / "mask.png", scene_folder)

    run("ignore", path, "none", scene_folder)
    assert flagged(path, frames) <= 0.15 and flagged(path, under) == 1
    run("undo", path)
    assert flagged(path, under) == flagged(path, frames[:5])


def test_a_mask_is_refused_if_something_would_be_lost(scene_path, scene, tiny, tmp_path):
    path = shutil.copy(scene_path, tmp_path / "m.hod")
    assert "ignore MODEL MASK DATA" in run("ignore", path, "mask.png", code=1)
    frames = scene.frames(4, seed=0)
    with pytest.raises(HodError, match=r"would forget .* such as \d+\.png"):
        ignore(path, MASK, frames)
    with pytest.raises(HodError, match="no class 'a'"):
        ignore(path, MASK, frames, labels=list("aabb"))
    with pytest.raises(HodError, match="another aspect ratio"):
        ignore(path, MASK.T, frames)
    assert path.read_bytes() == scene_path.read_bytes()
    with pytest.raises(HodError, match="format 1"):
        ignore(tiny, MASK, frames)
