"""Images as training sees them, made a batch at a time on the images' device."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hod_edge.data.stack import ImageStack

DRAWS_PER_VIEW = 11  # 5 for the crop and flip, 6 for the colours

_MIN_AREA = 0.2
_MAX_ASPECT = 4 / 3
_JITTER = 0.4  # brightness, contrast and saturation
_HUE = 0.1  # of a full turn
_JITTER_CHANCE = 0.8
_GREY_CHANCE = 0.2

_NUDGE_ZOOM, _NUDGE_LIGHT = 0.25, 0.25
_NUDGE_TILT = 0.15  # radians
_NUDGE_OVERHANG = 0.05  # of half the side


def to_float(pixels: Tensor) -> Tensor:
    """uint8 (n, height, width, 3) -> float (n, 3, height, width) in [0, 1], channels last."""
    return pixels.permute(0, 3, 1, 2) / 255


def to_bytes(images: Tensor) -> np.ndarray:
    """The inverse of `to_float`."""
    return (255 * images).round().byte().permute(0, 2, 3, 1).contiguous().numpy()


def float_batches(
    stack: ImageStack, indices: np.ndarray, progress: str | None = None
) -> Iterator[Tensor]:
    return (to_float(torch.from_numpy(images)) for images in stack.batches(indices, progress))


def repainted(images: Tensor, stack: ImageStack) -> Tensor:
    """Altered float images of `stack`, with what it ignores black again."""
    ignored = stack.preprocessing.ignored
    return images if ignored is None else images * torch.from_numpy(~ignored)


def nudge(images: Tensor) -> Tensor:
    """Mild augmentation of float images: zoom, rotation, shift, contrast and brightness.

    No flip or change of hue, which could change the class of an arrow or of a traffic light.
    """
    tilt, across, down, contrast, brightness = 2 * torch.rand(5, len(images)) - 1
    scale = 1 - _NUDGE_ZOOM * torch.rand(len(images))
    cos, sin = scale * (_NUDGE_TILT * tilt).cos(), scale * (_NUDGE_TILT * tilt).sin()
    slack = 1 - scale + _NUDGE_OVERHANG
    aspect = images.shape[3] / images.shape[2]  # each axis of the grid runs from -1 to 1
    matrix = [cos, -sin / aspect, slack * across, sin * aspect, cos, slack * down]
    images = _warp(images, matrix, "reflection")
    contrast, brightness = (1 + _NUDGE_LIGHT * x.view(-1, 1, 1, 1) for x in (contrast, brightness))
    grey = images.mean((1, 2, 3), keepdim=True)
    images = images.mul_(contrast).add_(grey * (brightness - contrast)).clamp_(0, 1)
    return images.contiguous(memory_format=torch.channels_last)


def exposed(images: Tensor, spread: float) -> Tensor:
    """Darker or brighter, for images whose log brightness has this standard deviation."""
    logs = torch.empty(len(images), 1, 1, 1).uniform_(-1.5 * spread, 1.2 * spread)
    return (images * logs.exp()).clamp_max(1)


def augment(images: Tensor, draws: Tensor) -> Tensor:
    """The papers' view of each float image (n, 3, height, width): crop, flip, colour jitter, grey.

    `draws` (n, DRAWS_PER_VIEW) are uniform in [0, 1). They come from the caller so that a view does
    not depend on how the batch is split between processes. Unlike torchvision's, the jitters come
    in a fixed order and hue turns about the grey axis, so no image needs a branch of its own.
    """
    views = _recolour(_crop_and_flip(images, draws[:, :5]), draws[:, 5:])
    return views.contiguous(memory_format=torch.channels_last)


def _crop_and_flip(images: Tensor, draws: Tensor) -> Tensor:
    area, aspect, across, down, flip = draws.T
    area = _MIN_AREA + (1 - _MIN_AREA) * area
    aspect = _MAX_ASPECT ** (2 * aspect - 1)
    width, height = (area * aspect).sqrt().clamp_max(1), (area / aspect).sqrt().clamp_max(1)
    zero = torch.zeros_like(area)
    x = [torch.where(flip < 0.5, -width, width), zero, (1 - width) * (2 * across - 1)]
    y = [zero, height, (1 - height) * (2 * down - 1)]
    return _warp(images, x + y, "border")


def _warp(images: Tensor, matrix: list[Tensor], padding: str) -> Tensor:
    """`matrix` lists the six entries of each image's affine map, row by row."""
    affine = torch.stack(matrix, dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
    return functional.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def _recolour(images: Tensor, draws: Tensor) -> Tensor:
    draws = draws.T[..., None, None, None]
    amounts = (2 * draws[:4] - 1) * (draws[4] < _JITTER_CHANCE)
    brightness, contrast, saturation = 1 + _JITTER * amounts[:3]
    images = (images * brightness).clamp(0, 1)
    images = _luma(images).mean((2, 3), keepdim=True).lerp(images, contrast).clamp(0, 1)
    images = _luma(images).lerp(images, saturation).clamp(0, 1)
    images = _turn_hue(images, 2 * math.pi * _HUE * amounts[3]).clamp(0, 1)
    return torch.where(draws[5] < _GREY_CHANCE, _luma(images), images)


def _luma(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def _turn_hue(images: Tensor, angle: Tensor) -> Tensor:
    """Rodrigues' rotation of each colour about (1, 1, 1)."""
    across = (images.roll(1, dims=1) - images.roll(-1, dims=1)) / math.sqrt(3)
    return images.mean(1, keepdim=True).lerp(images, angle.cos()) + across * angle.sin()
