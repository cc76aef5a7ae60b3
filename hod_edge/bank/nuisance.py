"""Nuisance: what changes how a frame looks, and not what is in it."""

import io

import numpy as np
from PIL import Image

_STOPS = (-0.8, 0.35)  # of exposure, in the picture's own values
_WARMTH = 0.15  # red's gain and blue's loss, at most
_CLOUD = (0.7, 1.1)
_NOISE = 5.0  # levels, after the resize has averaged the sensor's
_QUALITY = (50, 95)  # of a JPEG at the input's size, which loses more than one of a whole frame
_SHAKE = 0.02  # of the frame's height and width


def with_nuisance(
    images: np.ndarray, rng: np.random.Generator, *, light: bool, shake: bool
) -> np.ndarray:
    """Copies of uint8 RGB `images`, half of them noisy and half of them compressed.

    With `light`, exposure and white balance change too, and half are under a cloud.
    """
    copies = np.empty_like(images)
    for copy, image in zip(copies, images, strict=True):
        values = _shaken(image, rng) if shake else image.astype(np.float32)
        if light:
            values *= _illumination(image.shape[1::-1], rng)
        if rng.random() < 0.5:
            values += rng.uniform(0, _NOISE) * rng.standard_normal(image.shape, np.float32)
        copy[:] = values.clip(0, 255).round()
        if rng.random() < 0.5:
            copy[:] = compressed(copy, int(rng.integers(*_QUALITY)))
    return copies


def compressed(image: np.ndarray, quality: int) -> np.ndarray:
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def _illumination(size: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    gains = 2 ** rng.uniform(*_STOPS) * (1 + rng.uniform(-_WARMTH, _WARMTH) * np.array([1, 0, -1]))
    if rng.random() < 0.5:
        return gains
    cloud = Image.fromarray(rng.uniform(*_CLOUD, rng.integers(2, 4, 2)).astype(np.float32))
    return (
        np.asarray(cloud.resize((size[0], size[1]), Image.Resampling.BILINEAR))[..., None] * gains
    )


def _shaken(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shifted by a fraction of a pixel or more, with the edge repeated."""
    values = image.astype(np.float32)
    for axis, length in enumerate(image.shape[:2]):
        whole, part = divmod(rng.uniform(-_SHAKE, _SHAKE) * length, 1)
        places = np.arange(length) + int(whole)
        near, far = (values.take(places + step, axis, mode="clip") for step in (0, 1))
        values = near + np.float32(part) * (far - near)
    return values
