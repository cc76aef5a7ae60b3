"""Faults in the simulated driver. Each must end in right verdicts or a clear error."""

import gc
import json
import shutil
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, product, repeat
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from hod_edge import Detector, HodError, HodWarning, LorentzIndex, bank_add, bank_remove
from hod_edge.backends.cpu import CpuEncoder
from hod_edge.backends.engines import tensorrt
from hod_edge.cli.main import main
from hod_edge.frames.pixels import as_pixels
from hod_edge.model.file import load_model, save_model

pytest.importorskip("cuda.bindings")
from hod_edge.backends.engines.engine import Engine
from hod_edge.cuda.driver import gpu
from hod_edge.cuda.kernel import load_kernel
from hod_edge.search.index_cuda import Clusters

pytestmark = pytest.mark.gpu

MODEL = Path(__file__).parents[1] / "released" / "format1-int8.hod"  # small, with two variants
OUT_OF_MEMORY, LAUNCH_FAILED = 2, 719
STAGES = list(product(("resize", "engine", "nearest"), ("zeros", "nan", "nothing")))
EXCEPTIONS = [("execute_async_v3", kind) for kind in (RuntimeError, MemoryError, KeyError)]
DEVICES = ("auto", "cuda")


def cases(faults):
    return pytest.mark.parametrize(("name", "fault"), faults, ids=str)


def failing(*calls):
    return [(call, OUT_OF_MEMORY if "Alloc" in call else LAUNCH_FAILED) for call in calls]


OF_A_FRAME = [
    *failing("cuCtxPushCurrent", "cuMemcpyAsync", "cuMemsetD8Async", "cuGraphLaunch"),
    *failing("cuStreamSynchronize", "cuMemAlloc", "cuMemHostAlloc"),
    ("cuGraphLaunch", "nothing"),
    *STAGES,
]
OF_A_DEVICE_FRAME = failing("cuPointerGetAttributes", "cuEventRecord", "cuStreamWaitEvent")
OF_A_BANK = [
    *failing("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuLaunchKernel", "cuMemFree"),
    *failing("cuStreamBeginCapture", "cuStreamEndCapture", "cuGraphInstantiateWithFlags"),
    ("cuMemcpyAsync", "nothing"),
    *EXCEPTIONS,
    *OF_A_FRAME,
]
OF_A_START = [
    *failing("cuInit", "cuDeviceGet", "cuDeviceGetName", "cuDeviceGetAttribute"),
    *failing("cuDriverGetVersion", "cuDevicePrimaryCtxRetain", "cuCtxPopCurrent"),
    *failing("cuModuleLoadData", "cuModuleGetFunction", "cuStreamCreate", "cuEventCreate"),
    *failing("cuMemFreeHost", "cuGraphDestroy", "cuGraphExecDestroy"),
    *failing("cuStreamDestroy", "cuEventDestroy"),
    *OF_A_BANK,
]


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """Each start-up case collects garbage, which would go through every imported library."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="module")
def frames(known, unknown):
    """One familiar and one not, both larger than any frame of the start-up check."""
    on_cpu = Detector(MODEL, device="cpu")
    familiar = known[0][on_cpu.score(known[0][:20]).argmin()]
    strange = unknown[0][on_cpu.score(unknown[0][:20]).argmax()]
    return [image.repeat(12, 0).repeat(12, 1) for image in (familiar, strange)]


@pytest.fixture
def strike(faults, builds, simulator):
    """Makes a fault happen always, or only once, and checks that it did."""

    def arm(name, fault, once=False):
        simulator.struck, faults[name] = 0, iter([fault]) if once else repeat(fault)

    yield arm
    assert simulator.struck


@contextmanager
def outcome(device):
    """Gives the warnings. Only with "cuda" may the block fail, and then with a clear error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HodWarning)
        try:
            yield caught
        except HodError as error:
            assert device == "cuda" and str(error).startswith("Cannot run on CUDA. "), error
    assert len(caught) <= 1, [str(warning.message) for warning in caught]


