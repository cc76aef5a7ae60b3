"""Fitting on a GPU. Without one, torch's meta device stands in: it refuses the CPU's tensors."""

import numpy as np
import pytest
import torch

import hod_edge
from hod_edge import HodError, HodWarning
from hod_edge.data.sources import from_arrays
from hod_edge.data.stack import ImageStack
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.training import fit, tuning
from hod_edge.training.backbones import pretrained_backbone
from hod_edge.training.describer import Describer, torch_encoder
from hod_edge.training.devices import CPU, training_device
from hod_edge.training.options import EFFORTS

SHAPE = (64, 64)
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


@pytest.fixture
def backbone():
    return pretrained_backbone(EFFORTS["default"].backbone, SHAPE)


@pytest.fixture
def stack(training):
    images, labels = training
    with ImageStack(from_arrays(images[:40], labels[:40]), Preprocessing(SHAPE)) as opened:
        yield opened


@without_gpu
def test_a_missing_or_unknown_device_is_named(training_folder, tmp_path):
    assert training_device("auto") == CPU
    for device, message in (("cuda", "cannot use a GPU(.|\n)*--device cpu"), ("tpu", "'cuda'")):
        with pytest.raises(HodError, match=message):
            hod_edge.fit(training_folder, output=tmp_path / "m.hod", device=device)


@without_gpu
def test_a_gpu_that_does_not_work_leaves_it_to_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    with pytest.warns(HodWarning, match="runs on the CPU, because torch cannot use a GPU"):
        assert training_device("auto") == CPU


def test_running_out_of_memory_names_the_way_out(training, tmp_path, monkeypatch):
    def exhaust(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(fit, "from_pretrained", exhaust)
    with pytest.raises(HodError, match=r"out of memory.*--device cpu"):
        hod_edge.fit(training[0][:60], output=tmp_path / "m.hod", progress=False)


def test_a_tuning_step_keeps_to_its_device(backbone, stack, monkeypatch):
    def one_step(objective, draw, *_, **__):
        objective.train()(*draw(0)).backward()
        assert next(objective.parameters()).grad.is_meta
        raise InterruptedError  # the meta device has no weights to bring back

    monkeypatch.setattr(tuning, "train", one_step)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
    classes = torch.from_numpy(np.unique(stack.labels, return_inverse=True)[1])
    how, meta = tuning.tuning_for(backbone, 40, retrains=True), torch.device("meta")
    with pytest.raises(InterruptedError):
        tuning.tune_backbone(backbone, how, stack, np.arange(40), classes, 1, 0, meta, False)


def test_torch_describes_images_as_onnxruntime_does(backbone, stack):
    images, expected = stack[np.arange(4)], Describer(backbone, stack.preprocessing, CPU)
    found = torch_encoder(backbone, training_device())(images)
    np.testing.assert_allclose(found.head, expected.frames(images), atol=1e-3)
    np.testing.assert_allclose(found.patches, expected.patches(images), atol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_fit_on_the_gpu_works_on_the_cpu(training_folder, known, photo_crops, flagged, tmp_path):
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    hod_edge.fit(training_folder, output=(path := tmp_path / "m.hod"), progress=False)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before + 1000
    assert flagged(path, known[0]) < 0.12 and flagged(path, photo_crops("china", 50)) > 0.95
