"""Patches on CUDA: the same heat as on the CPU, and no fault that passes for a familiar frame."""

from dataclasses import replace
from itertools import product, repeat

import numpy as np
import pytest

from hod_edge import Detector, HodError, HodWarning
from hod_edge.model.file import load_model, save_model

pytest.importorskip("cuda.bindings")
from hod_edge.backends import cuda_scorer
from hod_edge.search.index_cuda import DeviceBank

pytestmark = pytest.mark.gpu

FAULTS = [*product(["patch search"], ("zeros", "nan", "nothing", "short")), ("engine", "short")]


@pytest.fixture(scope="module")
def cuda(simulator, scene_path):
    with Detector(scene_path, device="cuda") as detector:
        yield detector


@pytest.fixture(scope="module")
def frames(scene):
    """A familiar one, and one with an object in the cells that come last."""
    frames = scene.frames(2)
    frames[1][148:188, 192:240] = 255, 0, 255  # even offline_model.py's weak backbone sees this
    return frames


def test_heat_and_boxes_are_the_cpus(cuda, scene_path, frames):
    on_cpu, verdicts = Detector(scene_path, device="cpu"), list(map(cuda.predict, frames))
    assert (cuda.precision, [verdict.is_ood for verdict in verdicts]) == ("fp16", [False, True])
    for ours, exact in zip(verdicts, map(on_cpu.predict, frames), strict=True):
        assert ours.score == pytest.approx(exact.score, rel=0.01, abs=0.03 * cuda.threshold)
        np.testing.assert_allclose(ours.heat, exact.heat, atol=0.1 * cuda.threshold)
        assert len(ours.boxes) == len(exact.boxes)
    np.testing.assert_allclose(ours.boxes[0][:4], exact.boxes[0][:4], atol=4)
    assert cuda.score(frames).tolist() == [verdict.score for verdict in verdicts]


def test_no_patch_comes_back_to_the_host(cuda, simulator, frames, monkeypatch):
    if not simulator:
        pytest.skip("only the simulated driver counts calls")
    scorer, copy, sizes = cuda.model.fp32.scorer, simulator._copy, []
    monkeypatch.setattr(simulator, "_copy", lambda *given: sizes.append(given[2]) or copy(*given))
    monkeypatch.setattr(scorer.patches.index, "search", None)
    simulator.calls.clear()
    cuda.is_ood(frames[0])
    assert (simulator.calls["cuGraphLaunch"], simulator.calls["cuLaunchKernel"]) == (1, 0)
    assert sizes[2:] == [8 * (scorer.k + scorer.patches.ignored.size)], "after the frame's two"


def test_ignored_cells_stay_cold(fitted_path, detector, picture, tmp_path):
    model = load_model(fitted_path)
    scorer, heat = model.fp32.scorer, detector.predict(picture[:, :140]).heat
    ignored = heat > np.median(heat)
    scorer = replace(scorer, patches=replace(scorer.patches, ignored=ignored))
    variants = {"fp32": replace(model.fp32, scorer=scorer)}
    save_model(replace(model, variants=variants), path := tmp_path / "masked.hod")
    masked = Detector(path, device="cuda").predict(picture[:, :140]).heat
    assert ignored.any() and not masked[ignored].any()
    np.testing.assert_allclose(masked[~ignored], heat[~ignored], atol=0.05 * detector.threshold)


@pytest.mark.parametrize(("name", "fault"), FAULTS, ids=str)
def test_a_fault_on_a_later_frame_hides_no_object(cuda, faults, frames, name, fault):
    for strikes in (iter([fault]), repeat(fault)):
        faults[name] = strikes
        with pytest.raises(HodError, match=r"Cannot run on CUDA.*(non-finite|does not depend)"):
            cuda.is_ood(frames[1])
    faults.clear()
    assert cuda.is_ood(frames[1])


@pytest.mark.parametrize(("name", "fault"), FAULTS[2:], ids=str)
def test_a_fault_at_start_up_leaves_it_to_the_cpu(faults, builds, fitted_path, name, fault):
    faults[name] = repeat(fault)
    with pytest.warns(HodWarning, match="runs on the CPU.*(search differs|'patches' output)"):
        assert Detector(fitted_path).device == "cpu"


def test_a_bank_that_is_wrong_only_near_the_threshold_is_found(fitted_path, detector, monkeypatch):
    """Without the rows that no probe is nearest to, the probes' own heat is still right."""
    patches, probes = detector.model.fp32.scorer.patches, detector.model.fp32.probes.patches
    _, nearest = patches.index.search(probes.reshape(-1, probes.shape[3]), 1)
    distances, _ = patches.keeping(np.unique(nearest)).index.search(patches.tangents, 1)
    spoilt = patches.tangents.copy()
    spoilt[distances[:, 0].argsort()[-len(spoilt) // 20 :]] = 1

    def upload(stream, tangents, *rest):
        return DeviceBank(stream, spoilt if tangents.shape == spoilt.shape else tangents, *rest)

    monkeypatch.setattr(cuda_scorer, "DeviceBank", upload)
    with pytest.raises(HodError, match="search differs"):
        Detector(fitted_path, device="cuda")
