"""Test frames made from real ones: broken cameras, pasted objects and a dusk. All are uint8 RGB."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter, ImageOps

_VISIBLE = 30  # grey levels by which an object must differ from what it covers
_NIGHTFALL = np.array([0.575, 0.5, 0.425], np.float32)  # gains: half the light, 15% warmer
_SENSOR_NOISE = 3  # grey levels either way


class Cutout(NamedTuple):
    """An object's pixels and mask within its bounding box, and where that box was."""

    pixels: np.ndarray
    mask: np.ndarray
    top: int
    left: int

    @classmethod
    def of(cls, image: np.ndarray, mask: np.ndarray) -> "Cutout":
        rows, columns = np.nonzero(mask)
        box = np.s_[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        return cls(image[box].copy(), mask[box].copy(), int(rows.min()), int(columns.min()))

    def pasted(self, frame: np.ndarray) -> np.ndarray:
        changed = frame.copy()
        self._under(changed)[self.mask] = self.pixels[self.mask]
        return changed

    def shows_on(self, frame: np.ndarray) -> bool:
        difference = np.abs(self.pixels.astype(int) - self._under(frame))
        return bool(difference[self.mask].mean() >= _VISIBLE)

    def _under(self, frame: np.ndarray) -> np.ndarray:
        height, width = self.mask.shape
        return frame[self.top : self.top + height, self.left : self.left + width]


def broken_frames(images: Sequence[np.ndarray]) -> dict[str, list[np.ndarray]]:
    """Black, white, noise, and each of `images` blurred over a tenth of its width."""
    blur = ImageFilter.GaussianBlur(images[0].shape[1] / 10)
    noise = np.random.default_rng(0).integers(256, size=images[0].shape, dtype=np.uint8)
    return {
        "black": [np.zeros_like(noise)],
        "white": [np.full_like(noise, 255)],
        "noise": [noise],
        "blurred": [np.asarray(Image.fromarray(image).filter(blur)) for image in images],
    }


def turned(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Panned by 15 to 30% of the width and rolled by up to 15 degrees, with mirrored edges."""
    height, width = frame.shape[:2]
    margin = max(height, width) // 2
    wide = Image.fromarray(np.pad(frame, ((margin, margin), (margin, margin), (0, 0)), "reflect"))
    pan = round(rng.choice([-1, 1]) * rng.uniform(0.15, 0.3) * width)
    view = wide.rotate(rng.uniform(-15, 15), Image.Resampling.BILINEAR, translate=(pan, 0))
    return np.asarray(ImageOps.crop(view, margin))


def at_border(
    thing: Cutout, frame: np.ndarray, side: int, rng: np.random.Generator
) -> Cutout | None:
    """`thing` at a place where it touches the top, bottom, left or right (0 to 3) and shows."""
    room = np.subtract(frame.shape[:2], thing.mask.shape)
    across, far = divmod(side, 2)
    for along in rng.permutation(room[1 - across] + 1).tolist():
        edge = far * int(room[across])
        top, left = (along, edge) if across else (edge, along)
        if (moved := thing._replace(top=top, left=left)).shows_on(frame):
            return moved
    return None


def dusk(
    frames: Sequence[np.ndarray], count: int, thing: Cutout | None, seed: int
) -> Iterator[np.ndarray]:
    """`frames`, played to and fro while the light fades. `thing` is there for the second half."""
    rng, order = np.random.default_rng(seed), [*range(len(frames)), *range(len(frames) - 2, 0, -1)]
    for number, gains in enumerate(np.linspace(1, _NIGHTFALL, count, dtype=np.float32)):
        frame = frames[order[number % len(order)]]
        if thing and number >= count // 2:
            frame = thing.pasted(frame)
        noise = rng.integers(-_SENSOR_NOISE, _SENSOR_NOISE + 1, frame.shape, np.int8)
        yield (frame * gains + noise).round().clip(0, 255).astype(np.uint8)
