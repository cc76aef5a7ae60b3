"""predict, eval, bank, calibrate and undo, as typed."""

import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from hod_edge import Detector, sample
from hod_edge.cli.main import main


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
    assert "not measured" in run("info", tiny)
    bags = write_folder(tmp_path / "new", unknown[0][unknown[1] == "bag"][:50])
    output = run("bank", "add", tiny, bags, "--label", "bag", "--force")
    assert "50 added, 10 held out" in output and "expect" in output and "of blank frames" in output
    assert "unchanged" in run("bank", "add", tiny, bags)

    output = run("calibrate", tiny, sample.TEST, "--false-alarm-rate", 0.1, "--json")
    figures = json.loads(output.splitlines()[-1])
    assert figures["threshold"] == Detector(tiny).threshold != figures["threshold_before"]
    assert 75 < figures["classes"]["coat"]["held_out"] <= 80
    assert figures["catch"]["foreign"] >= figures["catch_before"]["foreign"]

    assert "bag" not in run("bank", "remove", tiny, "--label", "bag")
    assert "no class 'bag'" in run("bank", "remove", tiny, "--label", "bag", code=1)
    versions = json.loads(run("history", tiny, "--json"))
    assert [v["change"] for v in versions] == ["bank remove", "calibrate", "bank add", None]
    assert "bag" in run("undo", tiny)
    assert "bank remove" not in run("history", tiny)


@pytest.mark.parametrize("command", ["undo", "history", "info"])
def test_a_model_that_cannot_exist(command):
    assert "secret" not in run(command, "rtsp://me:secret@camera/" + 300 * "x", code=1)
    assert "Error" in run(command, 300 * "x", code=1)


def test_updating_needs_only_the_base_install(tiny):
    absent = ["torch", "onnx", "av", "cv2", "jinja2", "matplotlib"]
    program = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
    program += "from hod_edge.cli.main import main; main()"
    command = [sys.executable, "-c", program]
    subprocess.run([*command, "bank", "add", tiny, sample.UNKNOWN], check=True)
    assert "bag" in Detector(tiny).model.classes
    watching = subprocess.run([*command, "watch", tiny, "0"], capture_output=True, text=True)
    assert ".[video]" in watching.stderr
