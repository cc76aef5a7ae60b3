"""predict, eval, bank, calibrate and undo, as typed."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from hod_edge import Detector, sample
from hod_edge.cli.main import main


@pytest.fixture
def tiny(tmp_path):
    return Path(
        shutil.copy(Path(__file__).parents[1] / "released" / "format1.hod", tmp_path / "tiny.hod")
    )


def run(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def test_predict_goes_on_past_an_unreadable_image(tiny, tmp_path, known, write_folder):
    folder = write_folder(tmp_path / "new", [known[0][0], 255 - known[0][0]])
    first, second = map(json.loads, run("predict", tiny, folder, "--json").splitlines())
    assert (first["label"], second["label"]) == (known[1][0], "unknown")
    assert first["score"] == pytest.approx(Detector(tiny).predict(known[0][0]).score)

    (folder / "0\x1b[2J.png").touch()
    output = run("predict", tiny, folder, code=1)
    assert "Cannot read" in output and "UNKNOWN" in output and "\x1b" not in output


def test_eval_figures(tiny, tmp_path, known, unknown, write_folder):
    detector, folder = Detector(tiny), write_folder(tmp_path / "negatives", 255 - known[0][:10])
    arguments = ["eval", tiny, "--known", sample.TEST, "--unknown", sample.UNKNOWN, folder]
    figures = json.loads(run(*arguments, "--json"))
    flags = detector.score(known[0]) > detector.threshold
    assert figures["known"]["false_alarms"] == flags.mean()
    assert figures["known"]["classes"]["coat"]["false_alarms"] == flags[known[1] == "coat"].mean()
    look_alikes, negatives = figures["unknown"].values()
    misses = np.mean(detector.score(unknown[0]) <= detector.threshold)
    assert look_alikes["misses"] == pytest.approx(misses) and negatives["misses"] == 0

    (folder / "broken.png").touch()
    output = run(*arguments)
    assert f"{flags.mean():.1%} false alarms" in output and "broken.png" in output


def test_a_report_never_overwrites_something_else(tiny):
    sets = ["--known", sample.TEST, "--unknown", sample.UNKNOWN]
    assert "not a .html file" in run("eval", tiny, *sets, "--report", tiny, code=1)


def test_teach_calibrate_forget_undo(tiny, tmp_path, unknown, write_folder):
    bags = write_folder(tmp_path / "new", unknown[0][unknown[1] == "bag"][:50])
    output = run("bank", "add", tiny, bags, "--label", "bag")
    assert "40 added, 10 held out" in output and "false alarms" in output
    assert "unchanged" in run("bank", "add", tiny, bags)

    figures = json.loads(run("calibrate", tiny, sample.TEST, "--false-alarm-rate", 0.1, "--json"))
    assert figures["threshold"] == Detector(tiny).threshold != figures["threshold_before"]
    assert figures["classes"]["coat"]["held_out"] == 80
    assert figures["classes"]["bag"]["false_alarms"] is None

    assert "bag" not in run("bank", "remove", tiny, "--label", "bag")
    assert "no class 'bag'" in run("bank", "remove", tiny, "--label", "bag", code=1)
    assert "bag" in run("undo", tiny)


def test_updating_needs_only_the_base_install(tiny):
    absent = ["torch", "onnx", "av", "cv2", "jinja2", "matplotlib"]
    program = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
    program += "from hod_edge.cli.main import main; main()"
    command = [sys.executable, "-c", program]
    subprocess.run([*command, "bank", "add", tiny, sample.UNKNOWN], check=True)
    assert "bag" in Detector(tiny).model.classes
    watching = subprocess.run([*command, "watch", tiny, "0"], capture_output=True, text=True)
    assert ".[video]" in watching.stderr