def assert_right(detector, frames, caught, given=None):
    """Each verdict is that of one whole variant: FP32's own, once the CPU has taken over."""
    for frame, passed, is_ood in zip(frames, given or frames, (False, True), strict=True):
        verdict, model = detector.predict(passed), detector.model
        variant = model.variants["int8" if detector.precision == "int8" else "fp32"]
        outputs = CpuEncoder(variant.graph)(model.preprocessing(as_pixels(frame))[None])
        error = 1e-5 if detector.device == "cpu" else 0.05
        assert (verdict.is_ood, verdict.threshold) == (is_ood, variant.threshold)
        assert verdict.score == pytest.approx(
            variant.scorer.score(outputs)[0], rel=error, abs=error
        )
    assert (detector.device == "cpu") == any("runs on the CPU" in str(w.message) for w in caught)


def test_every_call_is_made_to_fail(faults, simulator):
    untried = {name for name in dir(simulator) if name.startswith("cu")}
    untried -= dict(OF_A_START + OF_A_DEVICE_FRAME).keys()
    assert untried == {"cuCtxCreate", "cuCtxDestroy", "cuCtxGetCurrent"}, "which only tests call"


@cases(OF_A_START)
def test_at_start_up(strike, faults, frames, name, fault):
    for device, once in (("auto", True), ("auto", False), ("cuda", False)):
        faults.clear()
        gc.collect()
        gpu.cache_clear()
        load_kernel.cache_clear()
        strike(name, fault, once)
        with outcome(device) as caught, Detector(MODEL, device=device) as detector:
            assert device == "auto" or detector.device == "cuda"
            assert_right(detector, frames, caught)
    faults.clear()
    assert Detector(MODEL, device="cuda").precision == "int8", "and no trace is left"


@cases(OF_A_FRAME)
def test_on_a_later_frame(strike, faults, frames, name, fault):
    for device, once in product(DEVICES, (True, False)):
        faults.clear()
        detector = Detector(MODEL, device=device)
        detector.is_ood(frames[1][::12, ::12])  # leaves a stale result that would be wrong
        strike(name, fault, once)
        with outcome(device) as caught:
            assert_right(detector, frames, caught)
            assert detector.device == "cpu"


@cases([*OF_A_DEVICE_FRAME, *STAGES[:1]])
def test_on_a_frame_in_gpu_memory(strike, stream, on_device, frames, name, fault):
    detector, flipped = Detector(MODEL), [frame[::-1].copy() for frame in frames]
    given = [on_device(stream, base, base[::-1]) for base in flipped]
    strike(name, fault, once=True)
    with outcome("auto") as caught:
        assert_right(detector, frames, caught, given)
    assert detector.device == "cpu"


@pytest.fixture(scope="module")
def with_a_class_fewer(frames, tmp_path_factory):
    path = shutil.copy(MODEL, tmp_path_factory.mktemp("fewer"))
    detector = Detector(path, device="cpu")
    others = set(detector.model.classes) - {detector.predict(frames[0]).label}
    bank_remove(path, min(others), force=True)
    return path


@cases(OF_A_BANK)
def test_on_reloading(strike, faults, frames, with_a_class_fewer, tmp_path, name, fault):
    path = shutil.copy(MODEL, tmp_path)
    detectors = {device: Detector(path, device=device) for device in DEVICES}
    old = detectors["cuda"].model
    shutil.copy(with_a_class_fewer, path)
    for device, detector in detectors.items():
        strike(name, fault)
        with outcome(device) as caught:
            assert detector.reload() and detector.model.classes != old.classes
            assert_right(detector, frames, caught)
        faults.clear()
    if detectors["cuda"].model is old and name != "cuStreamEndCapture":  # which never ends here
        assert_right(detectors["cuda"], frames, [])


@cases([*failing("cuLaunchKernel", "cuStreamSynchronize", "cuMemHostAlloc"), *STAGES[-3:]])
def test_in_an_index(strike, faults, name, fault):
    bank, queries = np.split(np.random.default_rng(0).normal(size=(10_003, 3)), [10_000])
    expected = LorentzIndex(bank, device="cpu").search(queries, 4)
    for device, later in product(DEVICES, (False, True)):
        faults.clear()
        index = LorentzIndex(bank, device=device) if later else None
        strike(name, fault)
        with outcome(device) as caught:
            index = index or LorentzIndex(bank, device=device)
            np.testing.assert_array_equal(index.search(queries, 4), expected)
            assert index.device == "cpu" and len(caught) == 1


