"""The CPU back end: our resize, onnxruntime, our search."""

from collections.abc import Sequence

import numpy as np

from hod_edge.images.frames import Pixels
from hod_edge.model.novelty import tangents
from hod_edge.model.parts import Model
from hod_edge.runtime.encoder import CpuEncoder
from hod_edge.search.index import LorentzIndex


class CpuBackend:
    device = "cpu"
    variant = "fp32"

    def __init__(self, model: Model, threads: int | None) -> None:
        variant = model.variants[self.variant]
        self._settings, self._novelty = model.settings, variant.novelty
        bank = variant.bank.tangents(variant.novelty)
        self._index = LorentzIndex(bank, model.settings.curvature, "cpu", threads)
        self._encoder = CpuEncoder(variant.graph, threads)

    def encode(self, frames: Sequence[Pixels]) -> tuple[np.ndarray, np.ndarray]:
        size = self._settings.input_size
        images = np.empty((len(frames), size, size, 3), np.uint8)
        for frame, image in zip(frames, images, strict=True):
            frame.resized(size, out=image)
        return self._encoder(images)

    def search(self, frames: Sequence[Pixels]) -> tuple[np.ndarray, np.ndarray]:
        return self._index.search(tangents(*self.encode(frames), self._novelty), self._settings.k)

    def close(self) -> None:
        """Nothing outlives the object."""
