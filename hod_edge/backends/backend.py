"""What the detector needs from the hardware, and the choice of hardware."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from hod_edge.backends.cpu import CpuBackend
from hod_edge.cuda.availability import open_on_gpu
from hod_edge.frames.pixels import Pixels
from hod_edge.model.model import Model


class Backend(Protocol):
    """Runs one variant of a model on cropped frames. Any thread may call it."""

    device: str
    variant: str
    precision: str
    batch: int  # frames worth giving it at once

    def encode(self, frames: Sequence[Pixels]) -> tuple[np.ndarray, np.ndarray]:
        """The graph's `head` and `features`."""

    def search(self, frames: Sequence[Pixels]) -> tuple[np.ndarray, np.ndarray]:
        """Distances to the k nearest bank rows, and those rows: each (n, k), nearest first."""

    def update(self, model: Model) -> None:
        """Take the bank and novelty arrays of `model`, whose graphs are those already running."""

    def close(self) -> None: ...


def open_backend(model: Model, device: str, threads: int | None) -> Backend:
    def open_cuda() -> Backend:
        from hod_edge.backends.cuda import CudaBackend

        return CudaBackend(model)

    return open_on_gpu(device, open_cuda) or CpuBackend(model, threads)