@cases([*failing("cuGraphLaunch"), ("engine", "nan"), ("engine", "zeros")])
def test_in_an_update(strike, faults, unknown, write_folder, tmp_path, name, fault):
    data = write_folder(tmp_path / "data", unknown[0][:18], ["new"] * 18)
    paths = {device: shutil.copy(MODEL, tmp_path / f"{device}.hod") for device in ("cpu", *DEVICES)}
    bank_add(paths["cpu"], data, device="cpu", force=True)
    uses = []  # by a start, which the fault is to follow
    faults[name] = (uses.append(None) for _ in repeat(None))
    Detector(MODEL, device="cuda")
    for device in DEVICES:
        faults[name] = chain(repeat(None, len(uses) + 3), repeat(fault))
        with outcome(device) as caught:
            bank_add(paths[device], data, device=device, force=True)
            assert len(caught) == 1
    assert paths["auto"].read_bytes() == paths["cpu"].read_bytes()
    assert paths["cuda"].read_bytes() == MODEL.read_bytes()


@pytest.mark.parametrize("method", ["score", "embed"])
def test_in_the_middle_of_a_list(faults, fitted_path, detector, known, method):
    on_gpu, images = Detector(fitted_path), list(known[0][:20])
    faults["cuGraphLaunch"] = chain(repeat(None, 10), repeat(LAUNCH_FAILED))
    with pytest.warns(HodWarning, match="runs on the CPU.*cuGraphLaunch") as caught:
        values = getattr(on_gpu, method)(iter(images))
    assert len(caught) == 1
    np.testing.assert_allclose(values, getattr(detector, method)(images), rtol=0.02, atol=0.03)


def test_threads_that_fail_together_warn_once(strike, frames):
    detector = Detector(MODEL)
    strike("cuGraphLaunch", LAUNCH_FAILED)
    with outcome("auto") as caught, ThreadPoolExecutor(6) as pool:
        assert list(pool.map(detector.is_ood, frames * 6)) == [False, True] * 6
    assert len(caught) == 1


def test_bad_and_blank_frames_are_no_faults(simulator, frames):
    detector, on_cpu = Detector(MODEL), Detector(MODEL, device="cpu")
    on_host = type("OnHost", (), {"__cuda_array_interface__": frames[0].__array_interface__})()
    for bad in (on_host, np.zeros((1, 600_000), np.uint8), frames[0] / 255, None):
        with pytest.raises(HodError) as raised:
            detector.is_ood(bad)
        assert "Cannot run on CUDA" not in str(raised.value)
    blanks = [np.full_like(frames[0], level) for level in (0, 0, 255)]
    np.testing.assert_allclose(detector.score(blanks), on_cpu.score(blanks), rtol=0.1)
    assert detector.device == "cuda"


@pytest.mark.parametrize("part", ["axes", "radii", "slopes", "floors"])
def test_a_wrong_novelty_coordinate_is_found(simulator, monkeypatch, part):
    def spoilt(**parts):
        return Clusters(**parts | {part: parts[part] / 2})

    monkeypatch.setattr("hod_edge.backends.cuda_scorer.Clusters", spoilt)
    with pytest.raises(HodError, match="search differs"):
        Detector(MODEL.with_name("format1-taught.hod"), device="cuda")


@pytest.mark.parametrize("ignored", [{"bgr": False}, {"levels": (0, 65535)}], ids=str)
def test_a_wrong_resize_is_found(simulator, monkeypatch, ignored):
    from hod_edge.frames.resize_cuda import CudaResize

    load = CudaResize.load
    monkeypatch.setattr(CudaResize, "load", lambda own, frame: load(own, frame._replace(**ignored)))
    with pytest.raises(HodError, match="resize differs"):
        Detector(MODEL, device="cuda")


