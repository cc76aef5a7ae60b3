"""What a model stores about the way from a frame to its encoder's input."""

from dataclasses import dataclass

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

    def __post_init__(self) -> None:
        check_levels(self.levels)

    def view(self, pixels: Pixels) -> Pixels:
        """The part of a frame that the model looks at, ready for either resize. Copies nothing."""
        if pixels.levels != self.levels:
            pixels = Pixels(pixels.array, pixels.bgr, self.levels)
        return pixels.cropped(self.region)

    def __call__(self, pixels: Pixels) -> np.ndarray:
        """The encoder's input: uint8 RGB (*shape, 3)."""
        return self.view(pixels).resized(self.shape)
