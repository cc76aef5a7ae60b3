"""The detector on CUDA, against the detector on the CPU."""

import gc
import json
import os
import runpy
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from hod_edge import Detector, HodError, HodWarning
from hod_edge.backends.engines import tensorrt
from hod_edge.backends.engines.cache import CachedEngine
from hod_edge.cli.main import main
from hod_edge.frames.pixels import Pixels
from hod_edge.model.file import load_model, save_model

cu = pytest.importorskip("cuda.bindings.driver")
from hod_edge.backends.cuda import CudaBackend  # noqa: E402
from hod_edge.backends.engines.engine import Engine  # noqa: E402
from hod_edge.cuda.driver import call, gpu  # noqa: E402
from hod_edge.cuda.memory import Buffer  # noqa: E402

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("error:(?!.*aspect ratio):hod_edge.HodWarning"),
]


@pytest.fixture(scope="module")
def cuda(simulator, fitted_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error", HodWarning)  # a fallback here would hide what is tested
        detector = Detector(fitted_path)
    with detector:
        yield detector


def assert_close(scores, expected, detector):
    np.testing.assert_allclose(scores, expected, rtol=0.01, atol=0.03 * detector.threshold)


def test_agrees_with_the_cpu(cuda, detector, known, unknown, picture):
    assert (cuda.device, cuda.precision, cuda.threshold) == ("cuda", "fp16", detector.threshold)
    frames = [*known[0][::80], picture, *unknown[0][::100], picture.astype(np.uint16) * 257]
    scores = cuda.score(frames)
    assert_close(scores, detector.score(frames), detector)
    assert (scores > cuda.threshold).any() and (scores < cuda.threshold).any()
    assert_close(cuda.embed(frames[:2]), detector.embed(frames[:2]), detector)
    verdict = cuda.predict(frames[0])
    assert (verdict.score, verdict.label) == (scores[0], detector.predict(frames[0]).label)


def test_a_camera_may_refill_one_buffer(cuda, known):
    def camera(buffer):
        for buffer[...] in known[0][:3]:
            yield buffer

    scores = cuda.score(camera(np.empty((28, 28), np.uint8)))
    assert scores.tolist() == cuda.score(list(known[0][:3])).tolist()


def test_a_frame_is_one_graph_launch(cuda, simulator, stream, on_device, picture):
    if not simulator:
        pytest.skip("only the simulated driver counts calls")
    grey = picture[..., 0].copy()  # a flagged colour frame may be tried again, swapped
    for frame, copies in ((grey, 3), (on_device(stream, grey), 2)):
        cuda.is_ood(frame)
        simulator.calls.clear()
        cuda.is_ood(frame)
        # The pixels if they are on the host, their description, and the answer.
        wanted = {"cuGraphLaunch": 1, "cuStreamSynchronize": 1, "cuMemcpyAsync": copies}
        wanted |= dict.fromkeys(("cuLaunchKernel", "cuMemAlloc", "cuMemHostAlloc"), 0)
        assert {name: simulator.calls[name] for name in wanted} == wanted


def test_waits_for_the_stream_that_writes_a_frame(cuda, stream, on_device, picture):
    expected, ballast = cuda.score(picture), [Buffer(1 << 22) for _ in range(2)]
    frame, source = on_device(stream, np.zeros_like(picture)), stream.upload(picture)
    frame.__cuda_array_interface__["stream"] = int(stream.handle)
    for _ in range(500):
        stream.copy(ballast[0].address, ballast[1].address, ballast[0].nbytes)
    stream.copy(frame.buffer.address, source.address, source.nbytes)
    assert cuda.score(frame) == expected


def test_device_batches_and_regions(cuda, stream, on_device, picture, model_copy):
    batch = np.stack([picture, picture[::-1]])
    assert cuda.score(on_device(stream, batch)).tolist() == cuda.score(batch).tolist()
    model = load_model(model_copy)
    save_model(
        replace(model, preprocessing=replace(model.preprocessing, region=(0.5, 0, 1, 0.5))),
        model_copy,
    )
    with Detector(model_copy, device="cuda", channels="bgr") as cropping:
        assert cropping.score(on_device(stream, picture)) == cuda.score(picture[:70, 126:, ::-1])


def test_another_context_is_read_from_and_left_current(cuda, picture):
    device = call(cu.cuDeviceGet, 0)
    context = call(cu.cuCtxCreate, *([None] if cu.CUDA_VERSION >= 13000 else []), 0, device)
    try:
        address = int(call(cu.cuMemAlloc, picture.nbytes))
        call(cu.cuMemcpyHtoDAsync, address, picture.ctypes.data, picture.nbytes, 1)
        interface = {**picture.__array_interface__, "data": (address, False)}
        frame = type("Foreign", (), {"__cuda_array_interface__": interface})()
        assert cuda.score(frame) == cuda.score(picture)
        assert int(call(cu.cuCtxGetCurrent)) == int(context)
    finally:
        call(cu.cuCtxDestroy, context)


def test_a_bad_frame_leaves_the_detector_working(cuda, picture):
    expected = cuda.score(picture)
    on_host = type("OnHost", (), {"__cuda_array_interface__": picture.__array_interface__})()
    with pytest.raises(HodError, match="not in this GPU's memory"):
        cuda.score([picture[::-1], on_host])
    assert cuda.score(picture) == expected


def test_any_thread_may_call(cuda, known):
    frames = list(known[0][:6])
    with ThreadPoolExecutor(3) as pool:
        assert [v.score for v in pool.map(cuda.predict, frames)] == cuda.score(frames).tolist()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_falls_back_or_is_told(cuda, fitted_path, detector, picture):
    strict, expected = Detector(fitted_path, device="cuda"), detector.score(picture)
    if (child := os.fork()) == 0:
        try:
            with pytest.raises(HodError, match="spawn"):
                strict.is_ood(picture)
            strict.close()
            with pytest.warns(HodWarning, match="runs on the CPU.*spawn"):
                os._exit(int(cuda.score(picture)[0] != expected[0]))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert np.isfinite(cuda.score(picture)) and cuda.device == "cuda"


def test_close_frees_everything(cuda, simulator, fitted_path, picture):
    def held():
        return simulator and (len(simulator.allocations), len(simulator.objects))

    gc.collect()
    before, detector = held(), Detector(fitted_path, device="cuda")
    detector.is_ood(picture)
    detector.close()
    assert held() == before


def test_a_back_end_outlives_the_one_made_from_it(cuda, known):
    model, frames = cuda.model, [Pixels(known[0][0][..., None])]
    old = CudaBackend(model)
    before, scorer = old.judge(frames), model.fp32.scorer
    others = np.flatnonzero(scorer.bank.labels != scorer.bank.labels[before.nearest.rows[0, 0]])
    fewer = replace(model.fp32, scorer=scorer.keeping(others))
    new = old.with_model(replace(model, variants={"fp32": fewer}))
    assert new.judge(frames).scores > before.scores
    new.close()
    assert old.model is model and np.array_equal(old.judge(frames).nearest, before.nearest)
    with pytest.raises(HodError, match="closed"):
        new.judge(frames)


def test_a_new_bank_keeps_the_engine(cuda, model_copy, known, monkeypatch):
    detector = Detector(model_copy, device="cuda")
    label = detector.predict(known[0][0]).label
    monkeypatch.delattr(Engine, "__init__")
    assert CliRunner().invoke(main, ["bank", "remove", str(model_copy), "--label", label]).output
    assert detector.reload()
    verdict, expected = (
        d.predict(known[0][0]) for d in (detector, Detector(model_copy, device="cpu"))
    )
    assert label not in {neighbour.label for neighbour in verdict.neighbours}
    assert_close(verdict.score, expected.score, detector)


def test_runs_step_by_step_if_capture_fails(cuda, fitted_path, picture, monkeypatch):
    monkeypatch.setattr(cu, "cuGraphInstantiate", lambda *_: (cu.CUresult.CUDA_ERROR_UNKNOWN, None))
    with pytest.warns(HodWarning, match="No CUDA graph"):
        plain = Detector(fitted_path, device="cuda")
    assert plain.score(picture) == cuda.score(picture)


@pytest.mark.parametrize("name", ["format1-hod", "format1-taught"])
def test_released_models(name, known, unknown):
    path, frames = (
        Path(__file__).parents[1] / f"released/{name}.hod",
        [known[0][0], *unknown[0][::60]],
    )
    on_gpu, on_cpu = (Detector(path, device=device) for device in ("cuda", "cpu"))
    assert_close(on_gpu.score(frames), on_cpu.score(frames), on_cpu)


@pytest.mark.parametrize("fault", ["none", "truncated", "foreign"])
def test_a_bad_engine_is_built_again(cuda, builds, fitted_path, fault, caplog):
    entry = CachedEngine(cuda.model, "fp16").file
    if fault == "truncated":
        os.truncate(entry.path(entry.read()), 1000)
    elif fault == "foreign":
        entry.write(b"an engine for some other machine" * 100)
    assert Detector(fitted_path, device="cuda").precision == "fp16"
    assert len(builds) == caplog.text.count("can take minutes") == (fault != "none")


def test_int8_that_fails_its_probes_falls_back_whole(cuda, builds, model_copy):
    sound = cuda.model.variants["fp32"]
    other = replace(sound, threshold=sound.threshold * 1.25)
    save_model(replace(cuda.model, variants={"fp32": sound, "int8": other}), model_copy)
    int8 = Detector(model_copy, device="cuda")
    assert (int8.precision, int8.threshold) == ("int8", pytest.approx(1.25 * cuda.threshold))

    other = replace(other, probes=replace(other.probes, features=other.probes.features / 2))
    save_model(replace(cuda.model, variants={"fp32": sound, "int8": other}), model_copy)
    for _ in range(2):
        with pytest.warns(HodWarning, match="Running in FP16, not INT8.*probes"):
            fallen = Detector(model_copy, device="cuda")
        assert (fallen.precision, fallen.threshold) == ("fp16", cuda.threshold)
    assert len(builds) == 2, "built, built again in case it was stale, and then remembered"


def test_a_gpu_without_tensorrt(fitted_path, monkeypatch):
    def missing():
        raise HodError("TensorRT is not installed.")

    monkeypatch.setattr(tensorrt, "library", missing)
    with pytest.raises(HodError, match=r"Cannot run on CUDA\. TensorRT is not"):
        Detector(fitted_path, device="cuda")
    with pytest.warns(HodWarning, match="There is a GPU.*TensorRT is not"):
        assert Detector(fitted_path).device == "cpu"


def test_build_engine_and_doctor(cuda, builds, model_copy, unknown, write_folder, tmp_path):
    def run(*arguments):
        result = CliRunner().invoke(main, list(map(str, arguments)))
        assert result.exit_code == 0, result.output
        return result.stdout

    data = write_folder(tmp_path / "images", unknown[0][:60])
    assert "of 60 differ from FP32's, through the engine" in run(
        "build-engine", model_copy, "--data", data
    )
    report = json.loads(run("doctor", model_copy, "--json"))
    assert report["GPU"].startswith(gpu().name) and report["Detector"] == "runs on the GPU"
    assert report["GPU check"].startswith("passed")
    assert Path(report["FP16 engine"]).is_file() and report["FP32 engine"] == "not built yet"
    assert "passed" in run("build-engine", model_copy, "--precision", "fp32")
    assert Detector(model_copy, device="cuda").precision == "fp32"


def test_int8_on_a_real_gpu(real_gpu, builds, model_copy, training_folder, detector, known):
    from hod_edge.deploy.engine import prepare_engine

    prepare_engine(model_copy, "int8", [training_folder])
    int8 = Detector(model_copy, device="cuda")
    verdicts, exact = (d.score(known[0]) > d.threshold for d in (int8, detector))
    assert int8.precision == "int8" and (verdicts != exact).mean() <= 0.02


def test_the_benchmark_runs(cuda, fitted_path, scene_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    arguments = ["--model", str(fitted_path), "--model", str(scene_path), "--smoke"]
    result = CliRunner().invoke(import_module("gpu").main, arguments, catch_exceptions=False)
    for row in ("300 x 16", "300 x 64", "1080p frame on the GPU", "frame focus", "patches focus"):
        assert row in result.output


def test_torch_frames(real_gpu, cuda, picture):
    torch = pytest.importorskip("torch")
    planes = torch.from_numpy(picture).permute(2, 0, 1).contiguous().cuda()
    expected = cuda.score(255 - picture)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.CudaStream()):
        torch.cuda._sleep(10**8)
        assert cuda.score((255 - planes).permute(1, 2, 0)) == expected


def test_cupy_frames(real_gpu, cuda, picture):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.CudaStream(non_blocking=True):
        assert cuda.score((255 - cupy.asarray(picture))[::-1]) == cuda.score((255 - picture)[::-1])


def test_the_pycuda_example(real_gpu, cuda, fitted_path, training_folder, capsys):
    pytest.importorskip("pycuda")
    image = next(training_folder.glob("*/*.png"))
    example = runpy.run_path(Path(__file__).parents[2] / "examples/pycuda_frames.py")
    example["main"](str(fitted_path), str(image))
    verdict = cuda.predict(image)
    assert f"{image}: {verdict.label} (score {verdict.score:.3f})" in capsys.readouterr().out
