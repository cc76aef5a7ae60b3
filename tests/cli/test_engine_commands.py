"""build-engine, doctor and the export script, on a machine without a GPU."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from hod_edge import Detector, HodError, bank_add
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.backends.engines import tensorrt
from hod_edge.backends.engines.precisions import engine_graph, precisions
from hod_edge.cli.main import main
from hod_edge.cuda.availability import gpu_present
from hod_edge.deploy.engine import frame_by_frame, prepare_engine
from hod_edge.frames.pixels import as_pixels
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
    from hod_edge.deploy.engine import compare

    result = run("build-engine", model_copy, "--precision", "int8", "--data", training_folder)
    assert result.exit_code == 0, result.output
    assert "of their arithmetic" in result.output and len(list(cache.glob("*.engine"))) == 1
    model = load_model(model_copy)
    fp32, int8 = model.variants["fp32"], model.variants["int8"]
    assert int8.graph.count(b"DequantizeLinear") >= 2 * 5
    assert (model.last_change, model.precision) == ("build-engine", "int8")
    assert (int8.scorer.bank.hashes == fp32.scorer.bank.hashes).all()
    assert (int8.scorer.bank.tangents != fp32.scorer.bank.tangents).any()
    assert 0 < np.abs(int8.held_out.scores - fp32.held_out.scores).mean() < 0.03 * fp32.threshold
    assert int8.threshold == pytest.approx(fp32.threshold, rel=0.05)
    assert int8.stray_share == fp32.stray_share
    assert int8.catch() == pytest.approx(fp32.catch(), abs=0.1)
    assert precisions(model) == ["int8", "fp16", "fp32"]
    assert Detector(model_copy).precision == "fp32"

    images = np.concatenate([known[0][:150], unknown[0][:150]])
    with ImageStack(from_arrays(images, [""] * 300), model.preprocessing) as stack:
        changed, count = compare(model, "int8", stack)
    assert count == 300 and changed <= 6

    added = write_folder(cache.parent / "added", unknown[0][:30], ["new"] * 30)
    assert run("bank", "add", model_copy, added).exit_code == 0
    assert "new" in load_model(model_copy).variants["int8"].scorer.bank.labels


def test_int8_where_patches_lead(scene_path, scene_folder, scene, tmp_path, monkeypatch):
    pytest.importorskip("tensorrt_rtx")
    monkeypatch.setattr("hod_edge.deploy.quantise._TRIAL_IMAGES", 2)  # its frames are all alike
    path = shutil.copy(scene_path, tmp_path)
    result = run("build-engine", path, "--precision", "int8", "--data", scene_folder)
    assert result.exit_code == 0 and "Built for" in result.output, result.output
    model = load_model(Path(path))
    fp32, int8 = model.fp32, model.variants["int8"]
    assert int8.threshold == pytest.approx(fp32.threshold, rel=0.03)

    frames = scene.frames(10)
    frames += [scene.with_object(frame) for frame in frames[:4]]
    images = np.stack([model.preprocessing(as_pixels(frame)) for frame in frames])
    ours = frame_by_frame(engine_graph(model, "int8"))(images)
    exact = CpuEncoder(fp32.graph)(images)
    assert int8.flags(ours)[10:].all() and int8.flags(ours)[:10].sum() <= 1
    errors = (int8.scorer.score(ours) - fp32.scorer.score(exact)) / fp32.threshold
    assert 0 < np.sqrt(np.mean(errors**2)) < 0.03


def test_int8_is_refused_if_only_the_heat_cannot_bear_it(scene_path, scene):
    pytest.importorskip("onnx")
    from hod_edge.backends.engines.int8 import Quantiser
    from hod_edge.deploy.quantise import _affordable_layers

    model = load_model(scene_path)
    images = np.stack([model.preprocessing(as_pixels(frame)) for frame in scene.frames(2)])
    quantiser, scorer = Quantiser(model.fp32.graph, images), model.fp32.scorer
    quantiser.layers = quantiser.layers[-4:]
    assert _affordable_layers(quantiser, model.fp32, images, False)
    touchy = replace(scorer, patches=replace(scorer.patches, weight=100 * scorer.patches.weight))
    with pytest.raises(HodError, match=r"No convolution.*--precision fp16"):
        _affordable_layers(quantiser, replace(model.fp32, scorer=touchy), images, False)


def test_another_graph_keeps_what_was_taught_and_must_keep_the_catch(
    model_copy, training_folder, unknown, write_folder, tmp_path
):
    onnx = pytest.importorskip("onnx")
    from hod_edge.deploy.engine import _read
    from hod_edge.deploy.quantise import through_graph

    added = write_folder(tmp_path / "added", unknown[0][:5], ["new"] * 5)
    bank_add(model_copy, added)
    model = load_model(model_copy)
    fp32, blind = model.fp32, onnx.load_from_string(model.fp32.graph)
    with _read([training_folder, added], model, False) as stack:
        same = through_graph(model, fp32.graph, stack, False)
        assert fp32.scorer.bank.tangents[:, -1].min() < 0
        np.testing.assert_allclose(same.scorer.bank.tangents, fp32.scorer.bank.tangents, atol=1e-4)
        np.testing.assert_allclose(same.held_out.scores, fp32.held_out.scores, atol=1e-3)
        assert same.threshold == pytest.approx(fp32.threshold, abs=1e-3)

        # With the first layer's weights at zero, every image looks the same.
        first = next(node for node in blind.graph.node if node.op_type == "Conv")
        weights = next(t for t in blind.graph.initializer if t.name == first.input[1])
        weights.raw_data = bytes(len(weights.raw_data))
        with pytest.raises(HodError, match="would catch only 0% of blank frames"):
            through_graph(model, blind.SerializeToString(), stack, False)


@pytest.fixture
def jumpy_int8(no_tensorrt, model_copy):
    """A model whose INT8 variant flags far too much."""
    pytest.importorskip("onnx")
    model = load_model(model_copy)
    int8 = replace(model.fp32, threshold=model.fp32.threshold / 4)
    save_model(replace(model, variants={**model.variants, "int8": int8}), model_copy)
    return model_copy


def test_a_refusal_travels_in_the_model(jumpy_int8, known, write_folder, tmp_path, cache):
    before, data = jumpy_int8.read_bytes(), write_folder(tmp_path / "data", known[0][:30])
    result = run("build-engine", jumpy_int8, "--precision", "int8", "--data", data)
    assert result.exit_code == 1 and "are not in the data" in result.output
    assert jumpy_int8.read_bytes() == before
    result = run("build-engine", jumpy_int8, "--data", data)
    assert result.exit_code == 1 and "more than 2%, so it is refused" in result.output
    assert precisions(load_model(jumpy_int8)) == ["fp16", "fp32"] and not cache.exists()
    assert "refused" in json.loads(run("doctor", jumpy_int8, "--json").output)["INT8 engine"]
    with pytest.raises(HodError, match=r"refused.*give --data"):
        prepare_engine(jumpy_int8, "int8")


def test_a_refusal_ends_once_the_precision_passes(no_tensorrt, model_copy, known, write_folder):
    pytest.importorskip("onnx")
    save_model(replace(load_model(model_copy), refused={"fp16": "It differed."}), model_copy)
    assert precisions(load_model(model_copy)) == ["fp32"]
    prepare_engine(model_copy, "fp16", [write_folder(model_copy.parent / "data", known[0][:60])])
    assert precisions(load_model(model_copy)) == ["fp16", "fp32"]


def test_a_model_that_cannot_be_written(jumpy_int8, known, write_folder, tmp_path):
    prepare_engine(jumpy_int8, "int8")
    # Modes would not stop root, and a lock that cannot be made does.
    lock, before = tmp_path / f".{jumpy_int8.name}.lock", jumpy_int8.read_bytes()
    lock.unlink(missing_ok=True)
    lock.symlink_to(tmp_path / "absent" / "lock")
    assert [prepare_engine(jumpy_int8, p).precision for p in (None, "int8")] == ["int8"] * 2
    with pytest.raises(HodError, match="Cannot write"):
        prepare_engine(jumpy_int8, "fp32")
    with pytest.raises(
        HodError, match=r"refused. Detectors will use it all the same: Cannot write"
    ):
        prepare_engine(jumpy_int8, None, [write_folder(tmp_path / "data", known[0][:30])])
    assert jumpy_int8.read_bytes() == before


def test_doctor_survives_an_onnxruntime_that_aborts(tmp_path, fitted_path):
    (tmp_path / "onnxruntime.py").write_text("import os; os.abort()")
    command = [sys.executable, "-c", "from hod_edge.cli.main import main; main()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    printed = subprocess.check_output([*command, "doctor", fitted_path, "--json"], env=environment)
    report = json.loads(printed)
    assert "onnxruntime ends with status -6" in report["CPU"] and report["Detector"] == "cannot run"


def test_without_tensorrt(no_tensorrt, model_copy, known, write_folder, tmp_path):
    result = run("build-engine", model_copy)
    assert result.exit_code == 1 and "TensorRT is not installed" in result.output
    data = write_folder(tmp_path / "data", known[0][:60])
    assert "of 60 differ" in run("build-engine", model_copy, "--data", data).output

    export = runpy.run_path(EXPORT)["main"]
    result = run("--model", model_copy, "--precision", "fp32", command=export)
    assert result.exit_code == 0 and "none built" in result.output
    assert "runs on the CPU" in result.output and "hod-edge build-engine" in result.output
    assert precisions(load_model(model_copy)) == ["fp32"]
    result = run("--model", model_copy, "--precision", "int8", command=export)
    assert result.exit_code == 1 and "INT8 needs images" in result.output

    report = json.loads(run("doctor", "--json").output)
    assert report["Detector"] == "runs on the CPU" and "no NVIDIA driver" in report["GPU"]
    assert "--system-site-packages" in report["TensorRT"]


def test_the_service_can_reach_a_jetsons_camera_and_gpu():
    lines = (EXPORT.parents[1] / "examples/hod-edge-watch.service").read_text().splitlines()
    unit = dict(line.split("=", 1) for line in lines if "=" in line and line[0] != "#")
    assert {"video", "render"} <= set(unit["SupplementaryGroups"].split())
    assert (unit.get("PrivateTmp", "no"), unit["ProtectHome"]) == ("no", "read-only")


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
