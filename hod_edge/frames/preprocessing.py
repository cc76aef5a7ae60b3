"""What a model stores about the way from a frame to its encoder's input."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hod_edge.frames.levels import FULL_RANGE, Levels, check_levels
from hod_edge.frames.pixels import WHOLE_FRAME, Pixels, Region
from hod_edge.frames.resize import Shape

ASPECT_TOLERANCE = 0.05  # relative; aspect ratios closer than this count as the same


@dataclass(frozen=True)
class Preprocessing:
    shape: Shape  # of the encoder's input
    region: Region = WHOLE_FRAME
    levels: Levels = FULL_RANGE  # the 16-bit values that become 0 and 255
    aspect: float | None = None  # width / height of the training frames, if they had one
    ignored: np.ndarray | None = field(default=None, compare=False)  # bool, of `shape`
    _ignored_bytes: bytes = field(init=False, repr=False)  # compared and hashed in its place

    def __post_init__(self) -> None:
        check_levels(self.levels)
        content = b"" if self.ignored is None else self.ignored.tobytes()
        object.__setattr__(self, "_ignored_bytes", content)

    def view(self, pixels: Pixels) -> Pixels:
        """The part of a frame that the model looks at, ready for either resize. Copies nothing."""
        if pixels.levels != self.levels:
            pixels = Pixels(pixels.array, pixels.bgr, self.levels)
        return pixels.cropped(self.region)

    def __call__(self, pixels: Pixels) -> np.ndarray:
        """The encoder's input: uint8 RGB (*shape, 3)."""
        return self.paint(self.unpainted(pixels))

    def unpainted(self, pixels: Pixels) -> np.ndarray:
        """The encoder's input as it would be without a mask."""
        return self.view(pixels).resized(self.shape)

    def paint(self, images: np.ndarray) -> np.ndarray:
        """Set the ignored pixels of uint8 `images`, (..., *shape, 3), to black, in place."""
        if self._watched is not None:
            images *= self._watched
        return images

    @property
    def ignored_share(self) -> float:
        return 0.0 if self.ignored is None else float(self.ignored.mean())

    @cached_property
    def _watched(self) -> np.ndarray | None:
        """A factor for each sample: NumPy is slow to broadcast over three channels."""
        return None if self.ignored is None else np.dstack([~self.ignored] * 3).astype(np.uint8)