def test_a_wrong_yuv_resize_is_found(simulator, monkeypatch):
    from hod_edge.frames import resize_cuda

    picture = resize_cuda._yuv_picture

    def out_of_phase(array, planes):
        wrong = picture(array, planes)
        wrong.chroma.across.phase = 0
        return wrong

    monkeypatch.setattr(resize_cuda, "_yuv_picture", out_of_phase)
    with pytest.raises(HodError, match="resize differs"):
        Detector(MODEL, device="cuda")


def test_a_mask_is_applied_and_checked(simulator, monkeypatch, tmp_path, known):
    from hod_edge.frames.resize_cuda import CudaResize

    model, ignored = load_model(MODEL), np.tri(32, k=-12, dtype=bool)
    masked = replace(model, preprocessing=replace(model.preprocessing, ignored=ignored))
    save_model(replace(masked, precision="fp32"), path := tmp_path / "masked.hod")
    images = list(known[0][:4])
    expected = Detector(path, device="cpu").score(images)
    assert Detector(path, device="cuda").score(images) == pytest.approx(expected, abs=1e-3)
    assert Detector(MODEL, device="cpu").score(images) != pytest.approx(expected, abs=0.05)

    start = CudaResize.__init__
    monkeypatch.setattr(CudaResize, "__init__", lambda *given: start(*given[:-1], ignored.T))
    with pytest.raises(HodError, match="ignores other pixels"):
        Detector(path, device="cuda")


def test_an_output_that_nothing_reads_is_refused(faults, builds, monkeypatch):
    start = Engine.__init__

    def with_depth(engine, *arguments):
        start(engine, *arguments)
        engine.outputs["depth"] = engine.outputs["head"]

    monkeypatch.setattr(Engine, "__init__", with_depth)
    with pytest.raises(HodError, match="depth"):
        Detector(MODEL, device="cuda")


def doctor():
    return json.loads(CliRunner().invoke(main, ["doctor", str(MODEL), "--json"]).stdout)


@cases([("nearest", "zeros"), ("resize", "nothing"), *failing("cuGraphLaunch")])
def test_doctor_reports_what_the_check_found(strike, name, fault):
    Detector(MODEL, device="cuda")
    strike(name, fault)
    report = doctor()
    assert report["Detector"] == "runs on the CPU"
    assert report["Kernels" if name == "nearest" else "GPU check"].startswith("no. ")


@pytest.mark.parametrize("step", ["load", "build"])
def test_engines_that_fail_are_not_built_at_every_start(builds, monkeypatch, tmp_path, step):
    def build(graph):
        builds.append(graph)
        if step == "build":
            raise MemoryError
        return b"no engine" * 100

    monkeypatch.setenv("HOD_EDGE_CACHE", str(tmp_path / "empty"))
    assert doctor()["GPU check"].startswith("not run") and not builds
    with monkeypatch.context() as patch:
        patch.setattr(tensorrt, "build_engine", build)
        for _ in range(2):
            with pytest.warns(HodWarning, match="runs on the CPU") as caught:
                assert Detector(MODEL).device == "cpu"
            assert (len(caught), len(builds)) == (1, 3)
    report = doctor()
    assert report["Detector"] == "runs on the CPU" and "passed over" in report["FP16 engine"]
    assert CliRunner().invoke(main, ["build-engine", str(MODEL)]).exit_code == 0
    assert Detector(MODEL).precision == "int8"


def test_gpus_of_one_name_and_another_size_share_no_engine(builds, monkeypatch):
    before = tensorrt.target()
    monkeypatch.setattr(gpu(), "multiprocessors", gpu().multiprocessors * 2)
    assert tensorrt.target() != before


def test_the_gpu_needs_no_onnxruntime(simulator, frames, monkeypatch):
    """That importing the package does not load it is shown by doctor's test of one that aborts."""
    monkeypatch.setitem(sys.modules, "onnxruntime", None)  # the stand-in keeps its own
    for name in [name for name in sys.modules if name.startswith("hod_edge.backends.cuda")]:
        monkeypatch.delitem(sys.modules, name)
        monkeypatch.delattr(name)
    assert [Detector(MODEL, device="cuda").is_ood(frame) for frame in frames] == [False, True]
