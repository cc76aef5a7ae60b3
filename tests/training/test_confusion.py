import numpy as np
import pytest
import torch

from hod_edge import HodError
from hod_edge.data.sources import from_arrays
from hod_edge.training.confusion import error_rate, needs_retraining
from hod_edge.training.design import choose_design
from hod_edge.training.devices import CPU
from hod_edge.training.options import FitOptions


@pytest.mark.parametrize("alike", [False, True])
def test_only_classes_that_the_backbone_confuses_retrain_it(photo_crops, alike):
    """Two photographs, or one and its mirror image."""
    first = photo_crops("china", 60)
    second = photo_crops("china", 60, seed=1)[:, :, ::-1] if alike else photo_crops("flower", 60)
    source = from_arrays(np.concatenate([first, second]), ["a"] * 60 + ["b"] * 60)
    options = FitOptions.of(input_size=96)
    assert needs_retraining(source, choose_design(source, options), options, CPU) == alike
    other = FitOptions.of(retrain=not alike)
    assert needs_retraining(source, choose_design(source, other), other, CPU) != alike


def test_a_large_set_is_retrained_only_on_request():
    source = from_arrays(np.zeros((5002, 8, 8), np.uint8), ["a", "b"] * 2501)
    for asked in (None, True):
        options = FitOptions.of(retrain=asked)
        assert needs_retraining(source, choose_design(source, options), options, CPU) == bool(asked)


def test_retraining_without_classes_is_refused(photo_crops):
    source, options = from_arrays(photo_crops("china", 5), ["a"] * 5), FitOptions.of(retrain=True)
    with pytest.raises(HodError, match="Retraining needs two classes"):
        needs_retraining(source, choose_design(source, options), options, CPU)


def test_errors_are_counted_on_images_that_were_not_seen():
    noise = torch.randn(90, 200, generator=torch.Generator().manual_seed(0))
    labels = np.tile(list("abc"), 30)
    assert error_rate(noise, [100, 100], labels) > 0.5
    assert error_rate(noise + 3 * torch.eye(3).repeat(30, 67)[:, :200], [100, 100], labels) == 0
    assert error_rate(noise, [100, 100], np.arange(90)) == 0, "no class can spare an image"
