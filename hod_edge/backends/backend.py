"""What the detector needs from the hardware, and the choice of hardware."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Protocol

import numpy as np

from hod_edge.backends.cpu import CpuBackend, CpuEncoder
from hod_edge.cuda.availability import (
    GpuError,
    gpu_errors,
    gpu_present,
    open_on_gpu,
    require_gpu,
    warn_of_fallback,
)
from hod_edge.frames.pixels import Pixels
from hod_edge.frames.yuv_array import YuvArray, on_gpu
from hod_edge.model.model import Model
from hod_edge.scoring.outputs import Encode, Outputs
from hod_edge.scoring.scorer import Judged


class Backend(Protocol):
    """Runs one variant of one model, on frames from `Preprocessing.view`. Thread-safe."""

    @property
    def model(self) -> Model: ...

    @property
    def device(self) -> str: ...

    @property
    def variant(self) -> str: ...

    @property
    def precision(self) -> str: ...

    @property
    def batch(self) -> int:
        """Frames worth giving it at once."""

    def encode(self, frames: Sequence[Pixels]) -> Outputs: ...

    def judge(self, frames: Sequence[Pixels]) -> Judged: ...

    def with_model(self, model: Model) -> "Backend":
        """One for a `model` with the same graphs, which shares the encoder. This one works on."""

    def close(self) -> None: ...


def open_backend(model: Model, device: str, threads: int | None) -> Backend:
    def open_cuda() -> Backend:
        from hod_edge.backends.cuda import CudaBackend

        return CudaBackend(model)

    if backend := open_on_gpu(device, open_cuda):
        return backend
    kind = _Fallback if device == "auto" and gpu_present() else CpuBackend
    return kind(model, CpuEncoder(model.fp32.graph, threads))


def open_fallback(model: Model, device: str, threads: int | None, error: GpuError) -> Backend:
    """The back end that takes over after `error`, unless `device` allows none."""
    if device == "cuda":
        raise error
    return _Fallback(model, CpuEncoder(model.fp32.graph, threads))


class _Fallback(CpuBackend):
    """The CPU in a GPU's place, where a program may go on passing frames in GPU memory."""

    def inputs(self, frames: Sequence[Pixels]) -> np.ndarray:
        return super().inputs(list(map(on_host, frames)))


def on_host(frame: Pixels) -> Pixels:
    if not on_gpu(array := frame.array):
        return frame
    require_gpu()
    from hod_edge.frames.resize_cuda import to_host

    with gpu_errors():
        if isinstance(array, YuvArray):
            return frame._replace(array=replace(array, planes=tuple(map(to_host, array.planes))))
        return frame._replace(array=to_host(array))


def encoder_of(backend: Backend) -> Encode:
    return lambda images: backend.encode(list(map(Pixels, images)))


@contextmanager
def open_encoders(model: Model, device: str) -> Iterator[dict[str, Encode]]:
    """One for each variant: on `device` for the one that it runs, else on the CPU."""
    with closing(open_backend(model, device, None)) as backend:
        active = encoder_of(backend)

        def encode(images: np.ndarray) -> Outputs:
            nonlocal active
            try:
                return active(images)
            except GpuError as error:
                if device == "cuda":
                    raise
                active = CpuEncoder(model.graphs[backend.variant])
                warn_of_fallback(error)
                return active(images)

        yield {
            n: encode if n == backend.variant else CpuEncoder(g) for n, g in model.graphs.items()
        }
