"""Decoys: training images altered so that they are no longer what the camera should see.

A head that only tells a few classes apart learns the few features that do so, and maps everything
else onto the nearest class. Treating each kind of decoy of each class as a class of its own makes
it attend to orientation, scale, colour and texture too, which is where unknown things
differ. An alteration that real images also show, such as a turn of an aerial view, is one that the
head cannot separate, and both end up in the same place.

Each function maps float images (n, 3, height, width) in [0, 1] to others like them.
"""

import torch
from torch import Tensor
from torch.nn import functional


def _uniform(images: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    return torch.empty(len(images), 1, 1, 1).uniform_(low, high)


def _stretched(images: Tensor, like: Tensor, mode: str = "bilinear") -> Tensor:
    return functional.interpolate(images, like.shape[2:], mode=mode)


def turned(images: Tensor) -> Tensor:
    return _stretched(images.rot90(1, (2, 3)), images)


def upside_down(images: Tensor) -> Tensor:
    return images.rot90(2, (2, 3))


def close_up(images: Tensor) -> Tensor:
    part = images
    for axis in (2, 3):
        length = images.shape[axis] * 3 // 8
        part = part.narrow(axis, int(torch.randint(images.shape[axis] - length, ())), length)
    return _stretched(part, images)


def negative(images: Tensor) -> Tensor:
    return (2 * images.mean((2, 3), keepdim=True) - images).clamp(0, 1)


def recoloured(images: Tensor) -> Tensor:
    return images.roll(1, 1)


def mirrored(images: Tensor) -> Tensor:
    return images.flip(3)


def twisted(images: Tensor) -> Tensor:
    """Turned within a square near the middle, as a sign with another symbol would differ."""
    half_side = _uniform(images, 0.175, 0.275)
    down, across = (
        (torch.linspace(0, 1, length) - _uniform(images, 0.4, 0.6)).abs() < half_side
        for length in images.shape[2:]
    )
    return torch.where(down.mT & across, turned(images), images)


def blurred(images: Tensor) -> Tensor:
    small = functional.adaptive_avg_pool2d(images, int(torch.randint(4, 17, ())))
    return _stretched(small, images, "bicubic").clamp(0, 1)


def texture(images: Tensor) -> Tensor:
    """No picture at all: anything from one flat colour to streaks and pure noise."""
    count, _, height, width = images.shape
    size = max(height, width)  # made square and then cropped, so that streaks can run either way
    pattern = torch.zeros(count, 3, size, size)
    for halvings in range(size.bit_length() - 1):
        rows = size >> halvings
        columns = max(2, rows >> int(torch.randint(3, ())))
        tint = 0.3 * _uniform(images) * torch.randn(count, 3, rows, 1)
        octave = _stretched(torch.randn(count, 1, rows, columns) + tint, pattern)
        pattern += _uniform(images) ** 3 * octave
    pattern = torch.where(_uniform(images) < 0.5, pattern, pattern.mT)[..., :height, :width]
    colour = _uniform(images) + _uniform(images, 0, 0.15) * torch.randn(count, 3, 1, 1)
    return (colour + _uniform(images, 0, 0.25) * pattern).clamp(0, 1)


ALTERATIONS = (turned, upside_down, close_up, negative, recoloured)  # the class can still be seen
DECOYS = (*ALTERATIONS, blurred, texture)
FINE_DECOYS = (mirrored, twisted)  # which only a retrained backbone learns to see


def decoy_classes(classes: Tensor, kind: int, count: int) -> Tensor:
    """For decoys of one `kind`, which counts from 0. They follow the `count` real classes."""
    return classes + (kind + 1) * count
