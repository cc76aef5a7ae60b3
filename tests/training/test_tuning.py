from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from sklearn.datasets import load_digits

from hod_edge.data.sources import from_arrays
from hod_edge.data.stack import ImageStack
from hod_edge.frames.preprocessing import Preprocessing
from hod_edge.training import tuning
from hod_edge.training.augment import float_batches
from hod_edge.training.backbones import pretrained_backbone
from hod_edge.training.devices import CPU
from hod_edge.training.loop import seeded
from hod_edge.training.options import EFFORTS

SIZE, TRAINING, FRESH = 96, np.arange(400), np.arange(1400, 1790)


@pytest.fixture(scope="module")
def digits():
    """Look-alikes that ImageNet does not prepare a backbone for."""
    found = load_digits()
    with ImageStack(
        from_arrays((15 * found.images).astype(np.uint8), found.target), Preprocessing((SIZE, SIZE))
    ) as stack:
        yield stack


def tuned(stack, steps, source=EFFORTS["default"].backbone, retrains=False, **changes):
    with seeded(0):
        backbone = pretrained_backbone(source, (SIZE, SIZE))
        if steps:
            classes = torch.from_numpy(stack.labels[TRAINING].astype(int))
            how = replace(tuning.tuning_for(backbone, len(TRAINING), retrains), **changes)
            tuning.tune_backbone(backbone, how, stack, TRAINING, classes, steps, 0, CPU, False)
    return backbone


def features(backbone, stack, rows):
    return torch.cat([backbone.summary(images) for images in float_batches(stack, rows)])


def errors(backbone, stack):
    """Of the nearest class mean, on fresh images."""
    known, labels = features(backbone, stack, TRAINING), stack.labels.astype(int)
    means = torch.stack([known[labels[TRAINING] == digit].mean(0) for digit in range(10)])
    found = torch.cdist(features(backbone, stack, FRESH), means).argmin(1).numpy()
    return np.mean(found != labels[FRESH])


def test_tuning_parts_the_classes_and_the_anchors_keep_the_rest(digits):
    pretrained, anchored = tuned(digits, 0), tuned(digits, 80)
    free = tuned(digits, 80, anchoring=0)
    assert errors(anchored, digits) < 0.8 * errors(pretrained, digits)

    found = (features(backbone, digits, FRESH) for backbone in (pretrained, anchored, free))
    before, *after = (values - values.mean(0) for values in found)
    likeness, likeness_if_free = (torch.cosine_similarity(values, before) for values in after)
    assert likeness.mean() > likeness_if_free.mean() + 0.1


def test_retraining_parts_the_classes_through_every_layer(digits):
    pretrained, retrained = tuned(digits, 0), tuned(digits, 60, retrains=True)
    assert errors(retrained, digits) < 0.6 * errors(pretrained, digits)
    assert not torch.equal(next(pretrained.parameters()), next(retrained.parameters()))


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "vit_tiny_patch16_224"])
def test_only_the_later_layers_change_and_all_end_frozen(digits, tmp_path, name):
    torch.save(timm.create_model(name).state_dict(), file := tmp_path / f"{name}.pth")
    before, after = (tuned(digits, steps, str(file)) for steps in (0, 3))
    pairs = zip(before.state_dict().values(), after.state_dict().values(), strict=True)
    changed = [not torch.equal(*pair) for pair in pairs]
    assert not any(changed[:12]) and any(changed[-12:])
    assert not any(layer.training for layer in after.modules())
    assert not any(values.requires_grad for values in after.parameters())


def test_only_a_large_set_is_tuned_more_gently_and_freely():
    backbone = pretrained_backbone(EFFORTS["default"].backbone, (SIZE, SIZE))
    tiny, small, large = (
        tuning.tuning_for(backbone, images, False) for images in (30, 1000, 10_000)
    )
    assert tiny == small
    assert large.learning_rate < small.learning_rate and large.anchoring < small.anchoring
