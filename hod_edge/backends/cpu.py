"""The CPU back end: our resize, onnxruntime, our search."""

from collections.abc import Sequence

import numpy as np

from hod_edge.backends.encoder import CpuEncoder
from hod_edge.frames.pixels import Pixels
from hod_edge.model.model import Model
from hod_edge.scoring.novelty import tangents


class CpuBackend:
    device = "cpu"
    variant = precision = "fp32"
    batch = 1

    def __init__(self, model: Model, threads: int | None) -> None:
        self._threads = threads
        self._encoder = CpuEncoder(model.variants[self.variant].graph, threads)
        self.update(model)

    def update(self, model: Model) -> None:
        settings, variant = model.settings, model.variants[self.variant]
        index = variant.bank.index(variant.novelty, settings.curvature, self._threads)
        self._size = settings.input_size
        # One assignment, so that a search in another thread sees the old bank or the new one.
        self._bank = index, variant.novelty, settings.k

    def encode(self, frames: Sequence[Pixels]) -> tuple[np.ndarray, np.ndarray]:
        images = np.empty((len(frames), self._size, self._size, 3), np.uint8)
        for frame, image in zip(frames, images, strict=True):
            frame.resized(self._size, out=image)
        return self._encoder(images)

    def search(self, frames: Sequence[Pixels]) -> tuple[np.ndarray, np.ndarray]:
        index, novelty, k = self._bank
        return index.search(tangents(*self.encode(frames), novelty), k)

    def close(self) -> None:
        """Nothing outlives the object."""
