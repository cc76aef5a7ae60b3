"""Synthetic defects: scratches and spots, of other brightness, texture or parts of the picture.

They only show in which directions a patch's descriptor moves when something is there. Nothing
learns to recognise them, so real defects need not look like them.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from hod_edge.frames.resize import Shape, resize

_DEFECTS = 5  # in an image
_RADII = (0.012, 0.07)  # of the image's side
_VISIBLE = 12  # levels
_BLUR, _BLUR_REACH = 0.6, 4  # pixels


def with_defects(images: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Copies of uint8 RGB `images`, and for each pixel whether it has visibly changed."""
    copies = images.copy()
    shape = height, width = images.shape[1], images.shape[2]
    for copy, image in zip(copies, images, strict=True):
        for place in rng.choice(height * width, _DEFECTS, p=_detail(image)):
            radius = (height * width) ** 0.5 * np.exp(rng.uniform(*np.log(_RADII)))
            outline = _outline(shape, np.array([place % width, place // width]), radius, rng)
            window, alpha = _opacity(outline)
            filling = _filling(image, images, radius, rng)[window].clip(0, 255).astype(np.float32)
            copy[window] = (copy[window] + alpha[..., None] * (filling - copy[window])).round()
    changed = np.maximum(copies, images) - np.minimum(copies, images) > _VISIBLE
    return copies, changed[..., 0] | changed[..., 1] | changed[..., 2]  # `any` is slow over three


def _detail(image: np.ndarray) -> np.ndarray:
    """A chance for each pixel, which is higher on the part than on a plain background."""
    edges = Image.fromarray(image).convert("L").filter(ImageFilter.GaussianBlur(2))
    slopes = np.hypot(*np.gradient(np.asarray(edges, np.float32)))
    coarse = Image.fromarray(slopes).reduce(8).resize(edges.size, Image.Resampling.BILINEAR)
    chances = np.asarray(coarse, float).ravel() + 0.02
    return chances / chances.sum()


def _outline(
    shape: Shape, centre: np.ndarray, radius: float, rng: np.random.Generator
) -> Image.Image:
    """A wandering line or a ragged spot."""
    draw = ImageDraw.Draw(canvas := Image.new("L", shape[::-1]))
    if rng.random() < 0.35:
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.4, 6).cumsum()
        points = (np.c_[np.cos(angles), np.sin(angles)] * (radius / 2 + 1.5)).cumsum(0)
        draw.line((points - points.mean(0) + centre).ravel().tolist(), 255, int(rng.integers(2, 5)))
    else:
        angles = np.sort(rng.uniform(0, 2 * np.pi, 8))
        points = np.c_[np.cos(angles), np.sin(angles)] * radius * rng.uniform(0.5, 1.2, (8, 1))
        draw.polygon((points + centre).ravel().tolist(), 255, 255)
    return canvas


def _opacity(outline: Image.Image) -> tuple[tuple[slice, slice], np.ndarray]:
    """The rows and columns that the softened `outline` touches, and its opacity there."""
    box = np.add(outline.getbbox() or (0, 0, 0, 0), _BLUR_REACH * np.array([-1, -1, 1, 1]))
    left, top, right, bottom = box.clip(0, 2 * outline.size).tolist()
    soft = outline.crop((left, top, right, bottom)).filter(ImageFilter.GaussianBlur(_BLUR))
    return (slice(top, bottom), slice(left, right)), np.asarray(soft, np.float32) / 255


def _filling(
    image: np.ndarray, others: np.ndarray, radius: float, rng: np.random.Generator
) -> np.ndarray:
    kind, (height, width) = rng.random(), image.shape[:2]
    if kind < 0.35:  # from nearby
        return np.roll(image, rng.normal(0, 1.2 * radius, 2).astype(int), (0, 1))
    if kind < 0.55:  # from anywhere
        return np.roll(others[rng.integers(len(others))], rng.integers((height, width)), (0, 1))
    if kind < 0.85:  # lighter or darker
        tint = rng.normal(0, 8, 3) * (rng.random() < 0.3)
        return image + (rng.choice([-1, 1]) * rng.uniform(25, 90) + tint).astype(np.int16)
    grain = rng.normal(128, 40, (height // 3, width // 3, 1)).clip(0, 255).astype(np.uint8)
    colour = rng.uniform(-98, 92) + rng.normal(0, 25, 3) * (rng.random() < 0.5)
    return resize(grain, (height, width)) + colour.astype(np.int16)
