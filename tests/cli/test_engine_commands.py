"""build-engine, doctor and the export script, on a machine without a GPU."""

import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from hod_edge import Detector, HodError
from hod_edge.backends.engines import plans, tensorrt
from hod_edge.cli.main import main
from hod_edge.cuda.availability import gpu_present
from hod_edge.model.file import load_model, save_model

pytestmark = pytest.mark.skipif(gpu_present(), reason="tests/cuda covers machines with a GPU")
EXPORT = Path(__file__).parents[2] / "export/build_engine.py"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOD_EDGE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def no_tensorrt(monkeypatch):
    monkeypatch.setattr(tensorrt, "library", tensorrt.library.__wrapped__)
    monkeypatch.setattr(tensorrt, "find_spec", lambda _: None)


def run(*arguments, command=main):
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def test_int8_is_added_built_and_agrees(
    model_copy, training_folder, known, unknown, cache, write_folder
):
    pytest.importorskip("tensorrt_rtx")
    from hod_edge.data.sources import from_arrays
    from hod_edge.data.stack import ImageStack
    from hod_edge.deploy.engine import changed_verdicts

    result = run("build-engine", model_copy, "--precision", "int8", "--data", training_folder)
    assert result.exit_code == 0, result.output
    assert "of their arithmetic" in result.output and len(list(cache.glob("*.engine"))) == 1
    model = load_model(model_copy)
    fp32, int8 = model.variants["fp32"], model.variants["int8"]
    assert int8.graph.count(b"DequantizeLinear") >= 2 * 5
    assert (int8.bank.hashes == fp32.bank.hashes).all() and (int8.bank.head != fp32.bank.head).any()
    assert plans.precisions(model) == ["int8", "fp16", "fp32"]
    assert Detector(model_copy).precision == "fp32"

    images = np.concatenate([known[0][:150], unknown[0][:150]])
    with ImageStack(from_arrays(images, [""] * 300), model.preprocessing) as stack:
        changed, count = changed_verdicts(model, "int8", stack)
    assert count == 300 and changed <= 6

    added = write_folder(cache.parent / "added", unknown[0][:30], ["new"] * 30)
    assert run("bank", "add", model_copy, added).exit_code == 0
    assert "new" in load_model(model_copy).variants["int8"].bank.labels


def test_a_precision_that_changes_verdicts_is_refused(model_copy, known, write_folder, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    model = load_model(model_copy)
    jumpy = replace(model.variants["fp32"], scores=model.variants["fp32"].scores / 4)
    save_model(replace(model, variants={**model.variants, "int8": jumpy}), model_copy)
    before, data = model_copy.read_bytes(), write_folder(tmp_path / "data", known[0][:30])
    result = run("build-engine", model_copy, "--precision", "int8", "--data", data)
    assert result.exit_code == 1 and "are not in the data" in result.output
    result = run("build-engine", model_copy, "--data", data)
    assert result.exit_code == 1 and "more than 2%, so it is refused" in result.output
    assert plans.Plan(load_model(model_copy), "int8").refusal.read()
    assert model_copy.read_bytes() == before


def test_without_tensorrt(no_tensorrt, fitted_path, known, write_folder, tmp_path):
    result = run("build-engine", fitted_path)
    assert result.exit_code == 1 and "TensorRT is not installed" in result.output
    data = write_folder(tmp_path / "data", known[0][:60])
    assert "of 60 differ" in run("build-engine", fitted_path, "--data", data).output

    export = runpy.run_path(EXPORT)["main"]
    result = run("--model", fitted_path, "--precision", "fp32", command=export)
    assert result.exit_code == 0 and "none built" in result.output
    assert "runs on the CPU" in result.output and "hod-edge build-engine" in result.output
    assert plans.precisions(load_model(fitted_path)) == ["fp32"]
    result = run("--model", fitted_path, "--precision", "int8", command=export)
    assert result.exit_code == 1 and "INT8 needs images" in result.output

    report = json.loads(run("doctor", "--json").output)
    assert report["Detector"] == "runs on the CPU" and "no NVIDIA driver" in report["GPU"]
    assert "--system-site-packages" in report["TensorRT"]


def test_the_cpu_refuses_cuda_and_device_frames(fitted_path, detector):
    def on_gpu(**changes):
        interface = {"data": (1 << 40, False), "shape": (4, 4, 3), "typestr": "|u1", **changes}
        return type("OnGpu", (), {"__cuda_array_interface__": interface})()

    with pytest.raises(HodError, match="no NVIDIA driver"):
        Detector(fitted_path, device="cuda")
    for frame, message in [
        (on_gpu(), "in GPU memory"),
        (on_gpu(typestr="<f4"), "float32"),
        (on_gpu(shape=(3, 8, 8)), "channels-first"),
        (on_gpu(shape=(0, 4, 3), data=(0, False)), "empty"),
        (on_gpu(typestr="<u2", data=((1 << 40) + 1, False)), "aligned"),
        (on_gpu(shape=None), "unusable"),
    ]:
        with pytest.raises(HodError, match=message):
            detector.is_ood(frame)


def test_the_cpu_imports_nothing_of_cudas(fitted_path):
    script = (
        f"import sys, hod_edge.cli.main; hod_edge.Detector({str(fitted_path)!r}); "
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cuda", "onnx", "tensorrt", "tensorrt_rtx", "platformdirs", "torch"} & set(modules)
