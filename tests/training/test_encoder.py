import pytest
import timm
import torch

from hod_edge.training.backbones import pretrained_backbone
from hod_edge.training.encoder import Standardise, pooled, pooled_parts

SIZE = 64


@pytest.fixture
def images(training):
    small = torch.from_numpy(training[0][:24]).reshape(24, 28, 28, -1).permute(0, 3, 1, 2) / 255
    return torch.nn.functional.interpolate(small, SIZE).expand(-1, 3, -1, -1)


def untrained(name, folder):
    torch.manual_seed(0)
    torch.save(timm.create_model(name).state_dict(), file := folder / f"{name}.pth")
    return pretrained_backbone(str(file), (SIZE, SIZE))


def test_a_transformer_is_summed_up_by_its_class_token(images, tmp_path):
    backbone = untrained("vit_tiny_patch16_224", tmp_path)
    usual = backbone.stages.network((images - backbone.mean) / backbone.std)
    torch.testing.assert_close(backbone.summary(images), usual)


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "resnet10t"])
def test_the_last_stage_weighs_as_much_as_the_others_together(images, tmp_path, name):
    backbone = untrained(name, tmp_path)
    maps = backbone(images).frame
    vectors, widths = pooled(maps), [part.shape[1] for part in pooled_parts(maps)]
    variances = Standardise(vectors, widths)(vectors).var(0).numpy()
    last = backbone.summary(images).shape[1]
    assert variances.mean() == pytest.approx(1, rel=0.01)
    assert variances[:last].sum() == pytest.approx(variances[last:].sum(), rel=0.01)
