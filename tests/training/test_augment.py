import colorsys

import pytest
import torch
from sklearn.datasets import load_sample_image
from torchvision.transforms.v2 import functional as reference

from hod_edge.training.augment import DRAWS_PER_VIEW, augment, nudge, to_float
from hod_edge.training.decoys import DECOYS

PHOTO = to_float(torch.tensor(load_sample_image("flower.jpg")[None, 100:356:4, 200:456:4]))
UNCHANGED = {"area": 1, "aspect": 0.5, "across": 0.5, "down": 0.5, "flip": 1}
UNCHANGED |= {"brightness": 0.5, "contrast": 0.5, "saturation": 0.5, "hue": 0.5}
UNCHANGED |= {"jitter": 0, "grey": 1}


def view(images=PHOTO, **draws):
    return augment(images, torch.tensor([list((UNCHANGED | draws).values())]))


@pytest.mark.parametrize(
    ("draws", "expected"),
    [
        ({}, PHOTO),
        ({"brightness": 1, "hue": 0, "jitter": 0.9}, PHOTO),
        ({"flip": 0}, PHOTO.flip(3)),
        ({"brightness": 1}, reference.adjust_brightness(PHOTO, 1.4)),
        ({"contrast": 0}, reference.adjust_contrast(PHOTO, 0.6)),
        ({"saturation": 1}, reference.adjust_saturation(PHOTO, 1.4)),
        ({"grey": 0}, reference.rgb_to_grayscale(PHOTO, 3)),
    ],
)
def test_each_change_matches_torchvision(draws, expected):
    torch.testing.assert_close(view(**draws), expected, atol=1e-3, rtol=0)


def test_the_crop_matches_torchvision_inside_its_border():
    expected = reference.resized_crop(PHOTO, 0, 32, 32, 32, [64, 64])
    difference = view(area=0.0625, across=1, down=0) - expected
    assert difference[..., 1:-1, 1:-1].abs().max() < 1e-3


@pytest.mark.parametrize(("draw", "turn"), [(0, -0.1), (1, 0.1)])
def test_hue_turns_by_a_tenth_at_most(draw, turn):
    colour = torch.tensor(colorsys.hsv_to_rgb(0.4, 0.4, 0.6)).view(1, 3, 1, 1)
    hue, _, _ = colorsys.rgb_to_hsv(*view(colour, hue=draw).flatten().tolist())
    assert hue == pytest.approx(0.4 + turn, abs=0.01)


def test_a_view_depends_only_on_its_own_draws():
    draws = torch.rand(32, DRAWS_PER_VIEW, generator=torch.Generator().manual_seed(0))
    views = augment(PHOTO.expand(32, -1, -1, -1), draws)
    torch.testing.assert_close(views[7:8], augment(PHOTO, draws[7:8]))
    assert views.min() >= 0 and views.max() <= 1 + 1e-6
    assert len(views.mean((1, 2, 3)).unique()) == 32


def test_a_nudge_keeps_left_from_right_and_red_from_green():
    torch.manual_seed(0)
    lights = torch.zeros(200, 3, 32, 32)
    lights[:, 0, :, :16] = lights[:, 1, :, 16:] = 0.6
    views = nudge(lights)
    redness = (views[:, 0] - views[:, 1]).mean(1)
    assert redness[:, :6].min() > 0.3 and redness[:, -6:].max() < -0.3
    assert len(views.unique(dim=0)) == len(views)


@pytest.mark.parametrize("alter", [nudge, *DECOYS])
def test_an_oblong_image_keeps_its_shape(alter):
    torch.manual_seed(0)
    for images in (PHOTO[..., :40, :], PHOTO[..., :40]):
        altered = alter(images)
        assert altered.shape == images.shape and (altered - images).abs().mean() > 0.01
