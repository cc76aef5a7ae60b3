"""The README's commands and code, as a newcomer would run them from an empty folder."""

import json
import os
import re
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from hod_edge import sample
from hod_edge.model.file import load_model, save_model

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()

pytestmark = pytest.mark.trains


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("newcomer")


@pytest.fixture(scope="module")
def run(folder):
    for scripts in ("bench", "examples", "export"):
        (folder / scripts).symlink_to(ROOT / scripts)
    environment = {key: value for key, value in os.environ.items() if key != "HOD_EDGE_MODEL"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment["XDG_CACHE_HOME"] = str(folder / "cache")
    environment.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))

    def shell(command, status=0):
        done = subprocess.run(
            command, shell=True, cwd=folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return shell


def block(language, containing):
    blocks = re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)
    return next(text for text in blocks if containing in text)


def test_the_demo(run, folder, fitted_path):
    """The shared model, a default fit of 800 of the sample's images, stands for the demo's fit."""
    model = load_model(fitted_path)
    save_model(replace(model, settings=replace(model.settings, demo=True)), folder / "detector.hod")
    done = run(block("sh", "verdicts.py").split('".[train]" &&')[1].lstrip(" \\\n"))
    assert "demo model" in done.stderr
    familiar, unfamiliar = map(int, re.findall(r"flagged (\d+)%", done.stdout))
    assert familiar <= 10
    assert unfamiliar >= 50

    assert "has 16 dimensions, not 8" in run("python export/build_engine.py --dim 8", 1).stderr
    facts = json.loads(run("hod-edge info detector.hod --json").stdout)
    assert (facts["dim"], facts["demo"]) == (16, True)

    assert "end to end" in run("python bench/latency.py --repeats 8").stdout
    report = json.loads((folder / "latency.json").read_text())
    assert report["model"] == {key: facts[key] for key in report["model"]}
    assert report["memory"]["model_bytes"] == (folder / "detector.hod").stat().st_size


def test_the_demo_is_fitted_in_an_empty_folder(training, tmp_path, monkeypatch):
    np.savez(tmp_path / "sample.npz", images=training[0][:60], labels=training[1][:60])
    monkeypatch.setattr(sample, "TRAIN", tmp_path / "sample.npz")
    monkeypatch.setenv("HOD_EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("HOD_EDGE_MODEL", raising=False)
    monkeypatch.chdir(tmp_path)
    script = runpy.run_path(ROOT / "export/build_engine.py")["main"]
    result = CliRunner().invoke(script, ["--dim", "16"], catch_exceptions=False)
    assert result.exit_code == 0 and "this fits a demo" in result.output, result.output
    model = load_model(tmp_path / "detector.hod")
    assert (model.dim, model.settings.demo) == (16, True)
    assert set(model.classes) == set(training[1])


def test_your_own_images(run, folder, training, known, unknown, write_folder):
    write_folder(folder / "pictures", training[0][:60], training[1][:60])
    write_folder(folder / "fresh", known[0][:30], known[1][:30])
    write_folder(folder / "strange", unknown[0][:30])
    Image.new("RGB", (640, 480), "red").save(folder / "frame.jpg")
    output = run("set -e\n" + block("sh", "hod-edge fit")).stdout
    assert "False alarms  expect" in output
    assert "frame.jpg  UNKNOWN" in output
    assert "FPR95" in output
    (folder / "program.py").write_text(block("python", "Detector"))
    assert run("python program.py").stdout.startswith("True\nunknown")


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {file}#{anchor}"
