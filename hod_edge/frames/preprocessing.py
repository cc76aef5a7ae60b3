"""What a model stores about the way from a frame to its encoder's input."""

from dataclasses import dataclass

import numpy as np

from hod_edge.frames.pixels import WHOLE_FRAME, Pixels, Region

FULL_RANGE = (0, 65535)


@dataclass(frozen=True)
class Preprocessing:
    size: int  # of the encoder's square input
    region: Region = WHOLE_FRAME
    levels: tuple[int, int] = FULL_RANGE  # the 16-bit values that become 0 and 255
    aspect: float | None = None  # width / height of the training frames, if they had one

    def view(self, pixels: Pixels) -> Pixels:
        """The part of a frame that the model looks at, ready for either resize. Copies nothing."""
        return pixels.cropped(self.region)

    def __call__(self, pixels: Pixels) -> np.ndarray:
        """The encoder's input: uint8 RGB (size, size, 3)."""
        return self.view(pixels).resized(self.size)
